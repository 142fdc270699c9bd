"""Layered decision diagrams of conjunctions, as numpy index tables."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from vael_lib.logic.compiler import Compiled, Layer
from vael_lib.logic.limits import Limits
from vael_lib.logic.text import Conjunction, spelling

# A literal is 2 * node + negated, so 0 and 3 are false, and 1 and 2 are true.
_TRUE = 2


@dataclass(frozen=True)
class Diagram:
    """A diagram for each conjunction, made of a table for each layer. Equal tables are shared.

    Every edge leads to the next layer. Node 0 of each layer is false; 1 below the last is true.
    No other node is a dead end, so a conjunction is impossible exactly if its root is 0.
    """

    layers: tuple[Layer, ...]
    tables: list[np.ndarray]  # for each layer, the children [tables, nodes, outcomes]
    picks: np.ndarray  # [layers, conjunctions]: the table that a conjunction has in a layer
    roots: np.ndarray  # [conjunctions, 1 + queries]: alone, then joined with each query

    @property
    def possible(self) -> np.ndarray:
        return self.roots[:, 0] > 0

    def children(self, row: int = 0) -> list[np.ndarray]:
        """One conjunction's tables [nodes, outcomes]."""
        return [tables[pick] for tables, pick in zip(self.tables, self.picks[:, row], strict=True)]


