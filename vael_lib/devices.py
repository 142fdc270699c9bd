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

import psutil
import torch

from vael_lib.errors import VaelError, did_you_mean
from vael_lib.files import CHECKOUT

PACKAGES = ("vael-kit", "torch", "torchvision", "problog", "pysdd", "numpy", "scikit-learn")
KINDS = ["cpu", "cuda", "mps"]
MPS_TORCH = "2.13"  # the first whose grid_sample pads with the border there


def pick_device(name: str = "auto") -> torch.device:
    """The device called auto, cpu, mps, cuda or cuda:N, once it has shown that it works."""
    if name == "auto":
        return _best_device()
    if name not in KINDS and not re.fullmatch(r"cuda:\d+", name):
        known = "auto", *KINDS, "cuda:1"
        raise VaelError(f"Unknown device {name!r}.{did_you_mean(name, known)}")
    kind, _, number = name.partition(":")
    if int(number or 0) >= torch.get_device_module(kind).device_count():
        raise VaelError(f"This machine has no {name} device that torch can use. Use auto or cpu.")
    if kind == "mps" and torch.__version__ < MPS_TORCH:
        raise VaelError(
            f"mps needs torch {MPS_TORCH} or newer, and this is {torch.__version__}. "
            "Upgrade torch, or use auto or cpu."
        )
    device = torch.device(kind, int(number)) if number else torch.device(kind)
    if kind == "cuda":
        with _explained(device):
            torch.ones(1, device=device).add(1).item()
    return device


@cache
def _best_device() -> torch.device:
    """A CUDA GPU that works, or else the CPU. Apple's GPU is untested, so it must be asked for."""
    if torch.cuda.device_count():  # it counts a GPU whose driver is too old, too
        try:
            return pick_device("cuda")
        except VaelError as error:
            print(f"Warning: using the CPU. {error}", file=sys.stderr)
    return torch.device("cpu")


def free_bytes(device: torch.device) -> int:
    """The memory that a new process could take on a device. Only a CUDA GPU has its own."""
    if device.type != "cuda":
        return psutil.virtual_memory().available
    with _explained(device):
        free, _total = torch.cuda.mem_get_info(device)
    return free


@contextmanager
def _explained(gpu: torch.device) -> Iterator[None]:
    """Turn the failure of a first call to a GPU into a message that names the cure."""
    try:
        yield
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0]
        if "out of memory" in cause or "busy or unavailable" in cause:
            raise VaelError(
                f"The GPU {gpu} is busy: other processes hold it, or all of its memory ({cause}). "
                "nvidia-smi lists them. Wait for them, or choose another GPU with --device cuda:N."
            ) from None
        raise VaelError(
            f"torch {torch.__version__} cannot use the GPU {gpu} ({cause}). Update the NVIDIA "
            "driver, or install a build of torch for this driver and card: see docs/gpu.md."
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
