"""The guards, and the limits of the real child process."""

import contextlib
import multiprocessing
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from vael_lib.errors import VaelError
from vael_lib.logic.circuit import Circuit
from vael_lib.logic.compiler import compile_text
from vael_lib.logic.limits import Limits

ENDLESS = "n(0). n(Y) :- n(X), Y is X + 1. query(n(_))."
SUM = "nn(n, [S], D, [0,1,2,3])::d(S, D). s(S) :- d(0, A), d(1, B), S is A + B. query(s(_))."


def workers(process):
    found = []
    for child in process.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            found += [child] * ("vael_lib.logic.child.worker" in child.cmdline())
    return found


@pytest.mark.parametrize(
    "text",
    [
        ":- use_module('{py}').",
        ":- use_module('{py}', [f/1]).",
        ":- use_module(library('../../../../../../../../../../..{py}')).",
        ":- use_module(library(db)).",
        ":- use_module(library(lists)). :- use_module('{py}').",
        ":- consult('{pl}').",
        ":- ['{pl}'].",
        "a :- use_module('{py}'). query(a).",
        "a :- call(use_module, '{py}'). query(a).",
        "a :- G =.. [consult, '{pl}'], call(G). query(a).",
        "a :- findall(x, use_module('{py}'), L). query(a).",
        "a :- '_use_module'(none, '{py}'). query(a).",
        "a :- '_use_module'(none, '{py}', [f/1]). query(a).",
        "a :- '_consult'(none, '{pl}'). query(a).",
        "query(use_module('{py}')).",
        ":- use_module(library(cut)). r(1) :- use_module('{py}'). a :- cut(r). query(a).",
        ":- use_module(library(aggregate)). s(sum<X>) :- member(X, [1]), ['{pl}']. query(s(_)).",
    ],
)
def test_a_program_cannot_run_python_or_read_files(text, tmp_path, in_process):
    (tmp_path / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "facts.pl").write_text("fact.")
    with pytest.raises(VaelError, match=r"cannot load|consult.* is not supported"):
        Circuit.from_text(text.format(py=tmp_path / "code.py", pl=tmp_path / "facts.pl"))
    assert not (tmp_path / "ran").exists()


def test_evidence_cannot_run_python(tmp_path):
    (tmp_path / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(VaelError, match="cannot load"):
        Circuit.from_text(SUM).condition(f"use_module('{tmp_path / 'code.py'}')")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        (SUM, {"source_bytes": 20}),
        (SUM, {"edges": 20}),
        ("a :- X is 9 ** (9 ** 9). query(a).", {"seconds": 1}),
        pytest.param(
            "a :- X is 1 << 8000000000. query(a).",
            {"memory_mb": 300},
            marks=pytest.mark.skipif(sys.platform != "linux", reason="enforced on Linux"),
        ),
    ],
)
def test_a_limit_is_named_and_leaves_no_process(text, limit):
    ((name, value),) = limit.items()
    with pytest.raises(VaelError, match=f"{name}={value}"):
        Circuit.from_text(text, Limits(**limit))
    assert not workers(psutil.Process())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ENDLESS, "Does its recursion have an end?"),
        (
            "d(D) :- between(1, 99, D).\nq :- d(A), d(B), d(C), d(D), A + B + C + D < 0. query(q).",
            "line 2 tries every combination",
        ),
        (
            "nn(n, [S], D, [0,1,2,3,4,5,6,7,8,9])::d(S, D). read([], []).\n"
            "read([S|Slots], [D|Digits]) :- d(S, D), read(Slots, Digits).\n"
            "ok :- read([0,1,2,3,4,5], L), reverse(L, L). query(ok).",
            "line 2 puts the values of 6 slots into one list, so it visits 10^6 combinations",
        ),
    ],
)
def test_the_time_limit_names_its_cause_and_both_cures(text, cause):
    with pytest.raises(VaelError, match=re.escape(cause)) as caught:
        Circuit.from_text(text, Limits(seconds=1.5))
    assert "--limit seconds=6 " in str(caught.value)
    assert "limits=Limits(seconds=6) " in str(caught.value)


def test_limits_are_read_from_pairs():
    assert Limits.parse(["seconds=0.5", " edges = 1e3"]) == Limits(seconds=0.5, edges=1000)
    for pair, message in [("second=1", "'seconds'"), ("seconds", "NUMBER"), ("worlds=nan", "pos")]:
        with pytest.raises(VaelError, match=message):
            Limits.parse([pair])


def test_a_limit_may_be_raised_out_of_the_way(tmp_path):
    (tmp_path / "sum.pl").write_text(SUM)
    lifted = Limits(source_bytes=1e15, seconds=1e15, memory_mb=1e15, edges=1e15, worlds=1e15)
    assert len(Circuit.from_file(tmp_path / "sum.pl", lifted).worlds("s(1)")) == 2


def test_limits_must_be_positive():
    with pytest.raises(VaelError, match=r"Limits\.seconds"):
        Limits(seconds=0)


def test_the_compiler_does_not_outlive_a_killed_parent():
    code = (
        "from vael_lib.logic.compiler import Limits, compile_text\n"
        f"compile_text({ENDLESS!r}, Limits(seconds=120))"
    )
    with subprocess.Popen([sys.executable, "-c", code]) as parent:
        # Its watching threads start once it has read the request.
        while not (found := workers(psutil.Process(parent.pid))) or found[0].num_threads() < 2:
            assert parent.poll() is None
            time.sleep(0.05)
        parent.kill()
    with contextlib.suppress(psutil.NoSuchProcess):
        for _ in range(400):
            if found[0].status() == psutil.STATUS_ZOMBIE:
                return
            time.sleep(0.05)
        found[0].kill()
        pytest.fail("The compiler is still running.")


def test_threads_and_daemon_processes_can_compile():
    with ThreadPoolExecutor(2) as threads:
        assert [len(c.queries) for c in threads.map(Circuit.from_text, [SUM, "a."])] == [7, 0]
    with multiprocessing.get_context("spawn").Pool(1) as daemons:
        assert len(daemons.apply(compile_text, (SUM, Limits())).queries) == 7


def test_the_compiler_does_not_import_torch():
    code = "import sys, vael_lib.logic.child.worker; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
