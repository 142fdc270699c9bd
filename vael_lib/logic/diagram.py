"""Layered decision diagrams of conjunctions, as numpy index tables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vael_lib.logic.compiler import Compiled, Layer
from vael_lib.logic.limits import Limits
from vael_lib.logic.text import Conjunction, spelling


@dataclass(frozen=True)
class Diagram:
    """Every edge leads to the next layer. Node 0 of each layer is false; 1 below the last is true.

    No other node is a dead end, so a conjunction is impossible exactly if its root is 0.
    """

    layers: tuple[Layer, ...]
    children: list[np.ndarray]  # for each layer, [nodes, outcomes]
    roots: np.ndarray  # [conjunctions]


def conjoin(compiled: Compiled, conjunctions: Sequence[Conjunction], limits: Limits) -> Diagram:
    """The product construction, for all conjunctions at once, with the program's own evidence.

    A state holds one node for each literal, as 2 * node + negated. So 0 and 3 are false, and
    `_canonical` writes them as 0, and the true ones as 2.
    """
    rows = [[*compiled.given, *literals] for literals in conjunctions]
    states = np.full((len(rows), max([1, *map(len, rows)])), 2)
    for state, row in zip(states, rows, strict=True):
        state[: len(row)] = [
            2 * compiled.roots[spelling(goal)] + (not holds) for goal, holds in row
        ]
    states, roots = _distinct(_canonical(states))

    children, size = [], 0
    for index, layer in enumerate(compiled.layers):
        arity = len(layer.outcomes)
        size += len(states) * arity
        if max(size, states.size * arity // 4) > limits.edges:
            raise limits.exceeded("edges", "The circuit is too large")
        following = np.repeat(states[:, :, None], arity, axis=2)  # [states, literals, outcomes]
        here = compiled.node_layer[states >> 1] == index
        edges = compiled.first_edge[states[here] >> 1, None] + np.arange(arity)
        following[here] = 2 * compiled.edges[edges] + (states[here, None] & 1)
        following = following.transpose(0, 2, 1).reshape(-1, states.shape[1])
        states, targets = _distinct(_canonical(following))
        children.append(targets.reshape(-1, arity))

    merged = np.arange(len(states))  # from the bottom up, merge nodes that have the same children
    for index in reversed(range(len(children))):
        children[index], merged = _distinct(merged[children[index]])
    return Diagram(compiled.layers, children, merged[roots])


def separate(diagram: Diagram, limits: Limits) -> list[np.ndarray]:
    """A diagram of its own for each root: for each layer, [roots, width, outcomes].

    Each row starts at node 1, unless it is impossible: then node 1 leads only to false.
    """
    count = len(diagram.roots)
    row, node, local = np.arange(count), diagram.roots, np.ones(count, dtype=np.int64)
    tables, size = [], 0
    for children in diagram.children:
        shape = (count, int(local.max(initial=1)) + 1, children.shape[1])
        size += int(np.prod(shape))
        if size > limits.edges:
            raise limits.exceeded("edges", f"The circuit for {count} rows of evidence is too large")
        targets = children[node]  # [pairs of a row and a node, outcomes]
        alive, stride = targets > 0, int(children.max()) + 1
        pairs, which = np.unique((row[:, None] * stride + targets)[alive], return_inverse=True)
        next_row, node = np.divmod(pairs, stride)
        next_local = np.arange(len(pairs)) - np.searchsorted(next_row, next_row) + 1
        targets[alive] = next_local[which]
        tables.append(np.zeros(shape, dtype=np.int64))
        tables[-1][row, local] = targets
        row, local = next_row, next_local
    return tables


def log_likelihood(diagram: Diagram, worlds: np.ndarray) -> np.ndarray:
    """log P(conjunction | world) as [conjunctions, worlds], for outcomes [worlds, groups]."""
    values = np.array([[-np.inf], [0.0]]).repeat(len(worlds), axis=1)  # [nodes, worlds]
    for layer, children in zip(diagram.layers[::-1], diagram.children[::-1], strict=True):
        if layer.group is None:
            terms = values[children] + np.log(layer.probabilities)[:, None]
            values = np.logaddexp.reduce(terms, axis=1)
        else:
            values = np.take_along_axis(values, children[:, worlds[:, layer.group]], axis=0)
    return values[diagram.roots]


def possible_worlds(diagram: Diagram, limits: Limits) -> np.ndarray:
    """The outcomes [worlds, groups] that the first root allows, in lexicographic order.

    The groups' layers must come first.
    """
    groups = [layer.group for layer in diagram.layers if layer.group is not None]
    nodes, worlds = diagram.roots[:1], np.zeros((1, len(groups)), dtype=np.int64)
    for group, children in zip(groups, diagram.children, strict=False):
        prefix, outcome = np.nonzero(children[nodes])
        if len(prefix) > limits.worlds:
            raise limits.exceeded("worlds", "There are too many worlds to list")
        nodes, worlds = children[nodes[prefix], outcome], worlds[prefix]
        worlds[:, group] = outcome
    return worlds[np.lexsort(worlds.T[::-1])] if groups else worlds


def _canonical(states: np.ndarray) -> np.ndarray:
    """Write true as 2, and a state with a false literal as zeros."""
    states[states == 1] = 2
    states[((states == 0) | (states == 3)).any(axis=1)] = 0
    return states


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows, starting with a row of zeros, and where each row went."""
    alive = np.flatnonzero(rows.any(axis=1))
    order = alive[np.lexsort(rows[alive].T)]
    ordered = np.concatenate([np.zeros((1, rows.shape[1]), dtype=rows.dtype), rows[order]])
    new = np.concatenate([[True], (ordered[1:] != ordered[:-1]).any(axis=1)])
    places = np.zeros(len(rows), dtype=np.int64)
    places[order] = np.cumsum(new[1:])
    return ordered[new], places
