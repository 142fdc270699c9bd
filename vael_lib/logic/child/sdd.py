"""Compile a ground formula with PySDD, and read the result as a many-valued decision diagram.

The vtree is right-linear and keeps each choice's variables together. A choice with k outcomes takes
k - 1 variables, and its outcome is the first of them that is true, or the last if none is. So
every assignment is a world, and no constraint has to be carried along.
"""

import bisect
import itertools
from collections import deque
from statistics import mean

from problog.formula import LogicFormula
from pysdd.sdd import SddManager, SddNode, Vtree

from vael_lib.errors import VaelError
from vael_lib.logic.child.grounding import Choice, Node
from vael_lib.logic.limits import Limits

Outcomes = dict[int, tuple[Choice, int]]


def layer_order(formula: LogicFormula, roots: list[Node], outcomes: Outcomes) -> list[Choice]:
    """Choices in the order in which the formula uses them, starting at the end nearer its roots.

    Choices that a rule combines become neighbours, which keeps the diagram narrow. The direction
    lets each step of a recursion add a layer on top, without rebuilding those below.
    """
    starts = [abs(root) for root in roots if root]
    depth, queue = dict.fromkeys(starts, 0), deque(starts)
    nearest: dict[Choice, int] = {}
    while queue:
        node = queue.popleft()
        if node in outcomes:
            nearest.setdefault(outcomes[node][0], depth[node])
        for child in _inputs(formula, node):
            if child not in depth:
                depth[child] = depth[node] + 1
                queue.append(child)
    gates_first = sorted(starts, key=lambda node: node in outcomes)
    visited = itertools.chain.from_iterable(_components(formula, gates_first))
    order = list(dict.fromkeys(outcomes[node][0] for node in visited if node in outcomes))
    depths, half = [nearest[choice] for choice in order], len(order) // 2
    return order[::-1] if half and mean(depths[:half]) > mean(depths[-half:]) else order


def decision_diagram(
    formula: LogicFormula,
    roots: list[Node],
    order: list[Choice],
    outcomes: Outcomes,
    limits: Limits,
) -> tuple[list[int], list[int], list[list[int]]]:
    """The diagram's node for each root, and each node's layer and children.

    Node 0 is false and node 1 is true. Edges may skip layers.
    """
    first = list(itertools.accumulate((len(c.outcomes) - 1 for c in order), initial=1))
    # PySDD exits the process if it has no variable, so there is always a spare one.
    manager = SddManager.from_vtree(Vtree(var_count=first[-1], vtree_type="right"))
    events: dict[Choice, list[SddNode]] = {}
    for choice, (start, stop) in zip(order, itertools.pairwise(first), strict=True):
        events[choice], none_yet = [], manager.true()
        for variable in range(start, stop):
            events[choice].append(none_yet & manager.literal(variable))
            none_yet &= manager.literal(-variable)
        events[choice].append(none_yet)
    atoms = {n: events[choice][k] for n, (choice, k) in outcomes.items() if choice in events}
    sdds = _build(formula, roots, atoms, manager, limits)

    layers: list[int] = [len(order)] * 2
    children: list[list[int]] = [[], []]
    numbers = {manager.false().id: 0, manager.true().id: 1}

    def branch(sdd: SddNode) -> tuple[int, SddNode, SddNode]:
        """The top variable, and what is left when it is true and when it is false."""
        if sdd.is_literal():
            literal, high, low = sdd.literal, manager.true(), manager.false()
        elif sdd.is_decision():
            (prime, high), (_, low) = sdd.elements()
            literal = prime.literal
        else:
            return 0, sdd, sdd
        return (literal, high, low) if literal > 0 else (-literal, low, high)

    def export(sdd: SddNode) -> int:
        if sdd.id not in numbers:
            layer = bisect.bisect_right(first, branch(sdd)[0]) - 1
            rest, edges = sdd, []
            for variable in range(first[layer], first[layer + 1]):
                top, high, low = branch(rest)
                edges.append(export(high if top == variable else rest))
                rest = low if top == variable else rest
            children.append([*edges, export(rest)])
            layers.append(layer)
            numbers[sdd.id] = len(layers) - 1
        return numbers[sdd.id]

    return [export(sdd) for sdd in sdds], layers, children


def _build(
    formula: LogicFormula,
    roots: list[Node],
    atoms: dict[int, SddNode],
    manager: SddManager,
    limits: Limits,
) -> list[SddNode]:
    """The SDD of each root. A cycle gets its least fixed point."""
    true, false = manager.true(), manager.false()
    built: dict[int, SddNode] = {}

    def value(node: Node) -> SddNode:
        if not node:
            return false if node is None else true
        return built[node] if node > 0 else ~built[-node]

    def gate(node: int) -> SddNode:
        record = formula.get_node(node)
        kind = type(record).__name__
        if kind == "atom":
            return atoms.get(node, false)
        combine, unit = (manager.conjoin, true) if kind == "conj" else (manager.disjoin, false)
        parts = [value(child) for child in record.children] or [unit]
        while len(parts) > 1:  # in pairs, so that a long disjunction is not copied at each step
            pairs = itertools.zip_longest(parts[::2], parts[1::2], fillvalue=unit)
            parts = [combine(left, right) for left, right in pairs]
            if manager.size() > limits.edges:
                raise limits.exceeded("edges", "The circuit is too large")
        return parts[0]

    for component in _components(formula, [abs(root) for root in roots if root]):
        members = set(component)
        edges = [c for n in component for c in getattr(formula.get_node(n), "children", ()) if c]
        if any(-child in members for child in edges):
            raise VaelError("Negation inside a cycle is not supported.")
        cyclic = not members.isdisjoint(edges)
        built |= dict.fromkeys(component, false)
        while True:
            before = [built[node].id for node in component]
            for node in component:
                built[node] = gate(node)
            if not cyclic or before == [built[node].id for node in component]:
                break
    return [value(root) for root in roots]


def _inputs(formula: LogicFormula, node: int) -> list[int]:
    return [abs(child) for child in getattr(formula.get_node(node), "children", ()) if child]


def _components(formula: LogicFormula, roots: list[int]) -> list[list[int]]:
    """Strongly connected components, inputs first (Tarjan's algorithm)."""
    low: dict[int, float] = {}
    stack: list[int] = []
    components = []

    def visit(node: int) -> float:
        if node not in low:
            low[node] = position = len(stack)
            stack.append(node)
            for child in _inputs(formula, node):
                low[node] = min(low[node], visit(child))
            if low[node] == position:
                components.append(stack[position:][::-1])
                low.update(dict.fromkeys(stack[position:], float("inf")))
                del stack[position:]
        return low[node]

    for root in roots:
        visit(root)
    return components
