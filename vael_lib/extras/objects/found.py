"""Words and figures for what was found in pictures of loose objects."""

from collections.abc import Sequence
from typing import cast

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor

from vael_lib.errors import listed
from vael_lib.extras.objects.data import cure_for_counts
from vael_lib.extras.objects.finder import ObjectFinder
from vael_lib.extras.objects.split import LooseSplit
from vael_lib.runs.reading import Reading
from vael_lib.tasks.images import Picture, as_pixels
from vael_lib.tasks.task import Task

BESIDE = 3  # pictures in a row
TILES = 16  # of a picture, below it
PAGE, TALLEST = 10, 7  # inches
SURE, DOUBTFUL = "#0060c0", "#d04000"


def describe_found(task: Task) -> str:
    """What the finder found in a task's pictures, before any model is trained."""
    assert task.loose
    finder = cast(ObjectFinder, task.finder)
    counts = [f"{count} in {times:,}" for count, times in enumerate(task.loose.counts) if times]
    lines = [finder.describe(), f"Objects found in training pictures: {listed(counts, 30)}."]
    if "objects_found" in (scores := cast(LooseSplit, task.val).finds()):
        lines.append(
            f"In the validation pictures with boxes, it finds {scores['objects_found']:.1%} of the "
            f"objects, and {scores['false_finds']:.2f} false ones a picture."
        )
    if left_out := cast(LooseSplit, task.train).left_out:
        rows = [] if left_out.origins is None else left_out.origins.tolist()
        names = [task.files.get(row, f"row {row}") for row in rows]
        which = f": {listed(names, 5)}" if names else ""  # a built-in task's pictures have no rows
        lines.append(
            f"Warning: {len(left_out):,} of {len(left_out) + len(task.train):,} training pictures "
            "are left out, since their label cannot hold with the number of objects that were "
            f"found{which}. {cure_for_counts(finder)}"
        )
    if task.loose.same_under:
        lines.append(f"A symbol stays the same under {', '.join(task.loose.same_under)}.")
    elif not task.loose.photographs:
        lines.append(
            "If an object keeps its symbol when it is turned, mirrored or recoloured, add "
            "same_under(turns), same_under(mirrors) or same_under(colours) to the program."
        )
    return "\n".join(lines)


def draw_found(task: Task) -> Figure:
    """A few training pictures with each find framed and numbered, above the tiles of the finds."""
    finder = cast(ObjectFinder, task.finder)
    previews = cast(LooseSplit, task.train).previews
    rows = -(-len(previews) // BESIDE)
    figure = Figure(figsize=(3.4 * BESIDE, 4.4 * rows), layout="constrained")
    cells = figure.add_gridspec(2 * rows, BESIDE, height_ratios=[4, 1] * rows)
    for place, (pixels, label) in enumerate(previews):
        row, column = divmod(place, BESIDE)
        [finds] = finder.locate(pixels[None], label)
        tiles, _, boxes = finder.cut(pixels, finds)
        above = figure.add_subplot(cells[2 * row, column])
        _show(above, pixels, f"{label[:40]}: {len(finds)} found")
        for slot, box in enumerate(boxes):
            _mark(above, box, str(slot), SURE, size=7)
        _show_tiles(figure.add_subplot(cells[2 * row + 1, column]), tiles[:TILES])
    return figure


def draw_read(
    pictures: Sequence[Picture], titles: Sequence[str], reading: Reading | None = None
) -> Figure:
    """Whole pictures side by side, with what was read in them. A tag has one size on any."""
    every = [as_pixels(picture) for picture in pictures]
    widths = [pixels.shape[2] / pixels.shape[1] for pixels in every]  # in heights
    height = min(TALLEST, PAGE / sum(widths))
    figure = Figure(figsize=(max(4, height * sum(widths)), height + 0.4), layout="constrained")
    [row_of_axes] = figure.subplots(1, len(every), squeeze=False, width_ratios=widths)
    for row, (axes, pixels, title) in enumerate(zip(row_of_axes, every, titles, strict=True)):
        _show(axes, pixels, title)
        if reading is None:
            continue
        for slot, box in enumerate(reading.boxes[row]):
            symbol = reading.symbols[row][slot]
            if slot in reading.doubtful[row]:
                _mark(axes, box, f"{symbol}?", DOUBTFUL)
            else:
                _mark(axes, box, symbol, SURE)
    return figure


def _show(axes: Axes, pixels: Tensor, title: str) -> None:
    _, height, width = pixels.shape
    axes.imshow(pixels.expand(3, -1, -1).permute(1, 2, 0).numpy(), extent=(0, width, height, 0))
    axes.set_title(title, loc="left", pad=14, parse_math=False)  # room for a tag
    axes.set_autoscale_on(False)
    axes.set_axis_off()


def _mark(axes: Axes, box: Tensor, tag: str, colour: str, size: float = 9) -> None:
    """A frame, and a tag that stands off its upper left corner so as not to hide the object."""
    left, top, right, bottom = box.tolist()
    axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, color=colour))
    plate = {"facecolor": colour, "edgecolor": "none", "pad": 1}
    style = {"color": "white", "size": size, "bbox": plate, "parse_math": False}
    axes.text(max(0, left), max(0, top), tag, style, ha="center", va="bottom")


def _show_tiles(axes: Axes, tiles: Tensor) -> None:
    across = TILES // 2
    for slot, tile in enumerate(tiles):
        y, x = divmod(slot, across)
        colours = tile.expand(3, -1, -1).permute(1, 2, 0).numpy()
        axes.imshow(colours, extent=(x, x + 0.95, y + 0.95, y), interpolation="nearest")
    axes.set(xlim=(0, across), ylim=(2, 0), aspect=1)
    axes.set_axis_off()
