"""Where the kit reads and writes, and how it writes without leaving half a file."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import safetensors.torch
from filelock import FileLock
from safetensors import SafetensorError
from torch import Tensor

from vael_lib.errors import VaelError

PACKAGE = Path(__file__).resolve().parent
CHECKOUT = PACKAGE.parent if (PACKAGE.parent / "notebooks" / "00_overview.ipynb").exists() else None


def shipped(name: str) -> Path:
    """`notebooks` or `results`: beside the package in a checkout, inside it when installed."""
    return (CHECKOUT or PACKAGE) / name


def data_dir() -> Path:
    """The cache of built data sets and judges."""
    return Path(os.environ.get("VAEL_DATA_DIR") or (CHECKOUT or Path()) / "data").resolve()


def out_dir(out: str | Path | None = None) -> Path:
    """The folder that holds `runs/`, `results/`, `figures/` and `notebooks/`."""
    return Path(out or os.environ.get("VAEL_OUT") or (CHECKOUT or Path()) / "out").resolve()


def write_atomically(path: Path, content: bytes | str) -> None:
    """Replace `path` in one step, so that a kill or a full disk leaves the old file whole."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content.encode() if isinstance(content, str) else content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise VaelError(
            f"Cannot write {path}: {error.strerror}. Mend that and run the same command again."
        ) from error


def write_json(path: Path, value: Any) -> None:
    """Write a JSON object with a line for each top-level key."""
    lines = [f"  {json.dumps(key)}: {json.dumps(item)}" for key, item in value.items()]
    write_atomically(path, "{\n" + ",\n".join(lines) + "\n}\n")


def tensor_bytes(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """Tensors of any device and memory format as one safetensors file."""
    plain = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(plain, metadata)


def cached(name: str, build: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
    """Build tensors once, however many processes ask. A damaged copy is built again."""
    path = data_dir() / f"{name}.safetensors"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        try:
            tensors = safetensors.torch.load(path.read_bytes())
            with safetensors.safe_open(path, "pt") as file:
                if (file.metadata() or {}).get("checksum") == _checksum_by_name(tensors):
                    return tensors
        except (FileNotFoundError, SafetensorError):
            pass
        tensors = build()
        write_atomically(path, tensor_bytes(tensors, {"checksum": _checksum_by_name(tensors)}))
        return tensors


def checksum(parts: Iterable[Tensor | str]) -> str:
    """SHA-256 over the shapes and contents of tensors and texts."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, str):
            digest.update(json.dumps(part).encode())
        else:
            digest.update(str(tuple(part.shape)).encode())
            digest.update(part.cpu().contiguous().reshape(-1).numpy().data)
    return digest.hexdigest()


def _checksum_by_name(tensors: dict[str, Tensor]) -> str:
    return checksum(tensors[name] for name in sorted(tensors))
