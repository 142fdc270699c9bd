"""General plots. They use no pyplot state, and never read users' text as mathematics."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from vael_lib.evaluation.metrics import generate
from vael_lib.models.slots import join
from vael_lib.randomness import seeded
from vael_lib.runs.run import Run

NAMES = {"ccvae": "CCVAE", "vael": "VAEL", "vael-plus": "vael-plus (ours)"}
COLOURS = {"ccvae": "tab:red", "vael": "tab:blue", "vael-plus": "tab:green"}
PAGE = 10.0  # inches
LABELS_ON_A_SHEET = 60

Rows = Mapping[str, Sequence[Sequence[Tensor] | Tensor] | Tensor]


def name_of(run: Run) -> str:
    """A run's model, and whether it was given any true symbols."""
    return NAMES[run.config.model] + ", Eq. 15" * bool(run.config.taught_per_batch)


def grid(
    rows: Rows, columns: Sequence[object] = (), title: str = "", width: float = PAGE
) -> Figure:
    """Images [C, H, W] in labelled columns. Each name labels one or more rows of them."""
    return grids([(title, rows, columns)], width)


def grids(panels: Sequence[tuple[str, Rows, Sequence[object]]], width: float = PAGE) -> Figure:
    """Several titled grids, one above the other."""
    sheets = [_sheet(rows) for _, rows, _ in panels]
    heights = [width * pixels.shape[0] / pixels.shape[1] for pixels, _, _ in sheets]
    heads = [0.1 + 0.3 * bool(title) + _lines(columns) * 0.2 for title, _, columns in panels]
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


def _lines(labels: Sequence[object]) -> int:
    return max((len(str(label).splitlines()) for label in labels), default=0)


def _sheet(rows: Rows) -> tuple[np.ndarray, list[float], list[float]]:
    """The pixels, the centre of each column, and the centre of each name's rows."""
    lines = [line for block in rows.values() for line in block]
    _, height, width = lines[0][0].shape
    gap, across = max(2, height // 12), max(map(len, lines))
    step = width + gap
    pixels = torch.ones(
        len(lines) * (height + gap) + (2 * len(rows) - 3) * gap, across * step - gap, 3
    )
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
            style = {"color": COLOURS[model], "label": name_of(run)}
            axes.plot(
                run.history["step"], run.history[column], "--." if taught else "-o", ms=3, **style
            )
        axes.set(title=title, xlabel="step")
        axes.grid(alpha=0.3)
    axes.set_ylim(0, 1.03)
    axes.legend(fontsize=8)
    return figure


def confusions(results: pd.DataFrame, names: Mapping[str, str]) -> Figure:
    """Two-digit confusion matrices: a row for each named experiment, a column for each seed."""
    seeds = sorted(results["seed"].unique())
    size = (2.0 * len(seeds) + 0.5, 2.1 * len(names) + 0.3)
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(len(names), len(seeds), squeeze=False)
    for row, (experiment, name) in zip(panels, names.items(), strict=True):
        own = results[results["experiment"] == experiment].set_index("seed")
        for axes, seed in zip(row, seeds, strict=True):
            if seed not in own.index:
                axes.set_axis_off()
                continue
            run, counts = own.loc[seed], np.array(own.loc[seed]["confusion"])
            half = len(counts) / 2
            axes.imshow(
                2 * counts / counts.sum(1, keepdims=True).clip(1), cmap="Blues", vmin=0, vmax=1
            )
            axes.axhline(half - 0.5, color="0.5", lw=0.5)
            axes.axvline(half - 0.5, color="0.5", lw=0.5)
            middles = [half / 2 - 0.5, 1.5 * half - 0.5]
            axes.set_xticks(middles, ["read left", "read right"])
            axes.set_yticks(middles, ["true left", "true right"], rotation=90, va="center")
            axes.tick_params(labelsize=7, length=0)
            scores = f"sums {run['m_class']:.2f}, digits {run['concept_accuracy']:.2f}"
            axes.set_title(f"seed {seed}: {scores}", fontsize=8)
        row[0].set_ylabel(name, fontsize=9)
    return figure


def stamped(figure: Figure, text: str) -> Figure:
    """Write below a figure what made it."""
    below = -0.06 / figure.get_figheight()
    figure.text(0.995, below, text, ha="right", va="top", size=8, color="0.35", parse_math=False)
    return figure


def render(figure: Figure, kind: str, dpi: int) -> bytes:
    """The figure as a file's content, with no date in it."""
    buffer, metadata = io.BytesIO(), {"CreationDate": None} if kind == "pdf" else None
    figure.savefig(buffer, format=kind, dpi=dpi, bbox_inches="tight", metadata=metadata)
    return buffer.getvalue()
