"""Choosing a device, and saying what hardware and software made a result."""

import ctypes
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from vael_lib.errors import VaelError, did_you_mean
from vael_lib.files import CHECKOUT

PACKAGES = ("vael-kit", "torch", "torchvision", "problog", "pysdd", "numpy", "scikit-learn")


def pick_device(name: str = "auto") -> torch.device:
    """The device called auto, cpu, mps, cuda or cuda:N, once it has shown that it works."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", name):
        known = "auto", "cpu", "mps", "cuda", "cuda:1"
        raise VaelError(f"Unknown device {name!r}.{did_you_mean(name, known)}")
    if name == "auto":
        return _best_device()
    kind, _, number = name.partition(":")
    present = {"cpu": 1, "mps": torch.backends.mps.is_available()}.get(kind)
    if int(number or 0) >= (torch.cuda.device_count() if present is None else present):
        raise VaelError(f"This machine has no {name} device that torch can use. Use auto or cpu.")
    device = torch.device(kind, int(number)) if number else torch.device(kind)
    if kind == "cuda":
        _try_a_kernel(device)
    return device


@cache
def _best_device() -> torch.device:
    if torch.cuda.device_count():  # it counts a GPU whose driver is too old, too
        try:
            return pick_device("cuda")
        except VaelError as error:
            print(f"Warning: using the CPU. {error}", file=sys.stderr)
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def _try_a_kernel(device: torch.device) -> None:
    try:
        torch.ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise VaelError(
            f"torch {torch.__version__} cannot use the GPU {device} ({cause}). Update the NVIDIA "
            "driver, or install a build of torch for this driver and card: see docs/runs.md."
        ) from None


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def working_on(device: torch.device) -> Iterator[None]:
    """One thread, since rounding depends on their number, and `device` as the current GPU."""
    with threads(1), torch.cuda.device(device) if device.type == "cuda" else nullcontext():
        yield


def keep_freed_memory() -> None:
    """Ask glibc to reuse large blocks. By default each step maps and faults them in afresh."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 * 2**20)  # the most that it allows
        libc.mallopt(trim_threshold, 512 * 2**20)


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    name = f"{names[0] if names else platform.machine()}, {cores()} cores"
    return name if device.type == "cpu" else f"{name}, {device.type}"


def provenance(device: torch.device) -> dict[str, Any]:
    return {
        "commit": _commit(),
        "python": platform.python_version(),
        "packages": {name: version(name) for name in PACKAGES},
        "hardware": hardware(device),
        "threads": torch.get_num_threads(),
    }


def _commit() -> str | None:
    if CHECKOUT is None:
        return None
    command = ["git", "-C", str(CHECKOUT), "describe", "--always", "--dirty", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
