"""What programs mean, and how mistakes in them are reported."""

import contextlib
import random
import re

import pytest
import torch

from vael_lib.errors import VaelError
from vael_lib.logic.circuit import Circuit

pytestmark = pytest.mark.usefixtures("in_process")
LISTS = ":- use_module(library(lists)).\n"
SUM = """% Two digits, and what they're worth
nn(net, [Slot], D, [0,1,2]) :: digit(Slot, D).
sum(S) :- digit(0, A), digit(1, B), S is A + B - 1.
query(sum(_)).
"""


def answers(circuit):
    logits = torch.zeros(1, sum(map(len, circuit.groups)), dtype=torch.float64)
    return dict(zip(circuit.queries, circuit(logits)[0].exp().tolist(), strict=True))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("p0::d(0); p1::d(1); p2::d(2). query(d(0)).", {"d(0)": 1 / 3}),
        ("0.2::a; 0.3::b. n :- \\+a, \\+b. query(n).", {"n": 0.5}),
        ("0.33333334::a; 0.33333334::b; 0.33333334::c. query(a).", {"a": 0.33333334}),
        ("0.33333334::a; 0.33333334::b; 0.33333334::c. d :- a;b;c. query(d).", {"d": 1}),
        ("0.1::a; 0.2::b; 0.7::c. n :- \\+a, \\+b, \\+c. query(n).", {"n": 0}),
        ("1e-13::a. 0.5::b. evidence(a). query(b).", {"b": 0.5}),
        ("1e-40::a. 1/4::b. query(a). query(b).", {"a": 1e-40, "b": 0.25}),
        ("0.5::x. 0.5::y. a:-b. b:-a. a:-x. b:-y. query(a).", {"a": 0.75}),
        ("a. b :- fail. query(a). query(b). query(\\+b).", {"a": 1, "b": 0, "\\+b": 1}),
        ("0.3::a. b :- a. c :- \\+a. query(b). query(c).", {"b": 0.3, "c": 0.7}),
        ("0.5::a. 0.5::a. query(a).", {"a": 0.75}),
        ("0.5::f(X). a :- f(1), f(2), f(1). query(a).", {"a": 0.25}),
        ("b(1). b(2). 0.5::a :- b(X). query(a).", {"a": 0.75}),
        ("w(0.7, 0.2). P::a; Q::b :- w(P, Q). query(b).", {"b": 0.2}),
        ("0.5::b. 0.4::a. 0.5::\\+a :- b. query(a).", {"a": 0.3}),
        ("0.5::a. 0.5::b. c :- a; b. evidence(c). evidence(b, false). query(a).", {"a": 1}),
        ("nn(n, [S])::f(S). p::g. q::h :- g. a :- f(0); h. query(a).", {"a": 0.625}),
        ("nn(n, [S], D, [7])::d(S, D). query(d(0, _)).", {"d(0,7)": 1}),
        ("0.5::c(0.3333333333333333). t :- Z is 1/3, c(Z). query(t).", {"t": 0.5}),
        ("w(1e-20). P::a :- w(P). query(a).", {"a": 1e-20}),
        ("p::a(X, 0); q::a(X, 1). b :- a(x, V), a(y, V). query(b).", {"b": 0.5}),
        ("nn(e, [X], C)::e(X, C). nn(n, [C])::f(C). a :- e(0, C), f(C). query(a).", {"a": 0.5}),
        ("0.6::a. 0.6::b. :- a, b. query(a).", {"a": 0.375}),
        ("0.5::f(X). g(1). g(2). :- g(X), f(X). a :- f(2); f(3). query(a).", {"a": 0.5}),
        ("0.3::f(x). 0.4::f(y). a :- member(X, [x,y]), f(X). query(a).", {"a": 0.58}),
        ("0.5::member(1, 2). a :- member(1, 2), last([1], 1). query(a).", {"a": 0.5}),
        ("0.5::f(X). a :- maplist(f, [1,2]). query(a).", {"a": 0.25}),
        (
            ":- use_module(library(aggregate)). 0.5::f(1). f(2). s(sum<X>) :- f(X). query(s(_)).",
            {"s(2)": 0.5, "s(3)": 0.5},
        ),
        (
            ":- use_module(library(cut)). 0.2::a. r(1, x) :- a. r(2, y). "
            "b(V) :- cut(r(V)). query(b(_)).",
            {"b(x)": 0.2, "b(y)": 0.8},
        ),
        ("0.5::a. b :- a, writeln(hello). query(b).", {"b": 0.5}),
        (LISTS + "a(X) :- select_uniform(1, [x,y], X, _). query(a(x)).", {"a(x)": 0.5}),
        (
            LISTS + "0.3::f(1); 0.3::f(2). n(S) :- findall(X, f(X), L), sum_list(L, S). "
            "query(n(_)).",
            {"n(0)": 0.4, "n(1)": 0.3, "n(2)": 0.3, "n(3)": 0},
        ),
        (
            "0.5::f(1). 0.2::f(2). n(N) :- findall(_, f(_), L), length(L, N). query(n(_)).",
            {"n(0)": 0.4, "n(1)": 0.5, "n(2)": 0.1},
        ),
        ("0.5::f(1). a :- findall(X, f(X), _). query(a).", {"a": 1}),
        ("0.5::f(1). 0.2::f(2). a :- all(_, f(_), _). query(a).", {"a": 0.6}),
        (
            ":- use_module(library(apply)). 0.5::a(_). b :- maplist(a, [1,2]). query(b).",
            {"b": 0.25},
        ),
    ],
)
def test_probabilities(text, expected):
    assert answers(Circuit.from_text(text)) == pytest.approx(expected, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.\n0.7::b; 0.7::c.", "Line 2: The probabilities of b; c sum to 1.4"),
        ("w(0.7). P::a; P::b :- w(P). query(a).", "sum to 1.4"),
        ("p::a; 1-p::b.", "label 1-p"),
        ("P0::a.", "label P0"),
        ("e::a.", "label e is the number 2.718"),
        ("pi::a; p::b.", "label pi"),
        ("-0.1::a.", "not a probability"),
        ("p::a; 0.5::b.", "mix names with the number 0.5"),
        ("p::a(X).", "variable X"),
        ("b(1). p::a :- b(X).", "variable X"),
        ("t(0.2)::a; 0.3::b.", "all labels of a; b are learnable"),
        ("t(1)::a.", "a start at 0 or 1"),
        ("t(0.7)::a; t(0.7)::b.", "sum to 1.4"),
        ("a. :- a. query(a).", "breaks_line_1 is impossible"),
        ("layout([[a,b],[c]]).", "rows of 1 and of 2 slots"),
        ("layout([[a,b],[c,a]]).", "repeats the slot a"),
        ("layout(1, 2).\nlayout([[a]]).", "Line 2: The program has a layout already"),
        ("layout(100000, 100000).", "from 1 to 10,000 slots"),
        ("layout([[]]).", "not 1 x 0"),
        ("nn(n, [S], D, [])::d(S, D).", "should read nn("),
        ("nn(n, [S], D, [Disc, Box])::d(S, D).", "Quote the values, as in 'Disc', or use lower"),
        ("a.\nX ~ normal(0,1).", "Line 2: Distributions such as ~ normal(...) are not"),
        ("height ~ uniform(0,1).", "Distributions such as ~ uniform(...)"),
        ("nn(n, [S], D, [1,1])::d(S, D).", "a value twice"),
        ("nn(n, [S], D, [1,2])::d(S).", "The output D"),
        ("a :- X is 1/0. query(a).", "Division by zero"),
        ("a :- X is 10.0**400. query(a).", "Arithmetic failed"),
        ("a.\n/* two\nlines */\nb :- (a.", "Syntax error at line 4"),
        ("a.\n/* open", "starts at line 2"),
        ("a.\nb(\u2018x\u2019).", "Curly quote \u2018 at line 2"),
        ("a.\nb :- c.\nquery(b).", "line 2: The program does not define c/0"),
        ("b. a :- (b -> true ; fail). query(a).", "If-then-else"),
        ("a :- !. query(a).", "The cut"),
        ("0.5::b. a :- once(b). query(a).", "once/1 is not supported"),
        ("0.5::b. a :- subquery(b, P). query(a).", "subquery/2 is not supported"),
        ("0.5::b. a :- \\+a, b. query(a).", "cycle"),
        ("0.5::x. a :- b. b :- a. b :- x. b :- a, \\+c. c :- x, a. query(a).", "cycle"),
        ("0.5::f(X). query(f(_)).", "non-ground"),
        ("0.5::a. query(a) :- a.", "cannot depend on a probabilistic fact"),
        ("0.5::a. evidence(a, maybe).", "true or false, not maybe"),
        ("0::a. evidence(a).", "evidence a is impossible"),
        ("% nothing", "empty"),
        (b"a.", "not bytes"),
    ],
)
def test_bad_programs_are_refused_by_name(text, message):
    with pytest.raises(VaelError, match=re.escape(message)):
        Circuit.from_text(text)


