"""A tiny task, and real processes that meet a fate at a chosen step of training."""

import os
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from vael_lib import cli
from vael_lib.files import read_tensors
from vael_lib.runs import pool
from vael_lib.runs.jobs import Job
from vael_lib.tasks.catalog import load_task
from vael_lib.training import loop as training
from vael_lib.training.profile import Profile, with_settings

CPU = torch.device("cpu")
PATIENCE = 300  # seconds before a test that hangs gives up
SETTINGS = {"layers": [[1, 4, 2, 1], [2, 4, 2, 1]], "batch_size": 4, "steps": 9, "validations": 3}
OPTIONS = ["--profile=smoke", "--device=cpu", *(f"--set={k}={v}" for k, v in SETTINGS.items())]


def make_folder(folder):
    """Twenty images of two bits, labelled with their sum."""
    (folder / "images").mkdir(parents=True)
    (folder / "program.pl").write_text(
        "nn(net, [Slot], B, [0,1]) :: bit(Slot, B).\n"
        "sum(S) :- bit(0, A), bit(1, B), S is A + B.\n"
        "query(sum(_)).\n"
    )
    noise, rows = np.random.default_rng(0), ["image,label"]
    for n in range(20):
        bits = np.array([n % 2, n // 2 % 2])
        pixels = noise.integers(0, 60, (8, 16)) + 190 * bits.repeat(8)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / "images" / f"{n}.png")
        rows.append(f"{n}.png,{bits.sum()}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder


def tiny(folder, model="vael", **changes):
    """The config that OPTIONS gives on the command line."""
    return with_settings(Profile("smoke").config(folder, model), SETTINGS | changes)


def job(config, out):
    return Job(config, load_task(config), out / "runs")


def vael(*arguments):
    """Run the command in this process, and return its exit status."""
    before, sys.argv = sys.argv, ["vael", *map(str, arguments)]
    try:
        cli.main()
    except SystemExit as stop:
        return stop.code
    finally:
        sys.argv = before


def before_each_step(hook, patch=setattr):
    """Call `hook(trainer)` before every step, and save after every step."""
    advance = training.Trainer.advance

    def hooked(trainer):
        hook(trainer)
        advance(trainer)

    patch(training.Trainer, "advance", hooked)
    patch(training, "SAVE_SECONDS", 0.0)
    stopped = SimpleNamespace(perf_counter=float, process_time=float)  # so saves seem to be free
    stopped.time = lambda: time.time()
    patch(training, "time", stopped)


@contextmanager
def process(log, function, *arguments):
    """A real process with its standard error in `log`. It is killed if it outlives the block."""
    child = pool.process_context().Process(
        target=_enter, args=(dict(os.environ), log, function, arguments)
    )
    child.start()
    try:
        yield child
    finally:
        if child.is_alive():
            child.kill()
        child.join()


def _enter(environment, log, function, arguments):
    os.environ.clear()
    os.environ.update(environment)
    torch.set_num_threads(1)
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    sys.exit(function(*arguments))


def status(child):
    child.join(PATIENCE)
    return child.exitcode


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def note(path, line):
    with Path(path).open("a") as file:
        print(line, file=file)


def stop_at(step, call):
    """Press Ctrl-C when `call()` has trained and saved that many steps."""

    def hook(trainer):
        if trainer.step == step:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        before_each_step(hook, patch.setattr)
        call()


def snapshot(folder):
    """Every file's content and time of change."""
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


def weights(folder):
    """The bits of every tensor."""
    tensors = read_tensors(folder / "weights.safetensors")[0]
    return {name: tensor.numpy().tobytes() for name, tensor in tensors.items()}
