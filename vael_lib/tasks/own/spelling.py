"""What a label or a symbol means, however it was typed."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal

from vael_lib.errors import VaelError
from vael_lib.tasks.own.messages import some


class Spellings:
    """Finds what a cell means: by its exact text, else by any reading of it."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self.exact: dict[str, set[str]] = defaultdict(set)
        self.loose: dict[str, set[str]] = defaultdict(set)
        for spelling, meaning in pairs:
            self.exact[spelling].add(meaning)
            for reading in readings(spelling):
                self.loose[reading].add(meaning)

    def find(self, cell: str) -> str | None:
        found = self.exact.get(cell) or {m for r in readings(cell) for m in self.loose.get(r, ())}
        if len(found) > 1:
            raise VaelError(f"{cell!r} could mean {some(sorted(found))}. Write one of these.")
        return next(iter(found), None)


def readings(text: str) -> set[str]:
    """What a label or a symbol may mean, without case, padding, quotes or number formats.

    Two texts can mean the same if they share a reading. `7.0` and `7,00` read as `7`, and
    `1,000` reads as both `1` and `1000`.
    """
    text = unicodedata.normalize("NFKC", text).casefold().replace("\u2212", "-")
    text = re.sub(r"['\"\u2018\u2019\u201c\u201d]", "", text).strip().removesuffix(".")
    text = re.sub(r" ?([^\w ]) ?", r"\1", " ".join(text.split()))
    found = set()
    if re.fullmatch(r"[+-]?[1-9]\d{0,2}([., ])\d{3}(\1\d{3})*", text):
        found.add(_plain_numbers(re.sub(r"[., ]", "", text)))
    if re.fullmatch(r"[+-]?\d+,\d+(e[+-]?\d+)?", text):
        text = text.replace(",", ".")
    return {*found, _plain_numbers(text)}


def _plain_numbers(text: str) -> str:
    """Write each number that stands alone, or as an argument, in its shortest decimal form."""

    def plain(match: re.Match[str]) -> str:
        whole, _, fraction = format(Decimal(match[0]) or Decimal(0), "f").partition(".")
        return f"{whole}.{fraction}".rstrip("0").rstrip(".")

    number = r"[+-]?\d+(\.\d+)?(e[+-]?\d\d?)?"
    return re.sub(rf"(?<![^(\[,]){number}(?![^)\],])", plain, text)