def test_groups_values_and_queries_are_in_order():
    circuit = Circuit.from_text("""
        p::late; q::early(x).
        nn(net, [10], D, [b,a]) :: d(10, D).
        nn(net, [2], D, [b,a]) :: d(2, D).
        r(10). r(a). r(2). r(-3).
        query(r(_)).
    """)
    assert circuit.groups == (("late", "early(x)"), ("d(2,b)", "d(2,a)"), ("d(10,b)", "d(10,a)"))
    assert circuit.values == (("late", "x"), ("b", "a"), ("b", "a"))
    assert circuit.queries == ("r(-3)", "r(2)", "r(10)", "r(a)")


@pytest.mark.parametrize(
    ("text", "layout"),
    [
        ("layout([[a, 'b c'], [1, f(x)]]).", (("a", "'b c'"), ("1", "f(x)"))),
        ("layout(2, 2). rows(R) :- layout(R, _).", (("0", "1"), ("2", "3"))),
        ("layout(wide). layout(kitchen, 3). layout([a, b]).", None),
        ("layout(1, 2). layout(3, 4). query(layout(_, _)).", None),
    ],
)
def test_layouts_and_other_predicates_of_that_name(text, layout):
    assert Circuit.from_text(text).layout == layout


def test_groups_know_their_networks_and_inputs():
    circuit = Circuit.from_text("""
        nn(pair, [X, Y], D, [0,1]) :: d(X, Y, D).
        p::lamp(Room, 1, on); q::lamp(Room, 1, off).
        r::late; s::early.
        query(d(tens, 2, 0)). query(lamp(hall, 1, on)).
    """)
    assert circuit.networks == ("pair", None, None)
    assert circuit.inputs == ("tens,2", "hall,1", "")


