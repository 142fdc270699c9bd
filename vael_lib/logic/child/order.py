"""Candidates for the order of a diagram's layers, which decides between linear and exponential."""

from collections.abc import Iterable, Iterator

from vael_lib.logic.child.formula import Choice, Formula, postorder

Span = tuple[int, int]  # the top and the bottom layer that a node depends on


def candidates(formula: Formula, groups: list[Choice], groups_first: bool) -> list[list[Choice]]:
    """Orders of all the choices, the most promising first. Each is tried from both ends."""
    costs: dict[tuple[Choice, ...], int] = {}
    for nodes in _sweeps(formula):
        used = list(dict.fromkeys(formula.outcomes[n][0] for n in nodes if n in formula.outcomes))
        for direction in used, used[::-1]:
            order = list(dict.fromkeys(direction + groups))
            if groups_first:
                order.sort(key=lambda choice: choice.group is None)
            if tuple(order) not in costs:
                costs[tuple(order)] = _cost(formula, spans(formula, order))
    return [list(order) for order in sorted(costs, key=costs.__getitem__)]


def spans(formula: Formula, order: list[Choice]) -> dict[int, Span]:
    layer = {choice: index for index, choice in enumerate(order)}
    found: dict[int, Span] = {}
    for node, inputs in formula.inputs.items():
        if node in formula.outcomes:
            found[node] = (layer[formula.outcomes[node][0]],) * 2
        elif known := [found[child] for child in inputs if child in found]:
            found[node] = min(known)[0], max(bottom for _, bottom in known)
    return found


def _cost(formula: Formula, found: dict[int, Span]) -> int:
    """A gate should join neighbours, and rebuilds each layer until one of its inputs is left."""
    cost = 0
    for node, (top, bottom) in found.items():
        bottoms = sorted(found[child][1] for child in formula.inputs[node] if child in found)
        if len(bottoms) > 1:
            cost += (bottom - top) + (bottoms[-2] - top)
    return cost


def _sweeps(formula: Formula) -> Iterator[Iterable[int]]:
    """Ways to list the formula's nodes. Only the last depends on how the rules are written."""
    inputs, outcomes = formula.inputs, formula.outcomes
    bits: dict[Choice, int] = {}
    support: dict[int, int] = {}  # the choices that a node depends on, as bits
    for node, children in inputs.items():
        own = outcomes.get(node)
        support[node] = 0 if own is None else bits.setdefault(own[0], 1 << len(bits))
        for child in children:
            support[node] |= support.get(child, 0)
    size = {node: mask.bit_count() for node, mask in support.items()}

    def largest_first(nodes: list[int]) -> list[int]:
        return sorted(nodes, key=lambda node: -size[node])

    # By the choices' arguments, which often count time or place.
    yield sorted(inputs.keys() & outcomes.keys(), key=lambda n: (outcomes[n][0].rank, n))
    # Depth first, into the largest part first, which follows a recursion from its base.
    yield postorder(largest_first(formula.starts), lambda node: largest_first(inputs[node]))
    # Small gates first, which keeps together the choices that a rule combines.
    yield postorder(sorted(inputs, key=lambda n: (size[n] < 2, size[n])), inputs.__getitem__)
    yield inputs
