"""A ground program as gates over many-valued choices, which both back ends read."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from problog.formula import LogicFormula

from vael_lib.errors import VaelError

Node = int | None  # in ProbLog's formula: 0 is true, None is false, and a minus sign negates
T = TypeVar("T")


@dataclass(eq=False)
class Choice:
    """A random variable. Exactly one of its outcomes happens."""

    name: str
    outcomes: list[str]
    group: int | None = None  # the group that gives its probabilities,
    parameter: int | None = None  # or the parameter, or else:
    probabilities: list[float] = field(default_factory=list)
    rank: tuple = ()  # sorts choices by their arguments


class Algebra(Protocol[T]):
    """What a back end makes of gates."""

    true: T

    def outcome(self, choice: Choice, index: int) -> T: ...
    def negate(self, value: T) -> T: ...
    def gate(self, conjunction: bool, parts: dict[Node, T]) -> T: ...


class Formula:
    """The part of ProbLog's ground formula that the roots depend on."""

    def __init__(
        self, ground: LogicFormula, roots: list[Node], outcomes: dict[int, tuple[Choice, int]]
    ) -> None:
        self.roots, self.outcomes = roots, outcomes  # an atom of probability 0 has no outcome
        self.gates = {n: (kind == "conj", g.children) for n, g, kind in ground if kind != "atom"}
        self.starts = [abs(root) for root in roots if root]
        self.inputs = {node: self._inputs(node) for node in postorder(self.starts, self._inputs)}
        self.components = self._components()

    def evaluate(self, algebra: Algebra[T]) -> list[T]:
        """The value of each root. A cycle gets its least fixed point."""
        false = algebra.negate(algebra.true)
        built = dict.fromkeys(self.inputs, false)

        def value(node: Node) -> T:
            if not node:
                return false if node is None else algebra.true
            return built[node] if node > 0 else algebra.negate(built[-node])

        for component in self.components:
            for _ in component:  # each round settles at least one more node
                before = [built[node] for node in component]
                for node in component:
                    if node in self.outcomes:
                        built[node] = algebra.outcome(*self.outcomes[node])
                    elif node in self.gates:
                        conjunction, children = self.gates[node]
                        built[node] = algebra.gate(conjunction, {c: value(c) for c in children})
                if before == [built[node] for node in component]:
                    break
        return [value(root) for root in self.roots]

    def _inputs(self, node: int) -> list[int]:
        return [abs(child) for child in self.gates[node][1] if child] if node in self.gates else []

    def _components(self) -> list[list[int]]:
        """Strongly connected components, inputs first."""
        place = {node: n for n, node in enumerate(self.inputs)}
        if all(place[child] < place[node] for node in place for child in self.inputs[node]):
            return [[node] for node in place]
        import networkx  # slow to import, and few programs have a cycle

        found = networkx.strongly_connected_components(networkx.DiGraph(self.inputs))
        components = [sorted(members, key=place.__getitem__) for members in found]
        for members in map(set, components):
            gates = (self.gates[node] for node in members if node in self.gates)
            if any(child and -child in members for _, children in gates for child in children):
                raise VaelError("Negation inside a cycle is not supported.")
        return sorted(components, key=lambda members: place[members[-1]])


def postorder(starts: Iterable[T], inputs: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """All that the starts lead to, depth first, each after its inputs."""
    seen, path, pending = set(), [], [iter(starts)]
    while pending:
        node = next((node for node in pending[-1] if node not in seen), None)
        if node is not None:
            seen.add(node)
            path.append(node)
            pending.append(iter(inputs(node)))
        elif pending.pop() and path:
            yield path.pop()
