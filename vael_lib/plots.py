"""General plots. They use no pyplot state, and never read users' text as mathematics."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from vael_lib.evaluation import generate
from vael_lib.models.base import join
from vael_lib.randomness import seeded
from vael_lib.runs import Run

NAMES = {"ccvae": "CCVAE", "vael": "VAEL", "vael-plus": "vael-plus (ours)"}
COLOURS = {"ccvae": "tab:red", "vael": "tab:blue", "vael-plus": "tab:green"}
PAGE = 10.0  # inches
LABELS_ON_A_SHEET = 60

Rows = Mapping[str, Sequence[Sequence[Tensor] | Tensor]]


def grid(rows: Rows, columns: Sequence[object] = (), title: str = "", width: float = PAGE) -> Figure:
    """Images [C, H, W] in labelled columns. Each name labels one or more rows of them."""
    return grids([(title, rows, columns)], width)


def grids(panels: Sequence[tuple[str, Rows, Sequence[object]]], width: float = PAGE) -> Figure:
    """Several titled grids, one above the other."""
    sheets = [_sheet(rows) for _, rows, _ in panels]
    heights = [width * pixels.shape[0] / pixels.shape[1] for pixels, _, _ in sheets]
    heads = [0.1 + 0.3 * bool(title) + 0.25 * bool(columns) for title, _, columns in panels]
    total = top = sum(heights) + sum(heads)
    figure = Figure(figsize=(width, total))
    for (title, rows, columns), (pixels, xs, ys), height, head in zip(
        panels, sheets, heights, heads, strict=True
    ):
        top -= head + height
        axes = figure.add_axes((0, top / total, 1, height / total), frame_on=False)
        axes.imshow(pixels, interpolation="none")
        axes.set_xticks(xs[: len(columns)], map(str, columns), parse_math=False)
        axes.set_yticks(ys, list(rows), parse_math=False)
        axes.tick_params(length=0, labeltop=True, labelbottom=False)
        axes.set_title(title, loc="left", parse_math=False)
    return figure


def _sheet(rows: Rows) -> tuple[np.ndarray, list[float], list[float]]:
    """The pixels, the centre of each column, and the centre of each name's rows."""
    lines = [line for block in rows.values() for line in block]
    _, height, width = lines[0][0].shape
    gap, across = max(2, height // 12), max(map(len, lines))
    step = width + gap
    pixels = torch.ones(len(lines) * (height + gap) + (2 * len(rows) - 3) * gap, across * step - gap, 3)
    y, centres = 0, []
    for block in rows.values():
        centres.append(y + (len(block) * (height + gap) - gap) / 2)
        for line in block:
            for i, image in enumerate(line):
                pixels[y : y + height, i * step : i * step + width] = image.permute(1, 2, 0).cpu()
            y += height + gap
        y += 2 * gap
    return pixels.clamp(0, 1).numpy(), [i * step + width / 2 for i in range(across)], centres


def sample_sheet(run: Run, count: int = 10) -> Figure:
    """A row of samples from the prior for each label."""
    every = run.model.spec.labels
    labels = every[:LABELS_ON_A_SHEET]
    with seeded(0):
        images = join(generate(run.model, torch.arange(len(labels)).repeat_interleave(count)))
    title = f"Samples from {NAMES[run.config.model]}"
    if len(labels) < len(every):
        title += f", for the first {len(labels)} of {len(every)} labels"
    rows = {label: [row] for label, row in zip(labels, images.split(count), strict=True)}
    return grid(rows, title=title, width=min(PAGE, count * 0.4 * images.shape[3] / images.shape[2]))


def learning_curves(*runs: Run) -> Figure:
    """Two training terms and the validation accuracy, against the step."""
    figure = Figure(figsize=(PAGE, 2.7), layout="constrained")
    titles = {
        "reconstruction": "Reconstruction term (training)",
        "label": "Label term (training)",
        "val_m_class": "m_class (validation)",
    }
    for axes, (column, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
        for run in runs:
            model, taught = run.config.model, run.config.taught_per_batch
            style = {"color": COLOURS[model], "label": NAMES[model] + ", Eq. 15" * bool(taught)}
            axes.plot(run.history["step"], run.history[column], "--." if taught else "-o", ms=3, **style)
        axes.set(title=title, xlabel="step")
        axes.grid(alpha=0.3)
    axes.legend(fontsize=8)
    return figure


def confusions(runs: Mapping[str, Sequence[Sequence[Sequence[int]]]], slots: Sequence[str]) -> Figure:
    """A column for each run and a row for each slot: true symbol against the symbol read."""
    figure = Figure(figsize=(1.65 * len(runs) + 0.4, 1.6 * len(slots) + 0.6), layout="constrained")
    panels = figure.subplots(len(slots), len(runs), squeeze=False, sharex=True, sharey=True)
    for column, (name, matrices) in zip(panels.T, runs.items(), strict=True):
        column[0].set_title(name, fontsize=9, parse_math=False)
        column[-1].set_xlabel("read as")
        for axes, matrix in zip(column, np.array(matrices), strict=True):
            axes.imshow(matrix / matrix.sum(1, keepdims=True).clip(1), cmap="Blues", vmin=0, vmax=1)
            axes.set(xticks=range(len(matrix)), yticks=range(len(matrix)))
            axes.tick_params(labelsize=6, length=0)
    for axes, slot in zip(panels[:, 0], slots, strict=True):
        axes.set_ylabel(slot, parse_math=False)
    return figure


def stamped(figure: Figure, text: str) -> Figure:
    """Write below a figure what made it."""
    figure.text(0.995, -0.005, text, ha="right", va="top", size=8, color="0.35", parse_math=False)
    return figure


def render(figure: Figure, kind: str, dpi: int) -> bytes:
    """The figure as a file's content, with no date in it."""
    buffer, metadata = io.BytesIO(), {"CreationDate": None} if kind == "pdf" else None
    figure.savefig(buffer, format=kind, dpi=dpi, bbox_inches="tight", metadata=metadata)
    return buffer.getvalue()
