"""A ground formula as clauses for a SAT solver, with a variable for each gate (Tseitin)."""

import itertools
from typing import Any

from vael_lib.logic.child.formula import Choice, Formula, Node


def encode(formula: Formula, groups: list[Choice]) -> dict[str, Any]:
    """Each root's literal, and the clauses. Variable 1 is true, and the outcomes follow it."""
    encoder = _Encoder(groups)
    return {"roots": formula.evaluate(encoder), "clauses": encoder.clauses}


class _Encoder:
    true = 1

    def __init__(self, groups: list[Choice]) -> None:
        self.variables = itertools.count(2)
        self.outcomes = {g: [next(self.variables) for _ in g.outcomes] for g in groups}
        self.gates: dict[frozenset[int], int] = {}
        self.clauses = [[self.true]]
        for outcomes in self.outcomes.values():
            self.clauses += [outcomes, *([-a, -b] for a, b in itertools.combinations(outcomes, 2))]

    def outcome(self, choice: Choice, index: int) -> int:
        return self.outcomes[choice][index]

    def negate(self, value: int) -> int:
        return -value

    def gate(self, conjunction: bool, parts: dict[Node, int]) -> int:
        sign = 1 if conjunction else -1  # a disjunction is the negated conjunction of negations
        literals = frozenset(sign * part for part in parts.values()) - {self.true}
        if -self.true in literals:
            return -sign * self.true
        if len(literals) < 2:
            return sign * min(literals, default=self.true)
        if literals not in self.gates:
            self.gates[literals] = gate = next(self.variables)
            self.clauses += [[-gate, part] for part in literals]
            self.clauses.append([gate, *(-part for part in literals)])
        return sign * self.gates[literals]
