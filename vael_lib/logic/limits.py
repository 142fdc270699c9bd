"""How much work a program may ask for."""

import math
from dataclasses import dataclass, fields

from vael_lib.errors import VaelError


@dataclass(frozen=True)
class Limits:
    """Past any of these, a program is refused with a message that names the limit."""

    source_bytes: int = 1_000_000  # the program's text, as UTF-8
    seconds: float = 30.0  # wall time to ground and compile
    memory_mb: int = 2_000  # of the process that grounds and compiles; enforced on Linux
    edges: int = 20_000_000  # the size of a decision diagram
    worlds: int = 10_000  # how many worlds `Circuit.worlds` may list

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if not isinstance(value, int | float) or not 0 < value < math.inf:
                raise VaelError(f"Limits.{field.name} must be a positive number, not {value!r}.")

    def exceeded(self, name: str, what: str) -> VaelError:
        """The error for going past the limit called `name`."""
        return VaelError(
            f"{what}: the limit is {name}={getattr(self, name)}. "
            f"To raise it, pass limits=Limits({name}=...)."
        )
