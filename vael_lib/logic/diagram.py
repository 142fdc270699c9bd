"""Layered decision diagrams of conjunctions, as numpy index tables."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from vael_lib.logic.compiler import Compiled, Layer
from vael_lib.logic.limits import Limits
from vael_lib.logic.text import Conjunction, spelling

# A literal is 2 * node + negated, so 0 and 3 are false, and 1 and 2 are true.
_TRUE = 2
_AT_ONCE = 64  # conjunctions whose likelihoods are worked out together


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


class _Step(NamedTuple):
    """What the way down found in one layer."""

    children: np.ndarray  # [cases, states * outcomes]: places in the frontier that follows
    case_of: np.ndarray  # [conjunctions]


def conjoin(
    compiled: Compiled,
    conjunctions: Sequence[Conjunction],
    limits: Limits,
    queries: Sequence[str] = (),
) -> Diagram:
    """The product construction, for all conjunctions at once, with the program's own evidence.

    A *state* is a set of literals that must still hold, and becomes a node of the result. Deciding
    a layer replaces each literal that starts there by its child. For the literals "a + b = 1" and
    "a is not 0", the outcome a = 1 leaves the state {"b = 0"}, and a = 0 leaves the false state.

    A *frontier* lists the states that a conjunction reaches in a layer. A literal joins only at
    its own layer, so conjunctions that differ further down have the same frontier until then.
    A frontier with the literals that join it is a *case*, and each case is worked out once.
    """
    node = cache(lambda goal: compiled.roots[spelling(goal)])
    rows = [[*compiled.given, *conjunction] for conjunction in conjunctions]
    literals = np.full((len(rows), max([1, *map(len, rows)])), _TRUE)
    for codes, row in zip(literals, rows, strict=True):
        codes[: len(row)] = [2 * node(goal) + (not holds) for goal, holds in row]
    # The states at the top: false, then one for the conjunction alone, then one for each query.
    top = np.array([[0], [_TRUE], *([2 * node(query)] for query in queries)])

    name = f"{len(queries)} queries" if queries else "the evidence"
    steps, leaves, frontier_of = _expand(
        compiled, _canonical(literals), _canonical(top), limits, name
    )
    return _reduce(compiled.layers, steps, leaves, frontier_of)


def _expand(
    compiled: Compiled, literals: np.ndarray, states: np.ndarray, limits: Limits, name: str
) -> tuple[list[_Step], np.ndarray, np.ndarray]:
    """From the top down, find every state that each conjunction [conjunctions, literals] reaches.

    Returns the steps, the last frontiers as 0 for false and 1 for true, and each conjunction's.
    """
    # A frontier [states] indexes `states`. Its first entry, and its padding, is the false state 0.
    every_state = np.arange(len(states))
    frontiers = np.stack([np.zeros_like(every_state), every_state])
    frontier_of = literals.any(axis=1).astype(np.int64)  # a false conjunction has the first
    joins_at = compiled.node_layer[literals >> 1]
    steps, edges, deadline = [], 0, time.thread_time() + limits.seconds

    for index, layer in enumerate(compiled.layers):
        here = joins_at == index
        columns = here.any(axis=0)
        joining = _canonical(np.where(here[:, columns], literals[:, columns], _TRUE))
        cases, case_of = _distinct(np.column_stack([frontier_of, joining]))
        case_frontiers, case_literals = frontiers[cases[:, 0]], cases[:, 1:]

        new_edges = case_frontiers.size * len(layer.outcomes)
        edges += new_edges
        scratch = new_edges * (states.shape[1] + cases.shape[1]) // 4  # edges carry literals here
        if max(edges, scratch) > limits.edges:
            raise limits.exceeded("edges", f"The circuit for {name} is too large")
        if time.thread_time() > deadline:
            raise limits.exceeded("seconds", f"Compiling {name} took too long")

        # Add a case's literals to each of its states, and decide the layer in the distinct ones.
        added = case_literals.repeat(case_frontiers.shape[1], axis=0)
        joined = np.hstack([states[case_frontiers.ravel()], added])
        parents, parent_of = _distinct(_canonical(joined))
        states, state_of = _distinct(_canonical(_following(compiled, parents, index)))
        reached = state_of.reshape(len(parents), len(layer.outcomes))[parent_of]

        # The states that a case reaches are its next frontier. Many cases reach the same.
        next_frontiers, children = _renumbered(reached.reshape(len(cases), -1))
        frontiers, frontier_of_case = _distinct(next_frontiers)
        frontier_of = frontier_of_case[case_of]
        steps.append(_Step(children, case_of))

    is_true = states[frontiers, 0] > 0  # below the last layer, a state is true or false
    return steps, is_true.astype(np.int64), np.asarray(frontier_of)


def _reduce(
    layers: tuple[Layer, ...], steps: list[_Step], numberings: np.ndarray, numbering_of: np.ndarray
) -> Diagram:
    """From the bottom up, drop the dead ends, and merge the states that have the same children.

    A *numbering* [states] gives the node that each state of a frontier has become, or 0 for a dead
    end. `numbering_of` [conjunctions] says which one each conjunction has in the layer below.
    """
    tables = []
    picks = np.zeros((len(layers), len(numbering_of)), dtype=np.int64)
    for index in reversed(range(len(layers))):
        step = steps.pop()  # which frees its memory
        # Conjunctions share a table if they have the same case here and the same numbering below.
        pairs, picks[index] = _distinct(np.column_stack([step.case_of, numbering_of]))
        cases, below = pairs.T
        children = np.take_along_axis(numberings[below], step.children[cases], axis=1)

        # Equal rows of children are one node. The row of zeros sorts first: it is the false node.
        nodes, node_of = _distinct(children.reshape(-1, len(layers[index].outcomes)))
        members, places = _renumbered(node_of.reshape(len(pairs), -1))
        tables.append(nodes[members])
        numberings, numbering_of_table = _distinct(places)
        numbering_of = numbering_of_table[picks[index]]

    roots = numberings[numbering_of, 1:]  # the states at the top, but for the false one
    return Diagram(layers, tables[::-1], picks, roots)


def log_likelihood(diagram: Diagram, worlds: np.ndarray) -> np.ndarray:
    """log P(conjunction | world) as [conjunctions, worlds], for outcomes [worlds, groups]."""
    parts = []
    for start in range(0, len(diagram.roots), _AT_ONCE):
        some = slice(start, start + _AT_ONCE)
        roots = diagram.roots[some, 0]
        rows = np.arange(len(roots))
        # [conjunctions, nodes, worlds], beginning with false and true below the last layer
        values = np.broadcast_to([[-np.inf], [0.0]], (len(roots), 2, len(worlds)))
        for index, layer in reversed(list(enumerate(diagram.layers))):
            children = diagram.tables[index][diagram.picks[index, some]]
            if layer.group is None:  # a numeric choice is summed out
                terms = values[rows[:, None, None], children] + np.log(layer.probabilities)[:, None]
                values = np.logaddexp.reduce(terms, axis=2)
            else:  # each world takes its own outcome
                taken = children[:, :, worlds[:, layer.group]]
                values = np.take_along_axis(values, taken, axis=1)
        parts.append(values[rows, roots])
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
    repeated = states[:, :-1] == states[:, 1:]
    states[:, :-1][repeated] = _TRUE
    states.sort(axis=1)
    false = ((states == 0) | (states == 3)).any(axis=1)
    needed = (states[~false] != _TRUE).any(axis=0)
    needed[-1:] = True  # columns of padding alone are dropped, but one always stays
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
