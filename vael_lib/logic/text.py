"""Program and evidence text, as people type and save it."""

import functools
import re
import sys
from collections.abc import Sequence
from typing import Any

from vael_lib.errors import VaelError

Literal = tuple[str, bool]  # a goal, and whether it holds
Conjunction = tuple[Literal, ...]
Rows = str | Sequence[str | Sequence[str] | None] | None  # evidence for all rows, or for each

_QUOTED = r"""'(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*\""""
_VERBATIM = re.compile(rf"({_QUOTED}|%[^\n]*|/\*.*?(?:\*/|\Z))", re.DOTALL)
_TOKEN = re.compile(rf"{_QUOTED}|->|:-|[()\[\],;|]")
_PADDING = re.compile(rf"({_QUOTED})|(?<=[(\[,])\s+|(?<!\s)\s+(?=[)\],])")
_LOOKALIKES = {0x2212: "-", 0xFEFF: None, 0x200B: None} | dict.fromkeys(
    [0x0B, 0x0C, 0xA0, *range(0x2000, 0x200B), 0x202F, 0x3000], " "
)


def decode(data: bytes) -> str:
    """The text of a file in UTF-8, UTF-16 or Windows-1252."""
    from bs4 import UnicodeDammit

    if not data:
        return ""
    return UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""


def clean(text: str) -> str:
    """Blank the comments and read look-alike characters as meant. Lines keep their numbers."""
    parts = _VERBATIM.split(re.sub(r"\r\n?", "\n", text).rstrip("\x1a"))
    line = 1
    for index, part in enumerate(parts):
        if index % 2 == 0:
            parts[index] = code = part.translate(_LOOKALIKES)
            if quote := re.search("[\u2018\u2019\u201c\u201d]", code):
                line += code.count("\n", 0, quote.start())
                raise VaelError(f"Curly quote {quote[0]} at line {line}. Use a straight quote.")
        elif part.startswith("/*") and not part[2:].endswith("*/"):
            raise VaelError(f"The comment that starts at line {line} has no closing */.")
        elif part.startswith(("%", "/*")):
            parts[index] = " " + "\n" * part.count("\n")
        line += part.count("\n")
    return "".join(parts)


def unquoted(code: str) -> str:
    """Clean code with what stands in quotes left out. Lines keep their numbers."""
    return re.sub(_QUOTED, "''", code)


def rows(evidence: Rows) -> tuple[list[Conjunction], list[int]]:
    """The distinct conjunctions in evidence for a batch, and which of them each row has."""
    entries: Any = evidence.tolist() if hasattr(evidence, "tolist") else evidence  # type: ignore[union-attr]
    parse = functools.cache(conjunction)
    numbers: dict[Conjunction, int] = {}
    found = [
        numbers.setdefault(parse(row) if isinstance(row, str) else conjunction(row), len(numbers))
        for row in (entries if isinstance(entries, list | tuple) else [entries])
    ]
    return list(numbers), found


def conjunction(evidence: str | Sequence[str] | None) -> Conjunction:
    """The literals of one row's evidence: a term, a conjunction or a list of them."""
    if evidence is None:
        return ()
    if isinstance(evidence, list | tuple):
        return tuple(literal for term in evidence for literal in conjunction(term))
    if not isinstance(evidence, str):
        raise VaelError(f"Evidence must be text such as 'sum(7)', not {evidence!r}.")
    return _literals(clean(evidence).strip().removesuffix("."))


def _literals(text: str) -> Conjunction:
    """Split at the outermost commas. Anything harder stays one goal, for ProbLog to read."""
    depth, start, goals = 0, 0, []
    for token in _TOKEN.finditer(text):
        if token[0] in "([":
            depth += 1
        elif token[0] in ")]":
            depth -= 1
        elif depth == 0 and token[0] == ",":
            goals.append(text[start : token.start()])
            start = token.end()
        elif depth == 0 and token[0] in (";", "|", "->", ":-"):
            return ((text, True),)
    literals = []
    for goal in [*goals, text[start:]]:
        goal, holds = goal.strip(), True
        while goal.startswith("\\+"):
            goal, holds = goal[2:].lstrip(), not holds
        if not goal:
            raise VaelError(f"The evidence {text!r} has an empty term.")
        literals.append((goal, holds))
    return tuple(literals)


def spelling(goal: str) -> str:
    """One spelling for `f(a, b)` and `f(a,b)`, to look goals up by."""
    return _PADDING.sub(lambda match: match[1] or "", goal) if " " in goal else goal


@functools.lru_cache(1000)
def say_once(note: str) -> None:
    """Tell the user, once."""
    print(note, file=sys.stderr)


def show(literals: Conjunction) -> str:
    return ", ".join(goal if holds else f"\\+{goal}" for goal, holds in literals)
