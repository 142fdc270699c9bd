"""The one error that the library raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class VaelError(ValueError):
    """A mistake in a program, a file or a setting. The message names the cause."""

    def _render_traceback_(self) -> list[str]:
        """A notebook shows this in place of a traceback."""
        return f"{type(self).__name__}: {self}".splitlines()


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or all of them."""
    known = list(known)
    near = get_close_matches(name, known, n=1)
    return f" Did you mean {near[0]!r}?" if near else f" Choose from: {', '.join(known)}."
