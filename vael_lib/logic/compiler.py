"""Compile a program in a child process, which can be stopped at a limit whatever it is doing."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from vael_lib.errors import VaelError
from vael_lib.logic import cache
from vael_lib.logic.limits import Limits
from vael_lib.logic.text import Conjunction


@dataclass(frozen=True)
class Layer:
    """The random choice that one layer of a diagram decides."""

    name: str
    outcomes: list[str]
    group: int | None  # the group that gives its probabilities, or else:
    probabilities: list[float]


@dataclass(frozen=True)
class Compiled:
    """A program as plain data: one decision diagram, with a root for each compiled goal."""

    groups: tuple[tuple[str, ...], ...]
    values: tuple[tuple[str, ...], ...]
    networks: tuple[str | None, ...]
    inputs: tuple[str, ...]
    layout: tuple[tuple[str, ...], ...] | None
    queries: tuple[str, ...]
    given: Conjunction  # the program's own evidence
    roots: dict[str, int]  # by `text.spelling`; node 0 is false and node 1 is true
    layers: tuple[Layer, ...]
    node_layer: np.ndarray  # [nodes]
    first_edge: np.ndarray  # [nodes], into `edges`
    edges: np.ndarray  # the node that each outcome of each node leads to


def compile_text(
    text: str,
    limits: Limits,
    goals: Sequence[str] = (),
    patterns: Sequence[str] = (),
    groups_first: bool = False,
) -> Compiled:
    """Compile the program, with further ground `goals` and every answer to `patterns`.

    `groups_first` puts the layers of numeric facts below those of the groups.
    """
    if len(text.encode(errors="replace")) > limits.source_bytes:
        raise limits.exceeded("source_bytes", "The program is too long")
    request = {
        "text": text,
        "limits": asdict(limits),
        "goals": list(goals),
        "patterns": list(patterns),
        "groups_first": groups_first,
    }
    key = json.dumps(request)  # with the limits, so that a reply never passes them
    cached = cache.load(key)
    reply = json.loads(
        data := cached or _run(json.dumps(request | {"parent": os.getpid()}), limits)
    )
    if "error" in reply:
        raise VaelError(reply["error"])
    if not cached:
        cache.store(key, data)
    return Compiled(
        groups=tuple(map(tuple, reply["groups"])),
        values=tuple(map(tuple, reply["values"])),
        networks=tuple(reply["networks"]),
        inputs=tuple(reply["inputs"]),
        layout=reply["layout"] and tuple(map(tuple, reply["layout"])),
        queries=tuple(reply["queries"]),
        given=tuple(map(tuple, reply["given"])),
        roots=reply["roots"],
        layers=tuple(Layer(**choice) for choice in reply["choices"]),
        node_layer=np.array(reply["layers"]),
        first_edge=np.cumsum([0, *map(len, reply["children"][:-1])]),
        edges=np.array([node for row in reply["children"] for node in row], dtype=np.int64),
    )


def _run(request: str, limits: Limits) -> bytes:
    path = [str(Path(__file__).parents[2]), *filter(None, sys.path)]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, path)),
        "PYTHONHASHSEED": "0",  # the same diagram every time
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
    }
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", "vael_lib.logic.child.worker"],
            input=request.encode(),
            capture_output=True,
            env=environment,
            timeout=min(limits.seconds, 1e6),
        )
    except subprocess.TimeoutExpired:
        what = "Grounding and compiling took too long, perhaps in a recursion without end"
        raise limits.exceeded("seconds", what) from None
    if child.returncode == 0:
        return child.stdout
    last_words = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    if "alloc" in last_words or "MemoryError" in last_words:
        raise limits.exceeded("memory_mb", "Compiling the program ran out of memory")
    raise VaelError(
        f"The compiler stopped with status {child.returncode}. The program may nest too deeply "
        f"or need more than memory_mb={limits.memory_mb}. {last_words}".strip()
    )
