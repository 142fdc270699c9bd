"""CPU time and memory for large programs: long sums, many slots, and what a solver draws."""

import json
import random
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable

import torch

from vael_lib.logic.circuit import Circuit
from vael_lib.logic.limits import Limits
from vael_lib.logic.programs import load_program, source_of

ROWS, BOARDS, DRAWS = 10_000, 30, 2880

# In a new process, whose only child is the compiler, so that the peak memory is the compiler's.
COMPILE = """
import json, resource, sys, time
from vael_lib.logic.compiler import request
from vael_lib.logic.limits import Limits
text = sys.stdin.read()
for _ in range(2):
    start = time.process_time()
    request.__wrapped__(text, Limits(), sys.argv[1])
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps({
    "compile_seconds": round(usage.ru_utime + usage.ru_stime, 1),
    "compile_peak_mb": round(usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)),
    "from_cache_seconds": round(time.process_time() - start, 3),
}))
"""


def compiling(source: str, target: str = "diagram") -> dict[str, float]:
    command = [sys.executable, "-c", COMPILE, target]
    return json.loads(subprocess.check_output(command, input=source, text=True))


def seconds(work: Callable[[], object], times: int = 1) -> list[float]:
    found = []
    for _ in range(times):
        start = time.process_time()
        work()
        found.append(round(time.process_time() - start, 3))
    return found


def long_sum(digits: int) -> dict[str, float]:
    """long_sum.pl for longer numbers, with a training set of labels and a step on four rows."""
    source = re.sub(r"(?<=[ (])4", str(digits), source_of("long_sum"))
    source = source.replace("+ 3", f"+ {digits - 1}")
    result, circuit, rng = compiling(source), Circuit(source), random.Random(0)
    totals = (rng.randrange(10**digits) + rng.randrange(10**digits) for _ in range(ROWS))
    labels = [
        [f"result({place},{digit})" for place, digit in enumerate(str(total).zfill(digits + 1))]
        for total in totals
    ]
    start = time.process_time()
    evidence = circuit.condition(labels)
    result["condition_seconds"] = round(time.process_time() - start, 1)
    tensors = [value for value in vars(evidence).values() if isinstance(value, torch.Tensor)]
    logits = torch.randn(4, 20 * digits, requires_grad=True)

    def step() -> None:
        worlds = circuit.sample(logits, evidence[:4])
        (circuit.log_prob(logits, evidence[:4]).sum() + (worlds * logits).sum()).backward()

    return result | {
        "rows": ROWS,
        "evidence_tensors_mb": round(sum(tensor.nbytes for tensor in tensors) / 2**20, 1),
        "step_seconds": statistics.median(seconds(step, 5)),
    }


def many_slots(slots: int) -> dict[str, float]:
    return compiling(f"""
        nn(net, [Slot], D, [0,1,2,3,4,5,6,7,8,9]) :: digit(Slot, D).
        has(D) :- between(1, {slots}, Slot), digit(Slot, D).
        ok :- has(3), has(4).
        query(ok).
    """)


def solver(name: str) -> dict[str, object]:
    """Seconds for a board from nothing, and for one with a third of its slots as clues."""
    result: dict[str, object] = dict(compiling(source_of(name), "either"))
    program, rng = load_program(name, drawing=True), random.Random(0)
    heads = [head for group in program.groups for head in group]
    logits = torch.zeros(1, len(heads))
    board = [heads[fact] for fact in program.sample(logits, "ok")[0].nonzero()]
    for clues in 0, len(board) // 3:
        rows = iter([["ok", *rng.sample(board, clues)] for _ in range(BOARDS)])
        times = seconds(lambda rows=rows: program.sample(logits, [next(rows)]), BOARDS)
        result[f"{clues} clues"] = {"mean": round(statistics.mean(times), 3), "max": max(times)}
    return result


def uniformity() -> dict[str, dict[str, float]]:
    """How evenly draws cover the 288 boards of a 4x4 Sudoku: exp(entropy) is 288 at best."""
    sides = {
        "circuit": load_program("sudoku"),
        "solver": load_program("sudoku", Limits(edges=1000), drawing=True),
    }
    result = {}
    for name, side in sides.items():
        worlds = side.sample(torch.zeros(DRAWS, 64), "ok")
        shares = worlds.unique(dim=0, return_counts=True)[1] / DRAWS
        spread = round(torch.special.entr(shares).sum().exp().item(), 1)
        result[name] = {"draws": DRAWS, "boards": len(shares), "exp_entropy": spread}
    return result
