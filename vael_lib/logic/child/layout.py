"""How a program lies on the picture: `layout([[a, b], [c, d]]).` or `layout(9, 9).`"""

import re
from collections import Counter

from problog.logic import Term

from vael_lib.errors import VaelError
from vael_lib.logic.child.program import Program
from vael_lib.logic.child.terms import items

MAX_SLOTS = 10_000


def declared(program: Program) -> list[list[str]] | None:
    """The rows of slots. Facts that are no layout are left alone if the program calls them."""
    facts = [fact for fact in program.statements if _looks_like_layout(fact)]
    if not facts:
        return None
    try:
        if len(set(facts)) > 1:
            raise VaelError("The program has a layout already. Keep one of them.")
        return _rows(facts[-1])
    except VaelError as error:
        if facts[-1].signature in program.called:
            return None
        raise VaelError(f"Line {program.line(facts[-1])}: {error}") from None


def slip(program: Program) -> str | None:
    """What is wrong with a `layout` that is neither a layout nor a predicate that is called."""
    for (head, *_), body in program.written:
        if head.functor != "layout" or head.signature in program.called:
            continue
        if body is not None or not _looks_like_layout(head):
            return (
                f"Line {program.line(head)} is no layout, and nothing calls it. A layout is a fact "
                "without variables that lists rows of slots, as layout([[0, 1], [2, 3]]) and "
                "layout([[0, 1]]) do, or that counts rows and columns, as layout(2, 2) does."
            )
    return None


def by_row_and_column(
    rows: list[list[str]], inputs: list[str], notes: list[str]
) -> list[list[str]]:
    """Name the slots of `layout(R, C)` "row,column", if that is how all the groups read them.

    They count from 0, or from 1 if the groups need that. Adds doubts to `notes`.
    """
    height, width = len(rows), len(rows[0])
    in_pairs = inputs and all(re.fullmatch(r"\d+,\d+", name) for name in inputs)
    if not in_pairs or rows != _numbered(height, width):
        return rows
    cells = [tuple(map(int, name.split(","))) for name in inputs]
    has_zero = any(0 in cell for cell in cells)
    past_the_end = any(row == height or column == width for row, column in cells)
    if not has_zero and not past_the_end:
        notes.append(
            "Rows and columns are counted from 0, though no rule reads row 0 or column 0. "
            "To count from 1, list the slots: layout([[(1,1), (1,2)], [(2,1), (2,2)]])."
        )
    first = 1 if past_the_end and not has_zero else 0
    return [[f"{first + r},{first + c}" for c in range(width)] for r in range(height)]


def _numbered(height: int, width: int) -> list[list[str]]:
    return [[str(row * width + column) for column in range(width)] for row in range(height)]


def _looks_like_layout(fact: Term) -> bool:
    if fact.functor != "layout" or fact.probability is not None or not fact.is_ground():
        return False
    if fact.arity == 2:
        return all(isinstance(argument.functor, int) for argument in fact.args)
    rows = items(fact.args[0]) if fact.arity == 1 else None
    return bool(rows) and all(items(row) is not None for row in rows or ())


def _rows(fact: Term) -> list[list[str]]:
    if fact.arity == 2:
        height, width = map(int, fact.args)
        _check_size(height, width)
        return _numbered(height, width)
    rows = [[str(slot) for slot in items(row) or ()] for row in items(fact.args[0]) or ()]
    if len(widths := sorted({len(row) for row in rows})) > 1:
        raise VaelError(
            f"The layout has rows of {widths[0]} and of {widths[-1]} slots. Make them equally long."
        )
    _check_size(len(rows), widths[0])
    ((slot, count),) = Counter(slot for row in rows for slot in row).most_common(1)
    if count > 1:
        raise VaelError(f"The layout repeats the slot {slot}. Give each slot one place.")
    return rows


def _check_size(height: int, width: int) -> None:
    if min(height, width) < 1 or height * width > MAX_SLOTS:
        raise VaelError(f"A layout has from 1 to {MAX_SLOTS:,} slots, not {height} x {width}.")
