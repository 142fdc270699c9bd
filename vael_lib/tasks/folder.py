"""A user's folder, checked and split into a Task. See docs/own-data.md."""

import re
import unicodedata
from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PurePosixPath, PureWindowsPath

from vael_lib.errors import VaelError
from vael_lib.logic.limits import Limits
from vael_lib.models.slots import Slots
from vael_lib.tasks.own.labels import Meaning, Row, read_rows
from vael_lib.tasks.own.loader import Cutter, task_fields
from vael_lib.tasks.own.messages import Problems, describe, listed, tell
from vael_lib.tasks.own.scene import Scene, Spellings
from vael_lib.tasks.own.table import Table, column_name, read_table
from vael_lib.tasks.task import Task

KINDS = ("symbol", "truth")
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def load_folder(path: str | Path, limits: Limits | None = None, *, format_1: bool = False) -> Task:
    """Check every row, then split. One error lists all the rows that need mending.

    `format_1` gives the task that a run of that format began on: a slot for each group in one
    row, and no column but `image`, `label` and `symbol_N`.
    """
    folder = Path(path).expanduser().resolve()
    _check_parts(folder)
    scene = Scene(folder / "program.pl", limits)
    if format_1:
        scene = Scene(scene.circuit, slots=Slots.in_a_row(len(scene.groups)))
    files = list_files(folder / "images")
    table = read_table(folder / "labels.csv", [*files, *scene.classes, *scene.circuit.queries])
    if format_1:
        table.columns = {k: v for k, v in table.columns.items() if re.fullmatch(r"symbol\d+", k)}

    # Each step gives its result by line, and leaves out the lines that it adds to the problems.
    problems = table.problems
    terms, rows = read_rows(_rows(table, scene), scene, problems)
    paths = find_images(table.rows, rows, folder, files, problems)
    tiles = Cutter(paths.__getitem__, scene.slots, lazy=False)
    tiles.scan(paths, problems)
    if problems:
        raise VaelError(describe(folder / "labels.csv", problems, "line"))
    used = set(paths.values())
    if unused := [name for name, file in files.items() if file.resolve() not in used]:
        tell(f"Files in images/ that have no row, and are not used: {listed(unused)}.")
    fields = task_fields(scene, terms, rows, tiles, "line")
    task = Task(name=folder.name, source=f"folder {folder.name}", **fields)
    return replace(task, open_labels=False) if format_1 else task


def _check_parts(folder: Path) -> None:
    needs = "A data folder holds images/, labels.csv and program.pl."
    if not folder.is_dir():
        raise VaelError(f"{folder} is not a folder. {needs}")
    missing = [] if (folder / "images").is_dir() else ["images/"]
    missing += [name for name in ("labels.csv", "program.pl") if not (folder / name).is_file()]
    if missing:
        raise VaelError(f"{folder} lacks {' and '.join(missing)}. {needs}")


def _rows(table: Table, scene: Scene) -> dict[int, Row]:
    places = _symbol_columns(table, scene)
    symbols, truth = (
        [places.get((kind, n), "") for n in range(len(scene.groups))] for kind in KINDS
    )
    spellings = Spellings(SPLITS.items())
    splits = {
        line: spellings.find(cells["split"])
        for line, cells in table.rows.items()
        if "split" in cells
    }
    own_split = "split" in table.columns and any(splits.values())
    used = {*places.values(), *["split"] * own_split}
    if unused := [cell for name, cell in table.columns.items() if name not in used]:
        tell(f"Columns of labels.csv that are not used: {listed(unused)}.")
    rows = {}
    for line, cells in table.rows.items():
        if split := splits.get(line, "train") if own_split else "train":
            given, true = (tuple(cells.get(n, "") for n in names) for names in (symbols, truth))
            rows[line] = Row(cells["label"], given, true, split)
        else:
            why = f"the split is {cells['split']!r}. Use train, val, test or nothing."
            table.problems.append((line, why))
    return rows


def _symbol_columns(table: Table, scene: Scene) -> dict[tuple[str, int], str]:
    """The table's column for each kind of symbol, and each place in a row of symbols."""
    places = defaultdict(set)
    for place in range(len(scene.groups)):
        for kind in KINDS:
            for name in scene.names(place):
                places[column_name(f"{kind}_{name}")].add((kind, place))
    pattern = r"(symbol|truth)" + (r"\d+" if scene.circuit.layout is None else r".+")
    found: dict[tuple[str, int], str] = {}
    for name, cell in table.columns.items():
        if len(places[name]) == 1:
            if (other := found.setdefault(min(places[name]), name)) != name:
                raise VaelError(
                    f"labels.csv has both {table.columns[other]} and {cell}. Remove one."
                )
        elif re.fullmatch(pattern, name):
            known = [f"symbol_{scene.names(place)[0]}" for place in range(len(scene.groups))]
            raise VaelError(
                f"labels.csv has the column {cell}, which fits no single group of the program. "
                f"Name the columns {listed(known)}, or begin with truth_ for scoring only."
            )
    return found


def list_files(images: Path) -> dict[str, Path]:
    """The files below images/ by relative name, without those that file managers leave."""
    files = {}
    for path in sorted(images.rglob("*")):
        name = path.relative_to(images).as_posix()
        hidden = "/." in f"/{name}" or path.name.lower() in ("thumbs.db", "desktop.ini")
        if not hidden and path.is_file():
            files[name] = path
    return files


def find_images(
    table: dict[int, dict[str, str]],
    rows: dict[int, Meaning],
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
    for line, cells in table.items():
        try:
            paths[line] = path = _find_image(cells["image"], folder, similar)
        except VaelError as error:
            problems.append((line, str(error)))
            continue
        if line in rows and rows[first.setdefault(path, line)].label != rows[line].label:
            problems.append((line, f"{cells['image']!r} has another label on line {first[path]}."))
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
            f"{cell!r} could mean {listed([f.name for f in found])}. Write one of these."
        )
    if not found[0].resolve().is_relative_to(folder):
        raise outside
    return found[0].resolve()


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()