def test_a_program_needs_no_query():
    circuit = Circuit.from_text("""
        nn(net, [Slot], D, [0,1,2]) :: digit(Slot, D).
        count([], 0).
        count([_|T], N) :- count(T, M), N is M + 1.
        ok :- digit(1, D), digit(0, D), count([a], D).
    """)
    assert circuit(torch.zeros(3, 6)).shape == (3, 0)
    assert circuit.worlds("ok").tolist() == [[0, 1, 0, 0, 1, 0]]


def test_a_program_needs_nothing_random():
    circuit, logits = Circuit.from_text("a. b :- fail. query(a)."), torch.zeros(2, 0)
    assert circuit().tolist() == [[0]]
    assert circuit.log_prob(logits, "a").tolist() == [0, 0]
    assert circuit.holds(logits, ["a", "b"]).tolist() == [True, False]
    assert circuit.sample(logits, "a").shape == (2, 0)


@pytest.mark.parametrize(
    ("evidence", "ways"),
    [
        (" sum( \u22121 ).", 1),
        ("\\+ \\+ sum(1), \\+digit(0, 0)", 2),
        ("not(sum(1))", 6),
        ("\\+sum(99)", 9),
        ("sum(0), digit(0,0) ; sum(3)", 2),
        ("\\+ (sum(1), digit(0, 1))", 8),
    ],
)
def test_ways_to_write_evidence(evidence, ways):
    assert len(Circuit.from_text(SUM).worlds(evidence)) == ways


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ("sum(9)", "sum(9) is impossible. The nearest possible terms are sum(3), sum(2), sum(1)."),
        ("half(1)", "half(1) is impossible. The nearest possible terms are half(1.0)"),
        ("sum(3), digit(0,1)", "digit(0,1) is impossible together with sum(3)"),
        ("summ(2)", "summ(2). The program does not define summ/1. The nearest possible terms are"),
        ("sum(X)", "must be ground"),
        ("sum(", "Cannot read the evidence 'sum('"),
        ("sum(1). sum(2)", "Cannot read"),
        ("digit(2, 1)", "which no query reaches"),
        ("sum(1),", "an empty term"),
        (7, "must be text"),
    ],
)
def test_bad_evidence_is_refused_by_name(evidence, message):
    circuit = Circuit.from_text(SUM + "half(H) :- sum(S), H is S / 2.")
    with pytest.raises(VaelError, match=re.escape(message)):
        circuit.condition(evidence)


