import copy
import io
import re
from pathlib import Path

import pytest
import torch
from torch.autograd import gradcheck

import vael_lib
from vael_lib.errors import VaelError
from vael_lib.logic import circuit as circuit_module
from vael_lib.logic.circuit import Circuit
from vael_lib.logic.limits import Limits

pytestmark = pytest.mark.usefixtures("in_process")
PROGRAMS = Path(vael_lib.__file__).parent / "programs"
MIXED = """
nn(net, [Slot], D, [0,1,2]) :: digit(Slot, D).
p::bonus.
0.3::slip.
extra(1) :- bonus, \\+slip.
extra(0) :- \\+extra(1).
sum(S) :- digit(0, A), extra(E), digit(1, B), S is A + B + E.
never :- digit(0, 0), digit(0, 1).
query(sum(_)). query(never).
"""


@pytest.fixture(params=[1024, 0], ids=["over worlds", "through the diagram"])
def mixed(request, monkeypatch, in_process):
    monkeypatch.setattr(circuit_module, "SMALL", request.param)
    return Circuit.from_text(MIXED)


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def randn(*shape, dtype=torch.float64):
    return torch.randn(*shape, dtype=dtype, generator=seeded()).requires_grad_()


def digits(worlds, groups):
    return worlds.view(len(worlds), groups, -1).argmax(2)


def test_gradcheck(mixed):
    logits, evidence = randn(2, 7), mixed.condition(["sum(2)", "\\+sum(3), bonus"])
    assert gradcheck(lambda x: mixed(x)[:, 1:], logits)
    assert gradcheck(lambda x: mixed(x, evidence).exp(), logits)
    assert gradcheck(lambda x: mixed.log_prob(x, evidence), logits)
    assert gradcheck(lambda x: mixed.marginals(x, evidence), logits)


@pytest.mark.parametrize("temperature", [1.0, 0.1])
def test_sample_frequencies_match_the_conditional_distribution(mixed, temperature):
    logits, count = randn(1, 7), 20_000
    worlds = mixed.worlds("sum(3)").double()
    heads = [head for group in mixed.groups for head in group]
    terms = [[h if on else f"\\+{h}" for h, on in zip(heads, w, strict=True)] for w in worlds]
    joint = mixed.log_prob(logits.expand(len(worlds), -1), [[*t, "sum(3)"] for t in terms])
    exact = joint.detach().softmax(0)
    samples = mixed.sample(logits.expand(count, -1), "sum(3)", temperature, seeded())
    counts = (samples[:, None] == worlds).all(2).sum(0)
    assert counts.sum() == count
    assert ((counts / count - exact).abs() < 4 * (exact / count).sqrt()).all()


def test_sample_gradients_point_the_way_of_the_exact_ones(mixed):
    logits, cost = randn(1, 7), torch.tensor([0.0, 3, -1, 2, 0, -2, 1]).double()
    samples = mixed.sample(logits.expand(20_000, -1), "sum(3)", 0.3, seeded())
    (estimate,) = torch.autograd.grad((samples @ cost).mean(), logits)
    (exact,) = torch.autograd.grad((mixed.marginals(logits, "sum(3)") @ cost).sum(), logits)
    assert (estimate - exact).norm() < 0.15 * exact.norm()


