"""A user's folder of images/, labels.csv and program.pl, checked and split into a Task."""

import hashlib
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path, PurePosixPath, PureWindowsPath

import torch
from torch import Tensor
from tqdm import tqdm

from vael_lib.errors import VaelError
from vael_lib.logic import text
from vael_lib.logic.circuit import Circuit
from vael_lib.tasks.images import cut_tiles, read_image
from vael_lib.tasks.label_table import Row, Table, read_table, readings
from vael_lib.tasks.task import UNKNOWN, Split, Task

MIN_SIDE, MAX_SIDE = 8, 64  # of a tile; larger ones are scaled down
MIN_IMAGES = 4
MAX_BYTES = 2**30  # of all tiles, once scaled
HELD_OUT = 0.1  # for validation, and as much again for testing
FEW_TAUGHT = 0.25  # up to this share, all images with symbols stay in training
MAX_LISTED = 50  # problems in a message, and lines for one problem

Problems = list[tuple[int, str]]  # a line of labels.csv, and what is wrong with it


def load_folder(path: str | Path) -> Task:
    """Check every row, then split. One error lists all the rows that need mending."""
    folder = Path(path).expanduser().resolve()
    _check_layout(folder)
    circuit = _read_program(folder / "program.pl")
    classes = tuple(dict.fromkeys(value for values in circuit.values for value in values))
    files = _list_files(folder / "images")
    table = read_table(folder / "labels.csv", [*files, *classes, *circuit.queries])
    _check_columns(table, len(circuit.groups))

    # Each step gives its result by line, and leaves out the lines that it adds to the problems.
    problems = table.problems
    labels = _read_labels(table.rows, circuit, problems)
    symbols = _read_symbols(table.rows, labels, circuit, problems)
    paths = _find_images(table.rows, labels, folder, files, problems)
    tiles = _read_tiles(paths, len(circuit.groups), problems)
    if problems:
        raise VaelError(_report(folder / "labels.csv", problems))
    used = set(paths.values())
    if unused := [name for name, file in files.items() if file.resolve() not in used]:
        _tell(f"Files in images/ that have no row, and are not used: {_some(unused)}.")

    order = {query: number for number, query in enumerate(circuit.queries)}
    terms = sorted(set(labels.values()), key=lambda term: (order.get(term, len(order)), term))
    numbers = {term: number for number, term in enumerate(terms)}
    train, val, test = _split(
        tiles,
        {line: numbers[term] for line, term in labels.items()},
        {n: [classes.index(s) if s else UNKNOWN for s in row] for n, row in symbols.items()},
    )
    return Task(
        name=folder.name,
        source=f"folder {folder.name}",
        program=circuit.source,
        classes=classes,
        labels=tuple(terms),
        train=train,
        val=val,
        test=test,
        taught=(train.symbols != UNKNOWN).any(1).nonzero().flatten(),
    )


# The folder as a whole


def _check_layout(folder: Path) -> None:
    needs = "A data folder holds images/, labels.csv and program.pl."
    if not folder.is_dir():
        raise VaelError(f"{folder} is not a folder. {needs}")
    missing = [] if (folder / "images").is_dir() else ["images/"]
    missing += [name for name in ("labels.csv", "program.pl") if not (folder / name).is_file()]
    if missing:
        raise VaelError(f"{folder} lacks {' and '.join(missing)}. {needs}")


def _read_program(path: Path) -> Circuit:
    circuit = Circuit.from_file(path)
    example = "nn(net, [Slot], X, [yes, no]) :: shows(Slot, X)"
    if not circuit.groups:
        raise VaelError(
            f"{path} has no group, so the images have no slots. "
            f"Declare one, such as {example}, and use it in a rule that a query reaches."
        )
    for heads, values in zip(circuit.groups, circuit.values, strict=True):
        if len(heads) == 1:
            raise VaelError(
                f"{path}: {heads[0]} is a lone fact, but a slot shows one of two or more values. "
                f"Write it as a group, such as {example}."
            )
        if len(set(values)) < len(values):
            raise VaelError(
                f"{path}: the group of {heads[0]} repeats a last argument. "
                f"Put what the slot shows last, as in {example}."
            )
    return circuit


def _list_files(images: Path) -> dict[str, Path]:
    """The files below images/ by relative name, without those that file managers leave."""
    files = {}
    for path in sorted(images.rglob("*")):
        name = path.relative_to(images).as_posix()
        hidden = "/." in f"/{name}" or path.name.lower() in ("thumbs.db", "desktop.ini")
        if not hidden and path.is_file():
            files[name] = path
    return files


