"""Load a program from whatever names it."""

from collections.abc import Sequence
from pathlib import Path

from vael_lib.logic.circuit import Circuit
from vael_lib.logic.limits import DEFAULT_LIMITS, Limits
from vael_lib.logic.source import source_of

__all__ = ["load_program", "source_of"]


def load_program(
    program: Circuit | Path | str,
    limits: Limits = DEFAULT_LIMITS,
    drawing: bool = False,
    evidence: Sequence[str] = (),
) -> Circuit:
    if isinstance(program, Circuit):
        return program
    return Circuit.from_text(source_of(program), limits)
