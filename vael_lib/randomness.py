"""Seeding that leaves the caller's random state as it was."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


def rng_state() -> dict[str, Tensor]:
    """The state of the generators in use, by device type."""
    state = {"cpu": torch.get_rng_state()}
    if torch.cuda.is_initialized():
        state["cuda"] = torch.cuda.get_rng_state()
    if torch.backends.mps.is_available():
        state["mps"] = torch.mps.get_rng_state()
    return state


def set_rng_state(state: dict[str, Tensor]) -> None:
    for kind in rng_state().keys() & state.keys():
        (torch if kind == "cpu" else getattr(torch, kind)).set_rng_state(state[kind])


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    before = rng_state()
    torch.manual_seed(seed)
    try:
        yield
    finally:
        set_rng_state(before)
