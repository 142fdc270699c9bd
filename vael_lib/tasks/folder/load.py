"""A user's folder of images/, labels.csv and program.pl, checked and split into a Task."""

from pathlib import Path

from vael_lib.errors import VaelError
from vael_lib.logic.circuit import Circuit
from vael_lib.tasks.folder.label_table import Table, read_table
from vael_lib.tasks.folder.labels import read_labels, read_symbols
from vael_lib.tasks.folder.messages import describe, some, tell
from vael_lib.tasks.folder.splits import split_rows
from vael_lib.tasks.folder.tiles import find_images, list_files, read_tiles
from vael_lib.tasks.task import UNKNOWN, Task


def load_folder(path: str | Path) -> Task:
    """Check every row, then split. One error lists all the rows that need mending."""
    folder = Path(path).expanduser().resolve()
    _check_layout(folder)
    circuit = _read_program(folder / "program.pl")
    classes = tuple(dict.fromkeys(value for values in circuit.values for value in values))
    files = list_files(folder / "images")
    table = read_table(folder / "labels.csv", [*files, *classes, *circuit.queries])
    _check_columns(table, len(circuit.groups))

    # Each step gives its result by line, and leaves out the lines that it adds to the problems.
    problems = table.problems
    labels = read_labels(table.rows, circuit, problems)
    symbols = read_symbols(table.rows, labels, circuit, problems)
    paths = find_images(table.rows, labels, folder, files, problems)
    tiles = read_tiles(paths, len(circuit.groups), problems)
    if problems:
        raise VaelError(describe(folder / "labels.csv", problems))
    used = set(paths.values())
    if unused := [name for name, file in files.items() if file.resolve() not in used]:
        tell(f"Files in images/ that have no row, and are not used: {some(unused)}.")

    order = {query: number for number, query in enumerate(circuit.queries)}
    terms = sorted(set(labels.values()), key=lambda term: (order.get(term, len(order)), term))
    numbers = {term: number for number, term in enumerate(terms)}
    train, val, test = split_rows(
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


def _check_columns(table: Table, slots: int) -> None:
    if beyond := [slot for slot in table.symbol_slots if slot >= slots]:
        raise VaelError(
            f"labels.csv has the column symbol_{beyond[0]}, but the program has {slots} groups. "
            f"Number the columns from symbol_0 to symbol_{slots - 1}."
        )
    if table.other_columns:
        tell(f"Columns of labels.csv that are not used: {some(table.other_columns)}.")