def _check_columns(table: Table, slots: int) -> None:
    if beyond := [slot for slot in table.symbol_slots if slot >= slots]:
        raise VaelError(
            f"labels.csv has the column symbol_{beyond[0]}, but the program has {slots} groups. "
            f"Number the columns from symbol_0 to symbol_{slots - 1}."
        )
    if table.other_columns:
        _tell(f"Columns of labels.csv that are not used: {_some(table.other_columns)}.")


# Labels and symbols


class Spellings:
    """Finds what a cell means: by its exact text, else by any reading of it."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self.exact: dict[str, set[str]] = defaultdict(set)
        self.loose: dict[str, set[str]] = defaultdict(set)
        for spelling, meaning in pairs:
            self.exact[spelling].add(meaning)
            for reading in readings(spelling):
                self.loose[reading].add(meaning)

    def find(self, cell: str) -> str | None:
        found = self.exact.get(cell) or {m for r in readings(cell) for m in self.loose.get(r, ())}
        if len(found) > 1:
            raise VaelError(f"{cell!r} could mean {_some(sorted(found))}. Write one of these.")
        return next(iter(found), None)


def _label_spellings(queries: Sequence[str]) -> Iterator[tuple[str, str]]:
    for query in queries:
        yield query, query
        if query.endswith(")"):
            arguments = text.conjunction(query.partition("(")[2][:-1])
            yield arguments[-1][0], query
        elif len(queries) == 1:
            yield from ((word, query) for word in ("true", "yes", "1"))
            yield from ((word, f"\\+{query}") for word in ("false", "no", "0"))


def _read_labels(rows: list[Row], circuit: Circuit, problems: Problems) -> dict[int, str]:
    """Each line's evidence, spelt as the program's queries are."""
    spellings = Spellings(_label_spellings(circuit.queries))
    queries = Spellings((query, query) for query in circuit.queries)
    hint = f"Its queries are {_some(circuit.queries)}." if circuit.queries else "It has no query."
    terms, errors = {}, {}
    for cell in dict.fromkeys(row.label for row in rows):
        try:
            if term := spellings.find(cell):
                terms[cell] = term
            elif cell.removeprefix("\\+").lstrip()[:1].islower():
                goals = ((text.spelling(goal), holds) for goal, holds in text.conjunction(cell))
                terms[cell] = text.show(tuple((queries.find(g) or g, holds) for g, holds in goals))
            else:
                raise VaelError(f"the program cannot produce the label {cell!r}. {hint}")
        except VaelError as error:
            errors[cell] = str(error)
    refused = _impossible(circuit, terms.values())
    certain = _certain(circuit, set(terms.values()) - set(circuit.queries) - set(refused))
    for cell, term in terms.items():
        if term in refused:
            errors[cell] = f"the program cannot produce the label {cell!r}. {refused[term]}"
        elif term in certain:
            errors[cell] = f"the label {cell!r} holds whatever the image shows. {hint}"
    problems += [(row.line, errors[row.label]) for row in rows if row.label in errors]
    return {row.line: terms[row.label] for row in rows if row.label not in errors}


def _read_symbols(
    rows: list[Row], labels: dict[int, str], circuit: Circuit, problems: Problems
) -> dict[int, list[str | None]]:
    """Each line's value for every slot, or None where it is not given."""
    spellings = [Spellings((value, value) for value in values) for values in circuit.values]
    symbols, claims = {}, {}
    for row in rows:
        given: list[str | None] = [None] * len(circuit.groups)
        heads = []
        try:
            for slot, cell in row.symbols.items():
                values = circuit.values[slot]
                given[slot] = value = spellings[slot].find(cell)
                if value is None:
                    raise VaelError(f"symbol_{slot} is {cell!r}. Use {_some(values)}, or nothing.")
                heads.append(circuit.groups[slot][values.index(value)])
        except VaelError as error:
            problems.append((row.line, str(error)))
            continue
        symbols[row.line] = given
        if heads and row.line in labels:
            claims[row.line] = ", ".join([*heads, labels[row.line]])
    refused = _impossible(circuit, claims.values())
    for line, claim in claims.items():
        if claim in refused:
            problems.append((line, f"the symbols contradict the label. {refused[claim]}"))
    return symbols


