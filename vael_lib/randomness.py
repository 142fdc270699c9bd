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
    """Seed the generators in use for the length of a block. A GPU must be in use before it.

    `torch.manual_seed` would also replace the seed that waits for CUDA to start, and that one
    cannot be read, so it could not be put back.
    """
    before = rng_state()
    every_gpu = torch.cuda.get_rng_state_all() if "cuda" in before else []
    torch.default_generator.manual_seed(int(seed))
    if "cuda" in before:
        torch.cuda.manual_seed_all(seed)
    if "mps" in before:
        torch.mps.manual_seed(seed)
    try:
        yield
    finally:
        set_rng_state(before)
        torch.cuda.set_rng_state_all(every_gpu)
