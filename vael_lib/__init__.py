"""VAEL: a variational autoencoder with a ProbLog program in its latent space.

The names in `__all__` are the stable interface. They load on first use, so that `vael --help`
and the process that compiles programs need not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vael_lib.errors import VaelError
    from vael_lib.logic.circuit import Circuit
    from vael_lib.logic.limits import Limits
    from vael_lib.runs import Run, load
    from vael_lib.single import train

__all__ = ["Circuit", "Limits", "Run", "VaelError", "load", "train"]

_HOMES = {
    "Circuit": "logic.circuit",
    "Limits": "logic.limits",
    "Run": "runs",
    "VaelError": "errors",
    "load": "runs",
    "train": "single",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vael_lib' has no attribute {name!r}")
    return getattr(import_module(f"vael_lib.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