def conjoin(
    compiled: Compiled,
    conjunctions: Sequence[Conjunction],
    limits: Limits,
    queries: Sequence[str] = (),
) -> Diagram:
    """The product construction, for all conjunctions at once, with the program's own evidence.

    A state is a set of literals that must hold, and a frontier is the list of states that a
    conjunction reaches in a layer. A literal joins only at its own layer, so conjunctions that
    differ elsewhere have the same frontier there, and the work is done once for all of them.
    """
    node = cache(lambda goal: compiled.roots[spelling(goal)])
    rows = [[*compiled.given, *literals] for literals in conjunctions]
    literals = np.full((len(rows), max([1, *map(len, rows)])), _TRUE)
    for codes, row in zip(literals, rows, strict=True):
        codes[: len(row)] = [2 * node(goal) + (not holds) for goal, holds in row]
    literals = _canonical(literals)
    starts = compiled.node_layer[literals >> 1]

    states = _canonical(np.array([[0], [_TRUE], *([2 * node(query)] for query in queries)]))
    frontiers = np.arange(len(states)) * np.array([[0], [1]])  # for false rows, and for the others
    at = literals.any(axis=1).astype(np.int64)  # each conjunction's frontier
    steps, size, deadline = [], 0, time.thread_time() + limits.seconds
    for index, layer in enumerate(compiled.layers):
        columns = (starts == index).any(axis=0)
        joining = np.where(starts[:, columns] == index, literals[:, columns], _TRUE)
        keys, picks = _distinct(np.column_stack([at, _canonical(joining)]))
        shape = (len(keys), frontiers.shape[1], len(layer.outcomes))
        size += int(np.prod(shape))
        if max(size, np.prod(shape) * (states.shape[1] + keys.shape[1]) // 4) > limits.edges:
            raise limits.exceeded("edges", f"The circuit for {_named(rows, queries)} is too large")
        if time.thread_time() > deadline:
            raise limits.exceeded("seconds", f"Compiling {_named(rows, queries)} took too long")
        joined = np.hstack([states[frontiers[keys[:, 0]].ravel()], keys[:, 1:].repeat(shape[1], 0)])
        states, which = _distinct(_canonical(joined))
        states, targets = _distinct(_canonical(_following(compiled, states, index)))
        members, table = _renumbered(targets.reshape(-1, shape[2])[which].reshape(len(keys), -1))
        frontiers, following = _distinct(members)
        steps.append((table, picks))
        at = following[picks]

    # From the bottom up, drop the dead ends, and merge the nodes that have the same children.
    merged, tables = (states[frontiers, 0] > 0).astype(np.int64), []
    all_picks = np.zeros((len(steps), len(rows)), dtype=np.int64)
    for index in reversed(range(len(steps))):
        table, picks = steps.pop()
        keys, all_picks[index] = _distinct(np.column_stack([picks, at]))
        table = np.take_along_axis(merged[keys[:, 1]], table[keys[:, 0]], axis=1)
        nodes, numbers = _distinct(table.reshape(-1, len(compiled.layers[index].outcomes)))
        members, renamed = _renumbered(numbers.reshape(len(keys), -1))
        merged, preceding = _distinct(renamed)
        tables.append(nodes[members])
        at = preceding[all_picks[index]]
    return Diagram(compiled.layers, tables[::-1], all_picks, merged[at, 1:])


def log_likelihood(diagram: Diagram, worlds: np.ndarray) -> np.ndarray:
    """log P(conjunction | world) as [conjunctions, worlds], for outcomes [worlds, groups]."""
    parts = []
    for start in range(0, len(diagram.roots), 64):
        roots, picks = diagram.roots[start : start + 64, :1], diagram.picks[:, start : start + 64]
        values = np.broadcast_to([[-np.inf], [0.0]], (len(roots), 2, len(worlds)))
        rows = np.arange(len(roots))[:, None, None]
        for layer, tables, pick in reversed(
            [*zip(diagram.layers, diagram.tables, picks, strict=True)]
        ):
            if layer.group is None:
                terms = values[rows, tables[pick]] + np.log(layer.probabilities)[:, None]
                values = np.logaddexp.reduce(terms, axis=2)
            else:
                values = np.take_along_axis(values, tables[pick][..., worlds[:, layer.group]], 1)
        parts.append(np.take_along_axis(values, roots[..., None], 1)[:, 0])
    return np.concatenate(parts)


def possible_worlds(diagram: Diagram, limits: Limits) -> np.ndarray:
    """The outcomes [worlds, groups] that the first conjunction allows, in lexicographic order.

    The groups' layers must come first.
    """
    groups = [layer.group for layer in diagram.layers if layer.group is not None]
    nodes, worlds = diagram.roots[0, :1], np.zeros((1, len(groups)), dtype=np.int64)
    for group, children in zip(groups, diagram.children(), strict=False):
        prefix, outcome = np.nonzero(children[nodes])
        if len(prefix) > limits.worlds:
            raise limits.exceeded("worlds", "There are too many worlds to list")
        nodes, worlds = children[nodes[prefix], outcome], worlds[prefix]
        worlds[:, group] = outcome
    return worlds[np.lexsort(worlds.T[::-1])] if groups else worlds


def _named(rows: Sequence[object], queries: Sequence[str]) -> str:
    return f"{len(queries)} queries" if queries else "the evidence"


def _following(compiled: Compiled, states: np.ndarray, layer: int) -> np.ndarray:
    """What each outcome of a layer leaves of each state, as [states * outcomes, literals]."""
    arity = len(compiled.layers[layer].outcomes)
    following = np.repeat(states[:, :, None], arity, axis=2)
    here = compiled.node_layer[states >> 1] == layer
    edges = compiled.first_edge[states[here] >> 1, None] + np.arange(arity)
    following[here] = 2 * compiled.edges[edges] + (states[here, None] & 1)
    return following.transpose(0, 2, 1).reshape(-1, states.shape[1])


def _canonical(states: np.ndarray) -> np.ndarray:
    """Each state as a sorted set, padded with true, or as zeros if it has a false literal."""
    states = np.sort(np.where(states == 1, _TRUE, states), axis=1)
    states[:, :-1][states[:, :-1] == states[:, 1:]] = _TRUE
    states.sort(axis=1)
    false = ((states == 0) | (states == 3)).any(axis=1)
    needed = (states[~false] != _TRUE).any(axis=0)
    needed[-1:] = True
    return states[:, needed] * ~false[:, None]


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows in order, and where each row went. np.unique is slow on rows."""
    order = np.lexsort(rows.T)
    ordered = rows[order]
    new = np.concatenate([[True], (ordered[1:] != ordered[:-1]).any(axis=1)])
    places = np.empty(len(rows), dtype=np.int64)
    places[order] = np.cumsum(new) - 1
    return ordered[new], places


def _renumbered(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's distinct values in order, padded with zeros, and each entry's place among them."""
    order = rows.argsort(axis=1)
    ordered = np.take_along_axis(rows, order, axis=1)
    ranks = np.cumsum(np.diff(ordered, axis=1, prepend=0) > 0, axis=1, dtype=np.int64)
    values = np.zeros((len(rows), ranks.max() + 1), dtype=np.int64)
    places = np.empty_like(order)
    np.put_along_axis(values, ranks, ordered, axis=1)
    np.put_along_axis(places, order, ranks, axis=1)
    return values, places
