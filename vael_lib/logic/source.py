"""Find a program's text: in a file, among the shipped programs, or as given."""

import os
import re
from pathlib import Path

from vael_lib.errors import VaelError, did_you_mean
from vael_lib.logic.limits import DEFAULT_LIMITS, Limits
from vael_lib.logic.text import decode

SHIPPED = Path(__file__).parents[1] / "programs"
_PROBLOG = re.compile(r"\n|::|:-|\.\s*$|\)\s*$|\)\.\s|^\s*$")  # hardly in the name of a file


def source_of(program: str | Path, limits: Limits = DEFAULT_LIMITS) -> str:
    """The text of a path, of a shipped program such as "sudoku", or of ProbLog text itself."""
    if not isinstance(program, str | os.PathLike):
        raise VaelError(f"A program is a path, a name or text, not {type(program).__name__}.")
    return program if is_text(program) else read(program, limits)  # type: ignore[return-value]


def is_text(program: object) -> bool:
    return isinstance(program, str) and bool(_PROBLOG.search(program)) and not _exists(program)


def read(path: str | Path, limits: Limits) -> str:
    """The text of a file, or where there is none, of the shipped program of that name."""
    shipped = {file.stem: file for file in sorted(SHIPPED.glob("*.pl"))}
    name = Path(path).as_posix().removeprefix("vael_lib/programs/").removesuffix(".pl")
    if name in shipped and not _exists(path):
        return shipped[name].read_text(encoding="utf-8")
    try:
        with Path(path).expanduser().open("rb") as file:
            data = b""  # in pieces, since `read` first sets aside all that it is asked for
            while len(data) <= limits.source_bytes and (piece := file.read(2**20)):
                data += piece
    except (OSError, ValueError, RuntimeError) as error:
        reason = getattr(error, "strerror", None) or error
        message = f"{path}: Cannot read the program: {reason}."
        if name.isidentifier():
            message += f" No shipped program has that name.{did_you_mean(name, shipped)}"
        raise VaelError(message) from None
    if len(data) > limits.source_bytes:
        raise limits.exceeded("source_bytes", f"{path}: The program is too long")
    if "\0" in (text := decode(data)):
        raise VaelError(f"{path}: The program is not a text file. Save it as UTF-8.")
    return text


def _exists(path: str | Path) -> bool:
    return os.path.isfile(os.path.expanduser(path))  # noqa: PTH111, PTH113 - these never raise
