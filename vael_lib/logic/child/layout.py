"""How a program lies on the picture: `layout([[a, b], [c, d]]).` or `layout(9, 9).`"""

from collections import Counter

from problog.logic import Term

from vael_lib.errors import VaelError
from vael_lib.logic.child.program import Program
from vael_lib.logic.child.terms import items

MAX_SLOTS = 10_000


def layout(program: Program) -> list[list[str]] | None:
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
        return [[str(row * width + column) for column in range(width)] for row in range(height)]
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
