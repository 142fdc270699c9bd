"""What starting up costs, in CPU seconds: `vael generate` beside `import torch`. Linux only."""

import argparse
import ctypes
import os
import resource
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch

from vael_lib.devices import provenance
from vael_lib.files import write_json

RESULT = Path(__file__).resolve().parent.parent / "results" / "benchmarks" / "startup.json"
VAEL = "-c", "from vael_lib.cli import main; main()"
PR_SET_CHILD_SUBREAPER = 36


def cpu_seconds(*arguments: object) -> float:
    """The CPU time of a Python command and of every process that it starts."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return round(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--series", action="store_true", help="also time the smoke series, once")
    options = parser.parse_args()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # a fork server outlives its parent
    with TemporaryDirectory() as out:
        generate = *VAEL, "generate", "mnist-vael-plus", "--out", Path(out, "images.png")
        pairs = [
            (cpu_seconds("-c", "import torch"), cpu_seconds(*generate))
            for _ in range(options.repeats)
        ]
        bare, ours = map(median, zip(*pairs, strict=True))
        result = {"import_torch": bare, "generate": ours, "ratio": round(ours / bare, 2)}
        print(result)
        if options.series:
            result["smoke_series"] = cpu_seconds(
                *VAEL, "reproduce", "--profile=smoke", "--out", out
            )
            print(result)
    about = {"repeats": options.repeats, "provenance": provenance(torch.device("cpu"))}
    write_json(RESULT, result | about)
