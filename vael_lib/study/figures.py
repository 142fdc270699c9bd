"""The model, and Figures 10 to 15 of the paper. Samples come from fixed seeds, never picked."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import pandas as pd
from matplotlib.figure import Figure
from torch import Tensor

from vael_lib.logic.circuit import Circuit
from vael_lib.models.slots import join
from vael_lib.randomness import seeded
from vael_lib.runs.run import Run
from vael_lib.study.plots import COLOURS, NAMES, PAGE, grid, grids, names_of, samples_of
from vael_lib.tasks.split import Split


def model_diagram() -> Figure:
    """VAEL's parts: networks in blue, logic in orange, and what passes between them in white."""
    network, logic, value = "#dbe9f6", "#fde3c3", "white"
    boxes = {
        "x": (0.4, 1.5, "image $x$", value),
        "encoder": (1.7, 1.5, "encoder", network),
        "z_sym": (2.8, 2.2, "$z_{sym}$", value),
        "z": (2.8, 0.8, "$z$: style", value),
        "mlp": (3.8, 2.2, "MLP", network),
        "facts": (5.2, 2.2, "probability\nof each digit", value),
        "program": (6.8, 2.2, "ProbLog\nprogram", logic),
        "label": (6.8, 3.3, "label $y$: sum(7)", value),
        "chance": (8.9, 3.3, "$P(y)$, to train the encoder", value),
        "world": (8.3, 2.2, "world $\\omega$:\n3 and 4", value),
        "decoder": (8.3, 0.8, "decoder", network),
        "drawn": (9.6, 0.8, "new image", value),
    }
    routes = "x encoder z_sym mlp facts program world decoder drawn", "encoder z decoder"
    figure = Figure(figsize=(PAGE, 2.6))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.2, 10.2), ylim=(0.4, 3.7))
    axes.set_axis_off()
    drawn = {}
    for key, (x, y, text, colour) in boxes.items():
        box = {"boxstyle": "round,pad=0.5", "fc": colour, "ec": "0.4"}
        drawn[key] = axes.text(x, y, text, ha="center", va="center", bbox=box)
    for route in *routes, "label program chance":
        for a, b in pairwise(map(drawn.__getitem__, route.split())):
            ends = {"patchA": a.get_bbox_patch(), "patchB": b.get_bbox_patch()}
            arrow = {"arrowstyle": "-|>", "color": "0.3"} | ends
            axes.annotate("", b.get_position(), a.get_position(), arrowprops=arrow)
    return figure


def conditional_samples(runs: Iterable[Run], title: str, rows: int = 2) -> Figure:
    """Figures 10 and 12: a column for each label, and some rows for each model."""
    blocks = {}
    for name, run in names_of(runs).items():
        labels = run.model.spec.labels
        blocks[_sampler(name, run)] = samples_of(run, None, labels, rows)
    return grid(blocks, [_argument(label) for label in labels], title)


def unseen_rules(runs: Sequence[Run], panels: Mapping[str, tuple[str, Sequence[str]]]) -> Figure:
    """Figure 11. Each panel's title maps to a program and to the terms of its columns."""
    drawn = []
    for title, (text, terms) in panels.items():
        circuit = Circuit.from_text(text)
        rows = {
            _sampler(name, run): samples_of(run, circuit, terms, 2)
            for name, run in names_of(runs).items()
        }
        drawn.append((title, rows, [_argument(term) for term in terms]))
    return grids(drawn)


def paths(runs: Iterable[Run], policy: str, starts: Sequence[Tensor]) -> Figure:
    """Figure 13: from each real frame, a path for each query of the policy, side by side."""
    circuit, panels = Circuit.from_text(policy), []
    length = len(circuit.groups)
    columns = [
        f"{_argument(query).replace('_', ' ')}\nt = 0 (real)" if t == 0 else f"t = {t}"
        for query in circuit.queries
        for t in range(length)
    ]
    for name, run in names_of(runs).items():
        lines = []
        for start in starts:
            walks = [run.edit(start, query, circuit).chunk(length, 2) for query in circuit.queries]
            lines.append([frame for walk in walks for frame in (start, *walk[1:])])
        panels.append((name, {"": lines}, columns))
    return grids(panels)


def reconstructions(runs: Iterable[Run], pairs: Split, title: str) -> Figure:
    """Figure 14: real images above each model's reconstruction."""
    images = pairs.images()
    rows = {"Real": [join(images)]}
    for name, run in names_of(runs).items():
        with seeded(0):
            redrawn = run.model.reconstruct(images.to(run.model.device))
        rows[name] = [join(redrawn)]
    return grid(rows, title=title)


def data_efficiency(results: Mapping[str, pd.DataFrame], pairs: Mapping[str, int]) -> Figure:
    """Figure 15: a row of three metrics for each data set, with the range over seeds."""
    titles = {
        "m_class": "m_class (higher is better)",
        "m_gen": "m_gen (higher is better)",
        "m_rec": "m_rec (lower is better)",
    }
    figure = Figure(figsize=(PAGE, 3.0 * len(results)), layout="constrained")
    parts = figure.subfigures(len(results), squeeze=False)[:, 0]
    for part, (name, table) in zip(parts, results.items(), strict=True):
        part.suptitle(name, x=0.01, ha="left", weight="bold")
        sizes = (table["train_images"] / pairs[name]).round().astype(int)
        for axes, (metric, title) in zip(part.subplots(1, 3), titles.items(), strict=True):
            for model, own in table.groupby("model"):
                spread = own[metric].groupby(sizes).agg(["mean", "min", "max"])
                colour = COLOURS[str(model)]
                axes.plot(spread["mean"], "o-", ms=4, color=colour, label=NAMES[str(model)])
                axes.fill_between(
                    spread.index, spread["min"], spread["max"], color=colour, alpha=0.2, lw=0
                )
            axes.set(title=title, xscale="log", xlabel="training images a pair")
            ticks = sorted(sizes.unique())
            axes.set_xticks(ticks, [*map(str, ticks[:-1]), f"all\n{ticks[-1]}"])
            axes.minorticks_off()
            axes.grid(alpha=0.3)
            if metric != "m_rec":
                axes.set_ylim(0, 1.03)
    figure.axes[0].legend(fontsize=8)
    return figure


def _sampler(name: str, run: Run) -> str:
    """A model's name beside rows of its samples, which says if `z` is not from N(0, I)."""
    lines = name.replace(", ", ",\n")
    return f"{lines}\nfitted prior" if run.config.prior_components else lines


def _argument(term: str) -> str:
    return term.partition("(")[2].removesuffix(")") or term
