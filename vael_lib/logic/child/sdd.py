"""Compile a ground formula with PySDD, and read the result as a many-valued decision diagram.

The vtree is right-linear and keeps each choice's variables together. A choice with k outcomes takes
k - 1 variables, and its outcome is the first of them that is true, or the last if none is. So
every assignment is a world, and no constraint has to be carried along.
"""

import bisect
import contextlib
import itertools
from typing import Any

from pysdd.sdd import SddManager, SddNode, Vtree

from vael_lib.logic.child.formula import Choice, Formula, Node
from vael_lib.logic.child.order import spans


class _OverBudget(Exception):
    pass


def first_budget(formula: Formula) -> int:
    """The SDD edges that a good order usually needs. Unlike time, they are alike everywhere."""
    return 200_000 + 20 * sum(map(len, formula.inputs.values()))


def race(formula: Formula, orders: list[list[Choice]], limit: int) -> dict[str, Any] | None:
    """The diagram in the first order that fits a growing budget, or None if none fits the limit.

    After each round, the half of the orders that came furthest goes on.
    """
    budget = first_budget(formula)
    while budget < limit:
        progress: list[int] = []
        if diagram := first_to_fit(formula, orders, budget, progress):
            return diagram
        ranked = sorted(range(len(orders)), key=lambda index: -progress[index])
        orders, budget = [orders[index] for index in ranked[: (len(orders) + 1) // 2]], 4 * budget
        if len(orders) == 1:
            break
    return first_to_fit(formula, orders, limit, wary=False)


def first_to_fit(
    formula: Formula,
    orders: list[list[Choice]],
    budget: int,
    progress: list[int] | None = None,
    wary: bool = True,
) -> dict[str, Any] | None:
    """A step cannot be stopped halfway, so a `wary` try also ends before one that looks too big."""
    for order in orders:
        builder = _Builder(formula, order, budget, wary)
        with contextlib.suppress(_OverBudget):
            return builder.export(formula.evaluate(builder))
        if progress is not None:
            progress.append(builder.steps)
        del builder  # two managers at once would double the memory
    return None


class _Builder:
    def __init__(self, formula: Formula, order: list[Choice], budget: int, wary: bool) -> None:
        self.order, self.budget, self.wary, self.steps = order, budget, wary, 0
        self.spans = spans(formula, order)
        self.first = list(itertools.accumulate((len(c.outcomes) - 1 for c in order), initial=1))
        self.variables = dict(zip(order, itertools.pairwise(self.first), strict=True))
        # PySDD exits the process if it has no variable, so there is always a spare one.
        self.manager = SddManager.from_vtree(Vtree(var_count=self.first[-1], vtree_type="right"))
        self.true = self.manager.true()
        self.made: dict[int, int] = {}  # how many edges were new in each SDD

    def outcome(self, choice: Choice, index: int) -> SddNode:
        start, stop = self.variables[choice]
        sdd = self.manager.literal(start + index) if start + index < stop else self.true
        for variable in reversed(range(start, start + index)):
            sdd &= self.manager.literal(-variable)
        return sdd

    def negate(self, value: SddNode) -> SddNode:
        return ~value

    def gate(self, conjunction: bool, parts: dict[Node, SddNode]) -> SddNode:
        """Join the lowest parts first, so that each step builds on top of the last."""
        combine = self.manager.conjoin if conjunction else self.manager.disjoin
        result = self.true if conjunction else ~self.true
        for node in sorted(parts, key=lambda n: self.spans.get(abs(n or 0), ()), reverse=True):
            pairs = self.made.get(result.id, 0) * self.made.get(parts[node].id, 0)
            if self.wary and pairs > 2000 * self.budget:  # few pairs of edges ever meet
                raise _OverBudget
            before, self.steps = self.manager.size(), self.steps + 1
            result = combine(result, parts[node])
            self.made.setdefault(result.id, self.manager.size() - before)
            if self.manager.size() > self.budget:
                raise _OverBudget
        return result

    def export(self, roots: list[SddNode]) -> dict[str, Any]:
        """Each root's node, and each node's layer and children, which may lie any layers below.

        Node 0 is false and node 1 is true.
        """
        layers: list[int] = [len(self.order)] * 2
        children: list[list[int]] = [[], []]
        numbers = {(~self.true).id: 0, self.true.id: 1}

        def number(sdd: SddNode) -> int:
            if sdd.id not in numbers:
                layer = bisect.bisect_right(self.first, self._branch(sdd)[0]) - 1
                rest, edges = sdd, []
                for variable in range(*self.variables[self.order[layer]]):
                    top, high, low = self._branch(rest)
                    edges.append(number(high if top == variable else rest))
                    rest = low if top == variable else rest
                children.append([*edges, number(rest)])
                layers.append(layer)
                numbers[sdd.id] = len(layers) - 1
            return numbers[sdd.id]

        nodes = [number(root) for root in roots]
        choices = [{k: v for k, v in vars(choice).items() if k != "rank"} for choice in self.order]
        return {"roots": nodes, "choices": choices, "layers": layers, "children": children}

    def _branch(self, sdd: SddNode) -> tuple[int, SddNode, SddNode]:
        """The top variable, and what is left when it is true and when it is false."""
        if sdd.is_literal():
            literal, high, low = sdd.literal, self.true, ~self.true
        elif sdd.is_decision():
            (prime, high), (_, low) = sdd.elements()
            literal = prime.literal
        else:
            return 0, sdd, sdd
        return (literal, high, low) if literal > 0 else (-literal, low, high)
