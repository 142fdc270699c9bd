"""labels.csv as people and spreadsheets save it."""

import codecs
import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

from vael_lib.errors import VaelError

MAX_ROWS = 200_000
MAX_BYTES = 100_000_000
HEADER_WITHIN = 100  # lines
DELIMITERS = ",;\t|"
CODE_PAGES = (
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"),
    *("cp932", "cp936", "cp949", "cp950", "cp850", "mac_roman"),
)
INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\x1a"))


@dataclass(frozen=True)
class Row:
    line: int  # in the file, from 1
    image: str
    label: str
    symbols: dict[int, str]  # by slot, without the empty cells


@dataclass
class Table:
    symbol_slots: list[int]  # the numbers of the symbol_N columns
    other_columns: list[str]
    rows: list[Row] = field(default_factory=list)
    problems: list[tuple[int, str]] = field(default_factory=list)  # lines that gave no row, and why


def read_table(path: Path, expected: Iterable[str] = ()) -> Table:
    """Read every line below the header into a row or a problem. Only empty ones are skipped.

    `expected` holds texts that the cells may contain, such as file names. They tell which code
    page a file that is not Unicode was saved in.
    """
    try:
        if path.stat().st_size > MAX_BYTES:
            raise VaelError(f"{path} is larger than {MAX_BYTES // 10**6} MB. Use fewer rows.")
        content = path.read_bytes()
    except OSError as error:
        raise VaelError(f"Cannot read {path}: {error.strerror}.") from error
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise VaelError(f"{path} is a workbook with a CSV's name. Save it as CSV.")
    lines = io.StringIO(_decode(content, expected).translate(INVISIBLE), newline=None).readlines()
    start, delimiter, header = _find_header(lines, path)

    names = [_column_name(cell) for cell in header]
    used = [name for name in names if re.fullmatch(r"image|label|symbol\d{1,9}", name)]
    if twice := [name for name in used if used.count(name) > 1]:
        raise VaelError(f"{path}, line {start}: two columns are named {twice[0]}. Remove one.")
    slots = {int(name.removeprefix("symbol")): name for name in used if name.startswith("symbol")}
    others = [cell for cell, name in zip(header, names, strict=True) if name and name not in used]
    table = Table(sorted(slots), others)

    for line, cells in _records(lines, start, delimiter, table.problems):
        cells = _rejoin_term(cells, names.index("label"), delimiter)
        named = dict(zip(names, cells, strict=False))
        image, label = named.get("image", ""), named.get("label", "")
        if not any(cells) or (_column_name(image), _column_name(label)) == ("image", "label"):
            continue  # files that were joined repeat their header
        if any(cells[len(header) :]):
            why = f"more cells than the header. Put a cell that holds {delimiter!r} in quotes."
            table.problems.append((line, why))
        elif not image or not label:
            why = f"no {'label' if image else 'image'}. Fill it in, or remove the row."
            table.problems.append((line, why))
        else:
            symbols = {slot: named[name] for slot, name in slots.items() if named.get(name)}
            table.rows.append(Row(line, image, label, symbols))
        if len(table.rows) > MAX_ROWS:
            raise VaelError(f"{path} has more than {MAX_ROWS:,} rows. Use fewer.")
    if not table.rows and not table.problems:
        raise VaelError(f"{path} has no rows below its header. Add one for each image.")
    return table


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


def _decode(content: bytes, expected: Iterable[str]) -> str:
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return content.decode("utf-32", "replace")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "replace")
    if b"\0" in content[:2]:
        return content.decode("utf-16-le" if content[0] else "utf-16-be", "replace")
    try:
        return content.decode("utf-8")
    except UnicodeDecodeError:
        words = _words(" ".join(expected))
        texts = (content.removeprefix(codecs.BOM_UTF8).decode(p, "replace") for p in CODE_PAGES)
        return max(texts, key=lambda text: len(words & _words(text)))  # cp1252 wins a tie


def _words(text: str) -> set[str]:
    words = re.findall(r"\w+", unicodedata.normalize("NFC", text).casefold())
    return {word for word in words if not word.isascii()}


def _column_name(cell: str) -> str:
    return re.sub(r"[\s_#'-]", "", cell).casefold()


def _find_header(lines: list[str], path: Path) -> tuple[int, str, list[str]]:
    """The header's line number, its delimiter and its cells."""
    for number, line in enumerate(lines[:HEADER_WITHIN], 1):
        for delimiter in DELIMITERS:
            start = [line[: csv.field_size_limit()].strip("\n")]
            cells = next(csv.reader(start, delimiter=delimiter, skipinitialspace=True))
            if {"image", "label"} <= set(map(_column_name, cells)):
                return number, delimiter, [cell.strip() for cell in cells]
    first = next((f"starts with {s.strip()[:60]!r}" for s in lines if s.strip()), "is empty")
    raise VaelError(
        f"{path} has no header with the columns image and label: it {first}. "
        "Make its first line `image,label`."
    )


def _records(
    lines: list[str], start: int, delimiter: str, problems: list[tuple[int, str]]
) -> Iterator[tuple[int, list[str]]]:
    """The line on which each record after line `start` begins, and its cells."""
    padding = re.compile(rf'" +(?={re.escape(delimiter)}|$)')  # which the strict reader refuses
    source = (padding.sub('"', line) for line in lines[start:])
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
    while (line := start + reader.line_num + 1) <= len(lines):
        try:
            yield line, next(reader)
        except csv.Error as error:
            problems.append((line, f"not valid CSV ({error}). Check its quotation marks."))


def _rejoin_term(cells: list[str], label: int, delimiter: str) -> list[str]:
    """Trim the cells, and mend a label such as pair(1,2) that was typed without quotes."""
    depth = 0
    for end, cell in enumerate(cells[label:], label + 1):
        depth += cell.count("(") + cell.count("[") - cell.count(")") - cell.count("]")
        if depth <= 0:
            cells = [*cells[:label], delimiter.join(cells[label:end]), *cells[end:]]
            break
    return [cell.strip() for cell in cells]
