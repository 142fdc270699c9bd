"""A picture of a small decision diagram."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vael_lib.errors import VaelError
from vael_lib.logic.diagram import Diagram

MAX_EDGES, MAX_LAYERS, MAX_ROOTS = 1000, 24, 100
LABELLED = 24  # a layer with more lines than this is left to the legend


def draw(
    diagram: Diagram, roots: list[int], names: Sequence[str], values: Sequence[Sequence[str]]
) -> Figure:
    """Each path from a name down to "true" is a way for it to hold. Dead ends are left out."""
    children, depth = diagram.children(), len(diagram.layers)
    places = _places(children, roots)
    edges = sum(np.count_nonzero(t[list(p)]) for t, p in zip(children, places, strict=False))
    if edges > MAX_EDGES or depth > MAX_LAYERS or len(names) > MAX_ROOTS:
        raise VaelError(
            f"The diagram is too large to draw: {edges} edges, {depth} layers and {len(names)} "
            f"queries, where {MAX_EDGES}, {MAX_LAYERS} and {MAX_ROOTS} fit. Give it evidence."
        )
    width = float(np.clip(0.45 * max(map(len, places)) + 3, 6, 14))
    figure = Figure(figsize=(width, 1.4 + min(1.5 * depth, 9)), layout="constrained")
    axes = figure.subplots()
    axes.set(xlim=(0, 1), ylim=(depth + 0.25, -0.1))
    axes.set_axis_off()

    colours: dict[str, tuple[float, ...]] = {}
    needs_legend = False
    for index, (layer, table) in enumerate(zip(diagram.layers, children, strict=True)):
        labels, title = layer.outcomes, layer.name
        if layer.group is None:
            labels = [f"{p:.3g}::{o}" for p, o in zip(layer.probabilities, labels, strict=True)]
        elif len(values[layer.group]) > 1:
            labels = list(values[layer.group])
            suffix = f"{labels[0]})"
            title = title.removesuffix(suffix) + "_)" if title.endswith(suffix) else "choice"
        _text(axes, 0, index + 0.5, title, ha="right", fontweight="bold")
        lines: dict[tuple[int, int], list[str]] = {}
        for node in sorted(places[index]):
            for outcome in np.flatnonzero(table[node]):
                lines.setdefault((node, table[node, outcome]), []).append(labels[outcome])
        for (node, child), taken in lines.items():
            label = "any" if len(taken) == len(labels) > 1 else ", ".join(taken)
            colour = colours.setdefault(label, colormaps["tab20"](_shade(len(colours))))
            top, bottom = places[index][node], places[index + 1][child]
            axes.plot([top, bottom], [index, index + 1], color=colour, linewidth=1, zorder=1)
            if len(lines) <= LABELLED:
                share = 0.78 if len(places[index]) <= len(places[index + 1]) else 0.22
                box = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}
                _text(axes, top + share * (bottom - top), index + share, label, bbox=box)
        needs_legend |= len(lines) > LABELLED
        nodes = list(places[index].values())
        axes.scatter(nodes, [index] * len(nodes), s=45, c="white", edgecolors="black", zorder=2)
    _text(axes, 0.5, depth, "true", bbox={"boxstyle": "round", "facecolor": "white"})

    titles: dict[int, list[str]] = {}
    for name, root in zip(names, roots, strict=True):
        titles.setdefault(root, []).append(name)
    if impossible := titles.pop(0, None):
        _text(axes, 0.5, depth + 0.25, "impossible: " + ", ".join(impossible), va="top")
    angle = 90 if len(titles) > 6 else 0
    for root, shared in titles.items():
        _text(axes, places[0][root], -0.1, ", ".join(shared), va="bottom", rotation=angle)
    if needs_legend:
        handles = [axes.plot([], [], color=colour)[0] for colour in colours.values()]
        legend = figure.legend(handles, list(colours), loc="outside right center", frameon=False)
        for entry in legend.get_texts():
            entry.set(parse_math=False, usetex=False, fontsize=8)
    return figure


def _places(children: list[np.ndarray], roots: list[int]) -> list[dict[int, float]]:
    """For each layer, where its nodes stand: roots in order, others below their parents' mean."""
    order = [root for root in dict.fromkeys(roots) if root]
    places = [{node: (n + 0.5) / len(order) for n, node in enumerate(order)}]
    for table in children:
        parents: dict[int, list[float]] = {}
        for node, place in places[-1].items():
            for child in filter(None, table[node].tolist()):
                parents.setdefault(child, []).append(place)
        order = sorted(parents, key=lambda child: float(np.mean(parents[child])))
        places.append({node: (n + 0.5) / len(order) for n, node in enumerate(order)})
    return places


def _shade(number: int) -> int:
    """The ten strong colours of tab20 first, then the pale ones."""
    return 2 * number % 20 + number // 10 % 2


def _text(axes: Axes, x: float, y: float, text: str, **style: object) -> None:
    plain = {"ha": "center", "va": "center", "fontsize": 8, "parse_math": False, "usetex": False}
    axes.text(x, y, text if len(text) <= 60 else text[:57] + "...").set(**(plain | style))
