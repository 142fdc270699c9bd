"""Finding a program, and keeping what was compiled."""

import subprocess
import sys
from importlib.metadata import version

import pytest

from vael_lib.errors import VaelError
from vael_lib.logic import cache, compiler
from vael_lib.logic.circuit import Circuit
from vael_lib.logic.limits import Limits
from vael_lib.logic.programs import load_program, source_of

pytestmark = pytest.mark.usefixtures("in_process")
COINS = "0.5::a. 0.5::b. c :- a, b. query(a)."


@pytest.fixture
def compilations(monkeypatch, tmp_path, in_process):
    """The requests that reach the compiler, with an empty cache on disk and none in memory."""
    monkeypatch.setenv("VAEL_DATA_DIR", str(tmp_path))
    monkeypatch.setattr(compiler, "request", compiler.request.__wrapped__)
    run, requests = compiler._run, []
    monkeypatch.setattr(compiler, "_run", lambda *args: requests.append(args) or run(*args))
    return requests


def test_a_program_is_a_file_a_shipped_name_or_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "sudoku", "sudoku.pl", "vael_lib/programs/sudoku.pl":
        assert source_of(name).startswith("% A 4x4 Sudoku")
    for name in "sudoku.pl", "mine.txt", "rules (2)":
        (tmp_path / name).write_text(COINS)
        assert source_of(name) == source_of(tmp_path / name) == COINS
    assert source_of(COINS) == COINS
    for name, message in [("sudoko", "Did you mean 'sudoku'"), ("a/sum.pl", "Cannot read")]:
        with pytest.raises(VaelError, match=message):
            source_of(name)


def test_a_program_without_a_query_takes_its_slots_from_the_evidence():
    source = "nn(n, [X], D, [0,1,2]) :: d(X, D). less(P, Q) :- d(P, A), d(Q, B), A < B."
    circuit = load_program(source, evidence=["less(a, b)", "\\+less(c, b)"])
    assert circuit.inputs == ("a", "b", "c") and load_program(circuit) is circuit
    assert len(circuit.worlds("less(a, b), less(b, c)")) == 1
    with pytest.raises(VaelError, match=r"query\(less\(0, 1\)\)"):
        load_program(source)


def test_a_rule_over_a_list_of_slots_asks_for_a_query():
    with pytest.raises(VaelError, match="has no query"):
        load_program("nn(n, [X]) :: lit(X). any(Lamps) :- member(X, Lamps), lit(X).")


def test_programs_and_further_goals_compile_once_and_limits_still_apply(compilations):
    for _ in range(2):
        assert Circuit(COINS).log_prob(None, "c").exp().item() == pytest.approx(0.25)
    assert len(compilations) == 2
    with pytest.raises(VaelError, match="edges=1"):
        Circuit(COINS, Limits(edges=1)).condition("c")


def test_a_damaged_or_unwritable_cache_is_harmless(compilations, tmp_path, monkeypatch):
    Circuit(COINS)
    (file,) = (tmp_path / "circuits").iterdir()
    data = file.read_bytes()
    for damaged in b"", data[:-9], data[:40] + b"x" + data[41:]:
        file.write_bytes(damaged)
        assert Circuit(COINS).queries == ("a",)
    monkeypatch.setenv("VAEL_DATA_DIR", str(file))
    assert Circuit(COINS).queries == ("a",) and len(compilations) == 5


@pytest.mark.parametrize("upgraded", ["problog", "pysdd"])
def test_another_version_of_a_library_compiles_again(compilations, monkeypatch, upgraded):
    monkeypatch.setattr(cache, "_compiler", cache._compiler.__wrapped__)
    Circuit(COINS)
    monkeypatch.setattr(cache, "version", lambda name: "99" if name == upgraded else version(name))
    Circuit(COINS)
    assert len(compilations) == 2


def test_the_cache_is_bounded(compilations, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_FILES", 2)
    for number in range(4):
        Circuit(f"a({number}).")
    assert len(list((tmp_path / "circuits").iterdir())) == 2


def test_loading_imports_nothing_heavy():
    code = (
        "import sys; from vael_lib.logic.circuit import Circuit; Circuit.from_file('sum');"
        "print({'problog', 'pandas', 'scipy', 'bs4', 'matplotlib', 'pysat'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