@pytest.mark.parametrize("logits", [torch.zeros(2, 5), torch.zeros(6), None])
def test_wrong_logits_name_the_width(logits):
    with pytest.raises(VaelError, match=r"\[batch, 6\]"):
        Circuit.from_text(SUM)(logits)


@pytest.mark.parametrize(
    "data",
    [
        SUM.encode("utf-8-sig"),
        SUM.encode("utf-16"),
        SUM.replace("'", "\u2019").encode("cp1252"),
        SUM.replace("\n", "\r\n").encode(),
        SUM.replace("\n", "\r").encode(),
        SUM.replace(" ", "\xa0").replace(" - ", " \u2212 ").encode(),
        SUM.replace("- 1", "\u2212 1").encode(),
    ],
    ids=["bom", "utf-16", "windows-1252", "crlf", "cr", "no-break spaces", "minus"],
)
def test_files_are_read_as_meant(data, tmp_path):
    (tmp_path / "sum.pl").write_bytes(data)
    assert answers(Circuit.from_file(tmp_path / "sum.pl")) == answers(Circuit.from_text(SUM))


def test_file_errors_name_the_file(tmp_path):
    (tmp_path / "image.pl").write_bytes(b"\x89PNG\0\0")
    for name, message in [("image.pl", "not a text file"), ("missing.pl", "Cannot read")]:
        with pytest.raises(VaelError, match=f"{name}: .*{message}"):
            Circuit.from_file(tmp_path / name)


def test_damaged_programs_work_or_raise_the_library_error():
    rng, accepted = random.Random(0), 0
    sources = [SUM, "0.2::a; 0.3::b. p::c. d :- a, \\+c. evidence(b, false). query(d)."]
    pieces = [*"()[],.;|'\"%\\_X0 \n\0\ud800", "::", ":-", "\\+", "/*", "1e999", "nn", "[]", "-"]
    for _ in range(400):
        tokens = re.findall(r"\w+|\W", rng.choice(sources))
        for _ in range(rng.randint(1, 2)):
            start = rng.randrange(len(tokens))
            tokens[start : start + rng.randint(0, 2)] = [rng.choice(pieces + tokens)]
        with contextlib.suppress(VaelError):
            found = answers(Circuit.from_text("".join(tokens)))
            assert all(0 <= p <= 1 + 1e-9 for p in found.values())
            accepted += 1
    assert 20 < accepted < 380
