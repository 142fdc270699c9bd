"""A user's folder, checked and split into a Task. See docs/own-data.md."""

from dataclasses import replace
from pathlib import Path

from vael_lib.errors import VaelError
from vael_lib.logic.limits import Limits
from vael_lib.models.slots import Slots
from vael_lib.tasks.own.forms import Forms
from vael_lib.tasks.own.loader import pictures_for, task_fields
from vael_lib.tasks.own.messages import listed, tell
from vael_lib.tasks.own.photos import Boxes
from vael_lib.tasks.own.scene import Program, Scene
from vael_lib.tasks.own.tree import Name, Tree
from vael_lib.tasks.task import Task


def load_folder(
    path: str | Path,
    limits: Limits | None = None,
    *,
    program: Program | None = None,
    image_column: str | None = None,
    label_column: str | None = None,
    skip_bad_rows: bool = False,
    format_1: bool = False,
) -> Task:
    """Check every row, then split. One error lists all the rows that need mending.

    `program` stands in for the folder's program.pl. `format_1` gives the task that a run of that
    format began on: a slot for each group in one row, and no column but `image`, `label` and
    `symbol_N`.
    """
    folder = Path(path).expanduser().resolve()
    if not folder.is_dir():
        raise VaelError(f"{folder} is not a folder. Name the one that holds the images and labels.")
    if program is None and not (program := folder / "program.pl").is_file():
        raise VaelError(
            f"{folder} has no program.pl. Name the program with --program (in Python, program=)."
        )
    scene = Scene(program, limits)
    if format_1:
        scene = Scene(scene.circuit, slots=Slots.in_a_row(len(scene.groups)))
    tree = Tree(folder, scene.knows)
    listing = Forms(tree, scene, image_column, label_column, format_1).read()
    report, files = listing.report, listing.files
    report.skip = skip_bad_rows

    paths = {row: folder / file for row, file in files.items()}
    boxes = _boxes(tree, files) if scene.circuit.objects else {}
    pictures = pictures_for(scene, paths.__getitem__, report, boxes, lazy=False)
    pictures.scan(paths)
    if unused := sorted(set(tree.pictures) - set(files.values())):
        tell(f"Images that have no label, and are not used: {listed(unused, 3)}.")
    names = {row: str(file) for row, file in files.items()}
    fields = task_fields(scene, listing.rows, pictures, names)
    task = Task(name=folder.name, source=f"folder {folder.name}", **fields)
    return replace(task, open_labels=False) if format_1 else task


def _boxes(tree: Tree, files: dict[int, Name]) -> dict[int, Boxes]:
    from vael_lib.tasks.own.boxes import read_boxes  # globox is slow to import

    boxes = read_boxes(tree)
    return {row: boxes[file] for row, file in files.items() if file in boxes}
