"""Choosing a device, and saying what hardware and software made a result."""

import ctypes
import os
import platform
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from vael_lib.errors import VaelError, did_you_mean
from vael_lib.files import CHECKOUT

PACKAGES = ("vael-kit", "torch", "torchvision", "problog", "pysdd", "numpy", "scikit-learn")


def pick_device(name: str = "auto") -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    present["cpu"] = True
    if name == "auto":
        name = next(kind for kind, here in present.items() if here)
    if name not in present:
        raise VaelError(f"Unknown device {name!r}.{did_you_mean(name, ['auto', *present])}")
    if not present[name]:
        raise VaelError(f"This machine has no {name} device that torch can use. Use auto or cpu.")
    return torch.device(name)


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
