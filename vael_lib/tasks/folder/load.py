"""A user's folder of images/, labels.csv and program.pl, checked and split into a Task."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from vael_lib.errors import VaelError
from vael_lib.logic.limits import Limits
from vael_lib.models.slots import Slots
from vael_lib.tasks.folder.image_files import find_images, list_files
from vael_lib.tasks.folder.label_table import Table, column_name, read_table
from vael_lib.tasks.own.assemble import task_fields
from vael_lib.tasks.own.labels import Row, read_rows
from vael_lib.tasks.own.messages import describe, some, tell
from vael_lib.tasks.own.scene import Scene
from vael_lib.tasks.own.spelling import Spellings
from vael_lib.tasks.own.tiles import Tiles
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
    tiles = Tiles(paths.__getitem__, scene.slots, lazy=False)
    tiles.scan(paths, problems)
    if problems:
        raise VaelError(describe(folder / "labels.csv", problems, "line"))
    used = set(paths.values())
    if unused := [name for name, file in files.items() if file.resolve() not in used]:
        tell(f"Files in images/ that have no row, and are not used: {some(unused)}.")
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
        tell(f"Columns of labels.csv that are not used: {some(unused)}.")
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
                f"Name the columns {some(known)}, or begin with truth_ for scoring only."
            )
    return found
