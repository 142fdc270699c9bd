"""Deep programs, and programs that are small only in the right order of layers."""

import random
import re

import pytest
import torch

from vael_lib.logic.circuit import Circuit
from vael_lib.logic.compiler import compile_text
from vael_lib.logic.limits import Limits
from vael_lib.logic.programs import source_of

DIGIT = "nn(net, [S], D, [0,1,2,3,4,5,6,7,8,9]) :: digit(S, D).\n"
CHAIN = """
0.5::state(0, up); 0.5::state(0, down).
0.7::move(T, up, up); 0.3::move(T, up, down).
0.6::move(T, down, up); 0.4::move(T, down, down).
state(T, Now) :- T > 0, U is T - 1, {}, {}.
query(state(40, up)).
"""
PAIRS = """
0.1::left(I) :- between(1, 40, I).
0.1::right(J) :- between(101, 140, J).
pair :- left(I), J is 141 - I, right(J).
some :- left(_).
deeper :- some, \\+ left(0).
alone :- {}, {}.
query(alone).
"""


@pytest.mark.parametrize("step", [1, -1], ids=["as written", "swapped"])
@pytest.mark.parametrize(
    ("template", "goals", "expected"),
    [
        (CHAIN, ["move(T, Was, Now)", "state(U, Was)"], 2 / 3),
        (PAIRS, ["deeper", "\\+pair"], 0.99**40 - 0.9**40),
    ],
    ids=["chain", "pairs"],
)
def test_the_order_of_goals_does_not_matter(template, goals, expected, step, in_process):
    circuit = Circuit(template.format(*goals[::step]), Limits(edges=5000))
    assert circuit().exp().item() == pytest.approx(expected, rel=1e-4)


def test_a_deep_program_does_not_overflow_the_stack():
    rules = "has(D) :- between(1, 100, S), digit(S, D). ok :- has(3), has(4). query(ok)."
    log_p = Circuit(DIGIT + rules)(torch.zeros(1, 1000).double())
    assert log_p.exp().item() == pytest.approx(1 - 2 * 0.9**100 + 0.8**100, rel=1e-12)


def test_long_sums_grow_linearly_and_their_labels_share_tables():
    source = re.sub(r"(?<=[ (])4", "15", source_of("long_sum")).replace("+ 3", "+ 14")
    circuit, rng = Circuit(source), random.Random(0)
    assert len(compile_text(source, Limits()).node_layer) < 70 * 15  # 12,000 from the other end
    totals = [rng.randrange(10**15) + rng.randrange(10**15) for _ in range(2000)]
    labels = circuit.condition(
        [[f"result({p},{d})" for p, d in enumerate(f"{n:016}")] for n in totals]
    )
    assert len(labels.children) < 150_000  # a table for each row would take 9,000,000
    logits = torch.zeros(20, 300).double()
    for total, world in zip(totals, circuit.sample(logits, labels[:20]), strict=False):
        digits = "".join(map(str, world.view(30, 10).argmax(1).tolist()))
        assert int(digits[:15]) + int(digits[15:]) == total
    ways = [min(total + 1, 2 * 10**15 - 1 - total) for total in totals[:20]]
    assert (circuit.log_prob(logits, labels[:20]).exp() * 1e30).tolist() == pytest.approx(ways)
