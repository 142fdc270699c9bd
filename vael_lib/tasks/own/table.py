"""labels.csv as people and spreadsheets save it."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from bs4 import UnicodeDammit

from vael_lib.errors import VaelError
from vael_lib.tasks.own.messages import Problems

MAX_ROWS = 200_000
MAX_BYTES = 100_000_000
HEADER_WITHIN = 100  # lines
DELIMITERS = ",;\t|"
CODE_PAGES = (
    *("cp1252", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257"),
    *("cp932", "cp936", "cp949", "cp950", "cp850", "mac_roman"),
)
INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\x1a\0"))


@dataclass
class Table:
    """Lines count from 1. Columns go by their `column_name`."""

    columns: dict[str, str]  # all but image and label, as they were typed
    rows: dict[int, dict[str, str]] = field(default_factory=dict)  # each line's cells
    problems: Problems = field(default_factory=list)  # lines that gave no row, and why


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

    names = [column_name(cell) for cell in header]
    used = [name for name in names if re.fullmatch(r"image|label|split|(symbol|truth).+", name)]
    if twice := [name for name in used if used.count(name) > 1]:
        raise VaelError(f"{path}, line {start}: two columns are named {twice[0]}. Remove one.")
    columns = zip(names, header, strict=True)
    table = Table({name: cell for name, cell in columns if name not in ("", "image", "label")})

    for line, cells in _records(lines, start, delimiter, table.problems):
        cells = _rejoin_term(cells, names.index("label"), delimiter)
        named = dict(zip(names, cells, strict=False))
        image, label = named.get("image", ""), named.get("label", "")
        if not any(cells) or (column_name(image), column_name(label)) == ("image", "label"):
            continue  # files that were joined repeat their header
        if any(cells[len(header) :]):
            why = f"more cells than the header. Put a cell that holds {delimiter!r} in quotes."
            table.problems.append((line, why))
        elif not image or not label:
            why = f"no {'label' if image else 'image'}. Fill it in, or remove the row."
            table.problems.append((line, why))
        else:
            table.rows[line] = {name: cell for name, cell in named.items() if name and cell}
        if len(table.rows) > MAX_ROWS:
            raise VaelError(f"{path} has more than {MAX_ROWS:,} rows. Use fewer.")
    if not table.rows and not table.problems:
        raise VaelError(f"{path} has no rows below its header. Add one for each image.")
    return table


def _decode(content: bytes, expected: Iterable[str]) -> str:
    """Text that is not Unicode is in Windows-1252, unless another page spells the user's names."""
    page = CODE_PAGES[0]
    if words := _words(" ".join(expected)):
        page = max(CODE_PAGES, key=lambda p: len(words & _words(content.decode(p, "replace"))))
    return UnicodeDammit(content, user_encodings=["utf-8", page]).unicode_markup or ""


def _words(text: str) -> set[str]:
    words = re.findall(r"\w+", unicodedata.normalize("NFC", text).casefold())
    return {word for word in words if not word.isascii()}


def column_name(cell: str) -> str:
    """One name for `Symbol 1`, `symbol_1` and `symbol_01`."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(r"[\s_#'-]", "", cell).casefold())


def _find_header(lines: list[str], path: Path) -> tuple[int, str, list[str]]:
    """The header's line number, its delimiter and its cells."""
    for number, line in enumerate(lines[:HEADER_WITHIN], 1):
        for delimiter in DELIMITERS:
            start = [line[: csv.field_size_limit()].strip("\n")]
            cells = next(csv.reader(start, delimiter=delimiter, skipinitialspace=True))
            if {"image", "label"} <= set(map(column_name, cells)):
                return number, delimiter, [cell.strip() for cell in cells]
    first = next((f"starts with {s.strip()[:60]!r}" for s in lines if s.strip()), "is empty")
    raise VaelError(
        f"{path} has no header with the columns image and label: it {first}. "
        "Make its first line `image,label`."
    )


def _records(
    lines: list[str], start: int, delimiter: str, problems: Problems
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
