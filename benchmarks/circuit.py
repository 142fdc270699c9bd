"""Time the circuit against KLay, ProbLog and convolutions written by hand, and at scale.

    python benchmarks/circuit.py [--out results/benchmarks/circuit.json]

Needs the `bench` extra, and Linux or macOS. Each side goes from logits to the log-probability of
every query and back, on one thread. Sides take turns, and a time is the median of their CPU times.
"""

import argparse
import json
import os
import platform
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import circuit_rivals as rivals
import circuit_scale as scale
import torch

from vael_lib.logic.circuit import Circuit

ROOT = Path(__file__).parents[1]
BATCH, ROUNDS = 128, 7
PACKAGES = "torch", "problog", "pysdd", "python-sat", "klaycircuits"
PROBLOG_SECONDS = 10  # of CPU time, for ProbLog to compile

SUM = """nn(net, [Slot], D, [0,1,2,3,4,5,6,7,8,9]) :: digit(Slot, D).
sum(0, 0).
sum(N, S) :- N > 0, M is N - 1, {body}, S is Rest + D.
query(sum({digits}, _)).
"""
BODIES = {
    "recursion first": "sum(M, Rest), digit(M, D)",
    "digit first": "digit(M, D), sum(M, Rest)",
    "recursion first, from the other end": "sum(M, Rest), Slot is 16 - N, digit(Slot, D)",
    "digit first, from the other end": "Slot is 16 - N, digit(Slot, D), sum(M, Rest)",
}

PROBLOG = f"""
import signal, sys
from problog.program import PrologString
from problog.sdd_formula import SDD
signal.setitimer(signal.ITIMER_PROF, {PROBLOG_SECONDS})
SDD.create_from(PrologString(sys.stdin.read()))
"""


def python(code: str, text: str) -> str:
    command = [sys.executable, "-c", code]
    return subprocess.check_output(command, input=text, text=True, cwd=ROOT)


def problog_compiles(circuit: Circuit) -> bool:
    try:
        python(PROBLOG, rivals.problog_text(circuit))
    except subprocess.CalledProcessError as error:
        if error.returncode != -signal.SIGPROF:
            raise
        return False
    return True


def race(circuit: Circuit, others: dict[str, rivals.Side]) -> dict[str, float]:
    """Milliseconds for each side, once all agree on the values and the gradients."""
    sides = {"circuit": circuit, "klay": rivals.with_klay(circuit)} | others
    logits = torch.randn(BATCH, sum(map(len, circuit.groups)), requires_grad=True)

    def step(side: rivals.Side) -> tuple[torch.Tensor, ...]:
        log_p = side(logits)
        return log_p, *torch.autograd.grad(log_p.mean(1).sum(), logits)

    repeats = {}
    for name, side in sides.items():
        torch.testing.assert_close(step(side), step(circuit), atol=2e-3, rtol=1e-3, msg=name)
        start = time.process_time()
        step(side)
        repeats[name] = max(1, int(0.05 / (time.process_time() - start)))
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(ROUNDS):
        for name, side in sides.items():
            start = time.process_time()
            for _ in range(repeats[name]):
                step(side)
            times[name].append((time.process_time() - start) / repeats[name])
    return {name: round(1000 * statistics.median(values), 3) for name, values in times.items()}


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    return names[0] if names else platform.processor()


def main(out: Path) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)

    compiling = {
        name: scale.compiling(SUM.format(body=body, digits=16)) for name, body in BODIES.items()
    }
    large = {
        "compile_16_digits": compiling,
        "long_sums": {digits: scale.long_sum(digits) for digits in (10, 100)},
        "many_slots": {slots: scale.many_slots(slots) for slots in (22, 220)},
        "solver": {name: scale.solver(name) for name in ("sudoku_9x9", "colouring")},
        "solver_on_4x4_sudoku": scale.uniformity(),
    }
    print(json.dumps(large, indent=2), flush=True)

    milliseconds = {}
    problog_keeps_up = True
    for digits in (2, 4, 8, 16):
        circuit = Circuit.from_text(SUM.format(body=BODIES["recursion first"], digits=digits))
        others = {"log_conv": rivals.log_convolution, "conv1d": rivals.plain_convolution}
        if problog_keeps_up := problog_keeps_up and problog_compiles(circuit):
            others["problog"] = rivals.with_problog(circuit)
        milliseconds[f"sum of {digits}"] = row = race(circuit, others)
        print(f"sum of {digits}", row, flush=True)
    for name in ("mario", "sudoku"):
        circuit = Circuit.from_file(name)
        others = {"problog": rivals.with_problog(circuit)} if problog_compiles(circuit) else {}
        milliseconds[name] = race(circuit, others)
        print(name, milliseconds[name], flush=True)

    result = {
        "command": "python benchmarks/circuit.py",
        "hardware": f"{processor()}, one thread",
        "versions": {name: version(name) for name in PACKAGES},
        "load_average_at_the_end": round(os.getloadavg()[0], 1),
        "cores": os.cpu_count(),
        "batch": BATCH,
        "problog_compile_limit_cpu_seconds": PROBLOG_SECONDS,
        "forward_and_backward_ms": milliseconds,
        **large,
    }
    out.parent.mkdir(parents=True, exist_ok=True)
    out.write_text(json.dumps(result, indent=2) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "out/benchmarks/circuit.json")
    with tempfile.TemporaryDirectory() as cache:  # so that every program is compiled anew
        os.environ["VAEL_DATA_DIR"] = cache
        main(parser.parse_args().out)