def test_a_small_program_is_sampled_by_equation_14():
    circuit, logits = Circuit.from_text("a::x; b::y; c::z."), randn(5, 3)
    noise = -(-torch.rand(5, 3, dtype=torch.float64, generator=seeded(1)).log()).log()
    soft = ((logits.log_softmax(1) + noise) / 0.5).softmax(1)
    sample = circuit.sample(logits, temperature=0.5, generator=seeded(1))
    assert torch.equal(sample.argmax(1), soft.argmax(1))
    gradients = [torch.autograd.grad(world[:, 0].sum(), logits) for world in (sample, soft)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_extreme_logits_and_impossible_queries_stay_finite(mixed, dtype):
    logits = (100 * randn(64, 7, dtype=dtype).sign()).detach().requires_grad_()
    samples = mixed.sample(logits, "sum(5)", temperature=0.01)
    results = [mixed(logits), mixed(logits, "sum(5)"), mixed.log_prob(logits, "sum(5)")]
    for result in [*results, mixed.marginals(logits, "sum(5)"), samples]:
        (gradient,) = torch.autograd.grad(result.sum(), logits)
        assert result.dtype == dtype and result.isfinite().all() and gradient.isfinite().all()
    assert (mixed(logits)[:, mixed.queries.index("never")].exp() == 0).all()
    assert mixed.holds(samples, "sum(5)").all()
    against = torch.tensor([[100, -100, -100, 100, -100, -100, 100]], dtype=dtype)
    assert mixed.log_prob(against, "sum(5)").item() == pytest.approx(-400.356675)


def test_a_sample_obeys_the_evidence_even_if_the_logits_rule_it_out(mixed):
    logits = torch.tensor([[0, 0, -torch.inf, 0, 0, 0, 0]]).expand(50, -1)
    assert mixed.holds(mixed.sample(logits, "sum(5)"), "sum(5)").all()


@pytest.mark.parametrize("mask", [-1e9, -torch.inf])
def test_evidence_on_a_masked_head_leaves_the_rest_exact(mixed, mask):
    logits, plain = (
        torch.tensor([[0, 0, mask, 1, 2, 3, 0]]),
        torch.tensor([[0.0, 0, 0, 1, 2, 3, 0]]),
    )
    for operation in mixed, mixed.marginals, mixed.most_likely:
        torch.testing.assert_close(operation(logits, "digit(0,2)"), operation(plain, "digit(0,2)"))
    draws = [mixed.sample(x.expand(50, -1), "digit(0,2)", 1, seeded()) for x in (logits, plain)]
    assert torch.equal(*draws)
    with pytest.raises(VaelError, match="all but rule out"):
        mixed(torch.tensor([[0, 0, mask, 0, 0, mask, 0]]), "digit(0,2); digit(1,2)")


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_bad_logit_gives_nan_in_its_own_row(mixed, bad):
    logits = torch.zeros(2, 7)
    logits[0, 1] = bad
    for worlds in mixed.sample(logits, "sum(3)"), mixed.most_likely(logits, "sum(3)"):
        assert worlds[0].isnan().all() and mixed.holds(worlds, "sum(3)").tolist() == [False, True]


def test_logits_may_come_by_network(mixed):
    logits = randn(2, 7)
    for digits in logits[:, :6], logits[:, :6].view(2, 2, 3):
        assert torch.equal(mixed({None: logits[:, 6:], "net": digits}), mixed(logits))
    for wrong, message in [
        ({"nett": logits}, "networks ['net', None], not ['nett']"),
        ({"net": logits[:, :6].view(2, 3, 2), None: logits[:, 6:]}, "[batch, 2, 3] or [batch, 6]"),
        ({"net": logits[:1, :6], None: logits[:, 6:]}, "same batch size"),
    ]:
        with pytest.raises(VaelError, match=re.escape(message)):
            mixed.sample(wrong)


def test_learnable_labels_start_at_their_values_and_are_learned():
    circuit = Circuit("t(0.2)::rain(Day). t(_)::a; t(_)::b; t(0.5)::c. query(rain(1)). query(a).")
    assert circuit()[0].exp().tolist() == pytest.approx([0.25, 0.2])
    seen = circuit.condition(
        ["rain(1), rain(2), a"] * 3 + ["rain(1), \\+rain(2), b", "\\+rain(1), \\+rain(2), c"]
    )
    optimiser = torch.optim.SGD(circuit.parameters(), lr=1.5)
    for _ in range(60):
        optimiser.zero_grad()
        (-circuit.log_prob(torch.zeros(5, 0), seen).mean()).backward()
        optimiser.step()
    copied = Circuit(circuit.source)
    copied.load_state_dict(circuit.state_dict())
    learned = {"rain(Day)": 0.7, "a": 0.6, "b": 0.2, "c": 0.2}
    assert copied.learned_probabilities() == pytest.approx(learned, abs=1e-3)


def test_evidence_picks_rows_and_broadcasts(mixed):
    logits, terms = randn(3, 7), ["sum(0)", "sum(1), \\+bonus", ["sum(2)", "digit(0, 1)"]]
    evidence = mixed.condition(terms)
    picked = mixed.log_prob(logits, evidence[torch.tensor([2, 2, 0])])
    torch.testing.assert_close(picked, mixed.log_prob(logits, [terms[2], terms[2], terms[0]]))
    one = mixed.log_prob(logits, evidence[:1])
    torch.testing.assert_close(one, mixed(logits)[:, mixed.queries.index("sum(0)")])
    assert mixed.sample(logits[:0], evidence[:0]).shape == (0, 7)
    with pytest.raises(VaelError, match="2 rows, but the batch has 3"):
        mixed.log_prob(logits, evidence[:2])
    with pytest.raises(VaelError, match="another program"):
        Circuit.from_text(MIXED + "other.").log_prob(logits, evidence)


def test_holds_rejects_what_is_not_a_world(mixed):
    worlds = torch.tensor([[1, 0, 0, 1, 0, 0, 0], [1, 1, 0, 1, 0, 0, 0], [0, 0, 0, 1, 0, 0, 0]])
    assert mixed.holds(worlds, "sum(0)").tolist() == [True, False, False]


def test_training_operations_never_read_a_value_on_the_host(mixed):
    """A meta tensor has no values, so any synchronisation would fail."""
    evidence = mixed.condition(["sum(1)", "sum(2)"]).to("meta")
    circuit, logits = mixed.to("meta"), torch.zeros(4, 7, device="meta", requires_grad=True)
    rows = evidence[torch.zeros(4, dtype=torch.long, device="meta")]
    results = [circuit(logits), circuit.log_prob(logits, rows), circuit.sample(logits, rows)]
    sum(result.sum() for result in results).backward()
    assert logits.grad.shape == (4, 7) and logits.grad.is_meta


def test_a_circuit_has_no_state_and_survives_copies_and_casts(mixed):
    logits = randn(2, 7)
    assert mixed.state_dict() == {}
    assert torch.equal(copy.deepcopy(mixed).half()(logits), mixed(logits))
    assert mixed(logits.bfloat16()).dtype == torch.float32


def test_long_sums_follow_arithmetic():
    circuit, totals = Circuit.from_file(PROGRAMS / "long_sum.pl"), torch.arange(0, 19_999, 99)
    terms = [[f"result({p}, {d})" for p, d in enumerate(f"{n:05}")] for n in totals.tolist()]
    evidence, logits = circuit.condition(terms), torch.zeros(len(totals), 80).double()
    numbers = digits(circuit.sample(logits, evidence), 8) * torch.tensor([1000, 100, 10, 1] * 2)
    assert torch.equal(numbers.sum(1), totals)
    ways = (circuit.log_prob(logits, evidence).exp() * 1e8).round().long()
    assert torch.equal(ways, torch.minimum(totals + 1, 19_999 - totals))
    assert max(nodes for nodes, _ in evidence.shapes) < 20  # columns are interleaved


def test_three_digit_sums_are_right():
    circuit, logits = Circuit.from_file(PROGRAMS / "three_digit_sum.pl"), torch.zeros(50, 90)
    numbers = digits(circuit.sample(logits, "ok"), 9).view(50, 3, 3) @ torch.tensor([100, 10, 1])
    assert torch.equal(numbers[:, 0] + numbers[:, 1], numbers[:, 2])
    assert circuit(logits)[0].exp().item() == pytest.approx(500_500 / 1e9, rel=1e-4)
    with pytest.raises(VaelError, match="worlds=10000"):
        circuit.worlds("ok")


def test_sudoku_has_288_grids_and_clues_fix_one():
    circuit = Circuit.from_file(PROGRAMS / "sudoku.pl")
    assert len(circuit.worlds("ok")) == 288
    grid = [1, 2, 3, 4, 3, 4, 1, 2, 2, 1, 4, 3, 4, 3, 2, 1]
    clues = ", ".join(f"digit({slot}, {grid[slot]})" for slot in (0, 1, 2, 4, 6, 8, 9, 10))
    solved = circuit.most_likely(randn(1, 64), f"ok, {clues}")
    assert (digits(solved, 16)[0] + 1).tolist() == grid


@pytest.mark.parametrize("body", ["sum(M, R), digit(M, D)", "digit(M, D), sum(M, R)"])
def test_sixteen_groups_compile_small_from_either_end(body):
    text = f"""
        nn(net, [Slot], D, [0,1,2]) :: digit(Slot, D).
        sum(0, 0).
        sum(N, S) :- N > 0, M is N - 1, {body}, S is R + D.
        query(sum(16, _)).
    """
    circuit = Circuit.from_text(text, Limits(edges=10_000))
    assert [group[0] for group in circuit.groups] == [f"digit({slot},0)" for slot in range(16)]
    assert circuit(torch.zeros(1, 48).double())[0, 1].exp().item() == pytest.approx(16 / 3**16)
    assert (digits(circuit.sample(randn(9, 48), "sum(16, 20)"), 16).sum(1) == 20).all()


def test_a_drawing_shows_the_paths_and_takes_names_literally():
    circuit = Circuit.from_text("p::'$x^$'. 0.3::b. c :- '$x^$'. c :- b. query(c).")
    figure = circuit.draw()
    figure.savefig(io.BytesIO())
    assert {"c", "'$x^$'", "0.3::b", "true"} <= {text.get_text() for text in figure.axes[0].texts}
    assert len(circuit.draw("\\+c").axes[0].lines) == 2
    with pytest.raises(VaelError, match="too large to draw"):
        Circuit.from_file(PROGRAMS / "long_sum.pl").draw()
