"""Sets of maps from symbols to symbols, as decision diagrams. Ten symbols have 10**10 maps."""

import time
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations, compress, islice

import numpy as np
from pysat.examples.hitman import Hitman

MAX_BITS = 50_000_000  # in the states of one layer
DEAD_END = -1  # a child with no map below it

Domains = Sequence[tuple[int, ...]]  # for each symbol, those that it may be read as
Tables = dict[tuple[int, ...], np.ndarray]  # for sorted symbols, which of their readings may meet


class Maps:
    """The maps that all the tables allow. Layer `s` decides what the symbol `s` is read as.

    A node's state is what is left of the tables, so maps with the same future share a node. Take
    the table "0 and 1 are read differently". Once 0 is read as 2, what is left is "1 is not read as
    2". A layer's states are `Tables` with a further first axis, for its nodes.

    Past MAX_BITS, tables are left out and nodes merge. The set is then larger, and not `exact`.
    """

    def __init__(self, domains: Domains, tables: Tables) -> None:
        self.domains = domains
        self.bits = MAX_BITS // max(map(len, domains))
        self.children: list[np.ndarray] = []  # for each layer, [nodes, readings] into the next

        scopes = sorted((scope for scope in tables if not _implied(scope, tables)), key=len)
        fitting = np.cumsum([tables[scope].size for scope in scopes]) <= self.bits
        self.exact = bool(fitting.all())
        nodes = {scope: tables[scope][None] for scope in compress(scopes, fitting)}
        nodes[()] = np.ones(1, bool)  # whether the tables that are wholly decided held
        for symbol in range(len(domains)):
            nodes = self._add_layer(symbol, nodes)
        self.count = int(self._counts(())[0][0])

    def _add_layer(self, symbol: int, nodes: Tables) -> Tables:
        """Link each node to a child for each reading of the symbol, and return the children."""
        readings = len(self.domains[symbol])
        edges = _after_each_reading(nodes, symbol, readings)
        alive = np.all([_flat(table).any(1) for table in edges.values()], 0)
        nodes, child = _distinct(_rows(edges, alive))

        room = 1 + self.bits // sum(table[0].size for table in nodes.values())
        if len(nodes[()]) > room:
            nodes = _merged(nodes, room)
            child = np.minimum(child, room - 1)
            self.exact = False

        children = np.full(len(alive), DEAD_END)
        children[alive] = child
        self.children.append(children.reshape(-1, readings))
        return nodes

    def _counts(self, fixed: Collection[int]) -> list[np.ndarray]:
        """For each layer, the maps below each node, and last a 0 for the DEAD_END."""
        counts = [np.array([1, 0], dtype=object)]  # Python's integers do not overflow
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
                    misread = {} if read == symbol else {symbol: read}
                    yield from walk(symbol + 1, child, moved | misread)

        return islice(walk(0, 0, {}), 1, None)  # the identity comes first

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


def _after_each_reading(nodes: Tables, symbol: int, readings: int) -> Tables:
    """The states at the ends of a layer's edges: one for each node and each reading."""
    count = len(nodes[()]) * readings
    edges: Tables = {}
    for scope, table in nodes.items():
        if symbol in scope:  # it is the first there, since earlier symbols are decided
            rest, table = scope[1:], table.reshape(count, *table.shape[2:])
        else:
            rest, table = scope, table.repeat(readings, 0)
        edges[rest] = edges.get(rest, True) & table
    return edges


def _distinct(states: Tables) -> tuple[Tables, np.ndarray]:
    """The different states, and which of them each state is."""
    packed = np.hstack([np.packbits(_flat(table), 1) for table in states.values()])
    numbers: dict[bytes, int] = {}
    which = np.array([numbers.setdefault(state.tobytes(), len(numbers)) for state in packed])
    _, first = np.unique(which, return_index=True)
    return _rows(states, first), which


def _merged(states: Tables, room: int) -> Tables:
    """The first states. The last that has room also allows whatever a later one did."""
    return {
        scope: np.concatenate([table[: room - 1], table[room - 1 :].any(0, keepdims=True)])
        for scope, table in states.items()
    }


def _rows(states: Tables, rows: np.ndarray) -> Tables:
    return {scope: table[rows] for scope, table in states.items()}


def _flat(table: np.ndarray) -> np.ndarray:
    return table.reshape(len(table), -1)


def _implied(scope: tuple[int, ...], tables: Tables) -> bool:
    """Whether the tables of pairs already forbid all that a larger table does."""
    forbidden = ~tables[scope]
    for pair in combinations(scope, 2):
        if pair in tables and pair != scope:
            others = [axis for axis, symbol in enumerate(scope) if symbol not in pair]
            forbidden &= np.expand_dims(tables[pair], others)
    return not forbidden.any()
