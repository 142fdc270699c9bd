"""Training on pictures that are more than a row of one kind of symbol."""

from itertools import product

import pytest
import torch

import vael_lib
from vael_lib import Task
from vael_lib.models.slots import cut, join

SHORT = {"steps": 150, "width": 4, "samples": 100, "judge_fraction": 0.2, "validations": 1}
SHORT["layers"] = [[1, 4, 2, 1]]
BIT = "nn(bit, [S], B, [0,1]) :: bit(S, B).\n"


def bars(kinds, rows=1):
    """A picture for each row of `kinds`, 25 times over. Kind k is a bright bar in line 2k."""
    kinds = torch.tensor(kinds).repeat(25, 1)
    bar = (torch.arange(8) // 2 == kinds[..., None])[:, :, None, :, None].expand(-1, -1, -1, -1, 8)
    noise = torch.rand(bar.shape, generator=torch.Generator().manual_seed(0))
    return join(0.8 * bar + 0.2 * noise, rows), kinds


def bars_in(images, slots, rows=1):
    return cut(images, slots, rows).mean((2, 4)).argmax(2) // 2


def test_slots_of_different_kinds_are_learned_in_their_places():
    rules = """
        nn(sign, [S], O, [plus, minus]) :: sign(S, O).
        value(V) :- bit(0, A), sign(1, plus), bit(2, B), V is A + B.
        value(V) :- bit(0, A), sign(1, minus), bit(2, B), V is A - B.
        query(value(_)).
    """
    images, kinds = bars(list(product([0, 1], [2, 3], [0, 1])))
    values = kinds[:, 0] + (5 - 2 * kinds[:, 1]) * kinds[:, 2]
    run = vael_lib.train(Task.from_arrays(images, values, BIT + rules), "vael-plus", settings=SHORT)
    assert run.metrics["m_class"] == 1
    assert run.predict(images[3])[::2] == ("value(-1)", ("0", "minus", "1"))
    assert bars_in(run.generate(evidence="value(-1)", n=3), 3).tolist() == [[0, 3, 1]] * 3


def test_a_grid_is_learned_drawn_and_judged_by_its_scoring_symbols():
    rules = """
        layout([[a, b], [c, d]]).
        top(T) :- bit(a, A), bit(b, B), bit(c, C), bit(d, D), T is 3 * (A + B) + C + D.
        query(top(_)).
    """
    images, kinds = bars(list(product([0, 1], repeat=4)), rows=2)
    task = Task.from_arrays(images, kinds @ torch.tensor([3, 3, 1, 1]), BIT + rules, truth=kinds)
    run = vael_lib.train(task, "vael-plus", settings=SHORT)
    assert run.config.taught_per_batch == 0
    assert [run.metrics[key] for key in ("concept_accuracy", "m_gen")] == pytest.approx(
        [1, 1], abs=0.05
    )
    drawn = run.generate(evidence="top(6)", n=2)
    assert drawn.shape == (2, 1, 16, 16) and bars_in(drawn, 4, 2).tolist() == [[1, 1, 0, 0]] * 2
