"""Sets of maps from symbols to symbols, as decision diagrams. Ten symbols have 10**10 maps."""

import time
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations, compress, islice

import numpy as np
from pysat.examples.hitman import Hitman

MAX_BITS = 50_000_000  # in the states of one layer

Domains = Sequence[tuple[int, ...]]  # for each symbol, those that it may be read as
Tables = dict[tuple[int, ...], np.ndarray]  # for sorted symbols, which of their readings may meet


class Maps:
    """The maps that all the tables allow. Layer `s` decides what the symbol `s` is read as.

    A node's state is what is left of the tables, so maps with the same future share a node.
    Past MAX_BITS, tables are left out and nodes merge. The set is then larger, and not `exact`.
    """

    def __init__(self, domains: Domains, tables: Tables) -> None:
        self.domains, self.bits = domains, MAX_BITS // max(map(len, domains))
        scopes = sorted((scope for scope in tables if not _implied(scope, tables)), key=len)
        sizes = np.cumsum([tables[scope].size for scope in scopes])
        self.exact = bool((sizes <= self.bits).all())
        self.children: list[np.ndarray] = []  # for each layer, [nodes, readings]; -1 is a dead end
        states = {scope: tables[scope][None] for scope in compress(scopes, sizes <= self.bits)}
        states[()] = np.ones(1, bool)
        for symbol in range(len(domains)):
            states = self._decide(symbol, states)
        self.count = int(self._counts(())[0][0])

    def _decide(self, symbol: int, states: Tables) -> Tables:
        edges = len(states[()]), len(self.domains[symbol])
        left: Tables = {}
        for scope, table in states.items():
            rest, table = (scope[1:], table) if symbol in scope else (scope, table[:, None])
            left[rest] = left.get(rest, np.ones((*edges, *table.shape[2:]), bool)) & table
        parts = [table.reshape(edges[0] * edges[1], -1) for table in left.values()]
        alive = np.all([part.any(1) for part in parts], 0)
        packed = np.hstack([np.packbits(part[alive], 1) for part in parts])
        seen: dict[bytes, int] = {}
        nodes = np.array([seen.setdefault(state.tobytes(), len(seen)) for state in packed])
        first = np.flatnonzero(alive)[np.unique(nodes, return_index=True)[1]]
        last = self.bits // sum(part.shape[1] for part in parts)
        self.exact &= len(first) <= last + 1
        children = np.full(len(alive), -1)
        children[alive] = np.minimum(nodes, last)
        self.children.append(children.reshape(edges))
        states = {}
        for (scope, table), part in zip(left.items(), parts, strict=True):
            kept = part[first[: last + 1]]
            kept[last:] |= part[first[last:]].any(0)
            states[scope] = kept.reshape(-1, *table.shape[2:])
        return states

    def _counts(self, fixed: Collection[int]) -> list[np.ndarray]:
        """For each layer, the maps below each node, as Python's integers, and then a 0."""
        counts = [np.array([1, 0], dtype=object)]
        for symbol in reversed(range(len(self.domains))):
            below = counts[0][self.children[symbol][:, self._readings(symbol, fixed)]]
            counts.insert(0, np.append(below.sum(1), 0))
        return counts

    def _readings(self, symbol: int, fixed: Collection[int]) -> list[int]:
        """Places in a symbol's domain, with the true reading first."""
        true, size = self.domains[symbol].index(symbol), len(self.domains[symbol])
        return [true] if symbol in fixed else [(true + step) % size for step in range(size)]

    def shortcuts(self, fixed: Collection[int] = ()) -> Iterator[dict[int, int]]:
        """Each map but the identity that reads `fixed` truly, as the symbols that it misreads."""
        counts = self._counts(fixed)

        def walk(symbol: int, node: int, moved: dict[int, int]) -> Iterator[dict[int, int]]:
            if symbol == len(self.domains):
                yield moved
                return
            for place in self._readings(symbol, fixed):
                child, read = self.children[symbol][node, place], self.domains[symbol][place]
                if counts[symbol + 1][child]:
                    yield from walk(
                        symbol + 1, child, moved | {symbol: read} if read != symbol else moved
                    )

        return islice(walk(0, 0, {}), 1, None)

    def to_label(self, deadline: float) -> list[int]:
        """The fewest symbols of which every shortcut misreads one. Out of time, a few more."""
        fixed: list[int] = []
        with Hitman() as solver:
            while moved := next(self.shortcuts(fixed), None):
                if time.process_time() < deadline:
                    solver.hit(moved)
                    fixed = solver.get()
                else:
                    fixed, self.exact = [*fixed, min(moved)], False
        return sorted(fixed)


def _implied(scope: tuple[int, ...], tables: Tables) -> bool:
    """Whether the tables of pairs already forbid all that a larger table does."""
    forbidden = ~tables[scope]
    for pair in combinations(scope, 2):
        if pair in tables and pair != scope:
            others = [axis for axis, symbol in enumerate(scope) if symbol not in pair]
            forbidden &= np.expand_dims(tables[pair], others)
    return not forbidden.any()