def _impossible(circuit: Circuit, evidence: Iterable[str]) -> dict[str, str]:
    """The evidence that the circuit refuses, and why: a little more than one message can list."""

    def search(terms: list[str]) -> Iterator[tuple[str, str]]:
        try:
            circuit.condition(terms)
        except VaelError as error:
            if len(terms) == 1:
                yield terms[0], str(error)
            else:
                yield from search(terms[: len(terms) // 2])
                yield from search(terms[len(terms) // 2 :])

    terms = list(dict.fromkeys(evidence))
    batches = (terms[start : start + 256] for start in range(0, len(terms), 256))
    return dict(islice((found for batch in batches for found in search(batch)), MAX_LISTED + 1))


def _certain(circuit: Circuit, terms: set[str]) -> set[str]:
    """The terms that hold in every world, as ProbLog's own `true` and `number(7)` do."""
    opposites = {
        term: [f"\\+({goal})" if holds else goal for goal, holds in text.conjunction(term)]
        for term in sorted(terms)
    }
    refused = _impossible(circuit, (goal for goals in opposites.values() for goal in goals))
    return {term for term, goals in opposites.items() if all(goal in refused for goal in goals)}


# Images


def _find_images(
    rows: list[Row],
    labels: dict[int, str],
    folder: Path,
    files: dict[str, Path],
    problems: Problems,
) -> dict[int, Path]:
    """Each line's file, also where its name differs in case, accents' encoding or extension."""
    similar = defaultdict(list)
    for name, file in files.items():
        for spelling in {name, str(PurePosixPath(name).with_suffix(""))}:
            similar[_folded(spelling)].append(file)
    paths: dict[int, Path] = {}
    first: dict[Path, int] = {}
    for row in rows:
        try:
            paths[row.line] = path = _find_image(row.image, folder, similar)
        except VaelError as error:
            problems.append((row.line, str(error)))
            continue
        if row.line in labels and labels[first.setdefault(path, row.line)] != labels[row.line]:
            problems.append((row.line, f"{row.image!r} has another label on line {first[path]}."))
    return paths


def _find_image(cell: str, folder: Path, similar: dict[str, list[Path]]) -> Path:
    name = str(PurePosixPath(cell.replace("\\", "/")))
    outside = VaelError(f"{cell!r} is outside the folder. Copy the file into images/.")
    try:
        places = [(base / name).resolve() for base in (folder / "images", folder)]
        inside = [place for place in places if place.is_relative_to(folder)]
        if places[0] not in inside or (PureWindowsPath(cell).drive and not places[0].exists()):
            raise outside
        found = [place for place in inside if place.is_file()][:1]
    except VaelError:
        raise
    except (OSError, ValueError, RuntimeError) as error:  # too long, a NUL, or a loop of links
        raise VaelError(f"{cell[:80]!r} is not a usable file name.") from error
    key = _folded(name)
    found = found or similar.get(key) or similar.get(key.removeprefix("images/")) or []
    if not found:
        raise VaelError(f"{cell!r} is missing from images/.")
    if len(found) > 1:
        raise VaelError(
            f"{cell!r} could mean {_some([f.name for f in found])}. Write one of these."
        )
    if not found[0].resolve().is_relative_to(folder):
        raise outside
    return found[0].resolve()


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def _read_tiles(paths: dict[int, Path], slots: int, problems: Problems) -> dict[int, Tensor]:
    """Each line's image as [slots, C, H, W]. If any has colour, all get three channels."""
    tiles, sizes, unfit, pixels, channels = {}, {}, {}, 0, 1
    for line, path in tqdm(paths.items(), "Reading images", leave=False, disable=None, delay=2):
        try:
            image = read_image(path)
        except VaelError as error:
            problems.append((line, str(error)))
            continue
        sizes[line] = f"{image.shape[2]}x{image.shape[1]}"
        try:
            tiles[line] = cut_tiles(image, slots, _tile_size(image, slots))
        except VaelError as error:
            unfit[line] = str(error)
            continue
        pixels, channels = pixels + tiles[line][:, 0].numel(), max(channels, len(image))
        if pixels * channels > MAX_BYTES:
            raise VaelError(
                f"The images up to line {line} of labels.csv fill the limit of "
                f"{MAX_BYTES // 2**20:,} MiB. Use fewer or smaller images."
            )
    usual = max(counts := Counter(sizes.values()), key=counts.__getitem__, default="")
    for line, size in sizes.items():
        if size != usual:
            problems.append((line, f"the size is {size}, but most are {usual}. Use one size."))
        elif line in unfit:
            problems.append((line, unfit[line]))
    if tiles and not problems:
        height, width = next(iter(tiles.values())).shape[2:]
        if (scaled := f"{width * slots}x{height}") != usual:
            _tell(f"Scaling the images from {usual} to {scaled}: slots fit {MAX_SIDE}x{MAX_SIDE}.")
    return {line: image.expand(-1, channels, -1, -1) for line, image in tiles.items()}


def _tile_size(image: Tensor, slots: int) -> tuple[int, int]:
    height, width = image.shape[1], image.shape[2] // slots
    scale = min(1, MAX_SIDE / max(height, width))
    size = round(height * scale), round(width * scale)
    if min(size) < MIN_SIDE:
        raise VaelError(
            f"each of the {slots} slots is {width}x{height} pixels. A slot needs {MIN_SIDE} or "
            f"more a side, and may be at most {MAX_SIDE // MIN_SIDE} times as long as wide."
        )
    return size


# Splits


def _split(
    tiles: dict[int, Tensor], labels: dict[int, int], symbols: dict[int, list[int]]
) -> list[Split]:
    """Training, validation and test rows. They depend on no file's name and no row's place."""
    copies = defaultdict(list)  # identical images stay together; their hash is also their shuffle
    for line in sorted(tiles, key=lambda line: (labels[line], symbols[line])):
        copies[hashlib.sha256(tiles[line].numpy().tobytes()).digest()].append(line)
    if len(copies) < MIN_IMAGES:
        raise VaelError(
            f"The folder has {len(copies)} different images, and training, validation and testing "
            f"need {MIN_IMAGES} or more. Add images."
        )
    groups = [copies[key] for key in sorted(copies, key=lambda key: (labels[copies[key][0]], key))]
    mixed = sorted(n for group in groups if labels[group[0]] != labels[group[-1]] for n in group)
    if mixed:
        _tell(f"Identical images have different labels on lines {_some(mixed)}. All are used.")
    if repeats := len(tiles) - len(groups):
        _tell(f"Rows that repeat an image: {repeats}. Copies stay in the same split.")

    taught = [any(s != UNKNOWN for line in group for s in symbols[line]) for group in groups]
    held = _hold_out([labels[group[0]] for group in groups], taught)
    splits = []
    for part in (sorted(set(range(len(groups))) - set(held)), held[0::2], held[1::2]):
        lines = [line for number in part for line in groups[number]]
        images = torch.stack([tiles[line] for line in lines])
        splits.append(
            Split(
                tiles=images.flatten(0, 1),
                index=torch.arange(images.shape[:2].numel()).view(images.shape[:2]),
                labels=torch.tensor([labels[line] for line in lines]),
                symbols=torch.tensor([symbols[line] for line in lines]),
            )
        )
    return splits


def _hold_out(labels: list[int], taught: list[bool]) -> list[int]:
    """The places to keep from training. `labels` is sorted, so even steps stratify."""
    count = 2 * max(1, round(HELD_OUT * len(labels)))
    few = sum(taught) <= FEW_TAUGHT * len(labels)
    free = [n for n in range(len(labels)) if not (few and taught[n])]
    spare = [n for n in free if n > 0 and labels[n] == labels[n - 1]]  # each label's first trains
    pool = spare if len(spare) >= count else free
    return [pool[(2 * step + 1) * len(pool) // (2 * count)] for step in range(count)]


# Messages


def _report(path: Path, problems: Problems) -> str:
    lines_by_problem = defaultdict(list)
    for line, problem in sorted(problems):
        lines_by_problem[problem].append(line)
    report = [f"Mend these rows of {path}, then run again:"]
    for problem, lines in islice(lines_by_problem.items(), MAX_LISTED):
        report.append(f"  line{'s' * (len(lines) > 1)} {_some(lines, MAX_LISTED)}: {problem}")
    if rest := sorted({n for lines in list(lines_by_problem.values())[MAX_LISTED:] for n in lines}):
        report.append(f"  Further problems include lines {_some(rest, MAX_LISTED)}.")
    return "\n".join(report)


def _some(items: Sequence[object], most: int = 10) -> str:
    shown = ", ".join(map(str, items[:most]))
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def _tell(notice: str) -> None:
    print(notice, file=sys.stderr)
