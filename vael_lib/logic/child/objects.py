"""`objects(25).` says that a picture holds up to 25 loose objects, in the slots 0 to 24.

A program may also have a predicate objects/1 of its own. So a fact that the rules call, and that
cannot be this declaration, is left alone.
"""

from problog.logic import Constant, Term

from vael_lib.errors import VaelError, did_you_mean
from vael_lib.logic.child.grounding import Grounder, GroupKey
from vael_lib.logic.child.program import Program
from vael_lib.logic.child.terms import heads_and_body

MAX_OBJECTS = 200
CHANGES = ("turns", "mirrors", "colours")


def declared(
    grounder: Grounder, reached: list[GroupKey], has_layout: bool, notes: list[str]
) -> int | None:
    """How many loose objects the program allows, or None if it has none. Adds doubts to `notes`."""
    program = grounder.program
    clauses = {s for s in program.statements if heads_and_body(s)[0][0].signature == "objects/1"}
    numbered = [clause for clause in clauses if _is_numbered_fact(clause)]
    if not numbered:
        return None
    fact, called = max(numbered, key=program.line), "objects/1" in program.called
    if called and (has_layout or len(clauses) > 1):
        return None
    try:
        if len(clauses) > 1:
            raise VaelError("The program says objects(...) more than once. Keep one of them.")
        if has_layout:
            raise VaelError(
                f"{fact} lets objects lie anywhere, and the layout gives them fixed places. "
                "Keep one of the two."
            )
        return _checked(fact, grounder, reached)
    except VaelError as error:
        if not called:
            raise VaelError(f"Line {program.line(fact)}: {error}") from None
        notes.append(
            f"Line {program.line(fact)} is taken as a plain fact, which declares no loose objects. "
            f"If it is meant to: {error}"
        )
        return None


def same_under(program: Program) -> list[str]:
    """The changes that keep an object's symbol, from facts such as `same_under(turns).`"""
    changes = set()
    for statement in program.statements:
        (head, *_), body = heads_and_body(statement)
        if head.functor != "same_under":
            continue
        change = ", ".join(map(str, head.args)).replace("colors", "colours")
        if body is not None or change not in CHANGES:
            raise VaelError(
                f"Line {program.line(head)}: same_under is a plain fact that names one change, as "
                f"in same_under(turns).{did_you_mean(change, CHANGES)}"
            )
        changes.add(change)
    return sorted(changes)


def every_group(program: Program, count: int) -> list[GroupKey]:
    """Each network's group for every slot, since objects are read even if no rule asks for them."""
    return [
        (number, (Constant(slot),))
        for number, declaration in enumerate(program.declarations)
        if len(declaration.inputs) == 1 and declaration.inputs[0].is_var()
        for slot in range(count)
    ]


def _is_numbered_fact(clause: Term) -> bool:
    if clause.signature != "objects/1" or clause.probability is not None:
        return False
    return isinstance(clause.args[0].functor, int | float)


def _checked(fact: Term, grounder: Grounder, reached: list[GroupKey]) -> int:
    count = fact.args[0].functor
    if not isinstance(count, int) or not 1 <= count <= MAX_OBJECTS:
        raise VaelError(f"objects(N) takes a whole number from 1 to {MAX_OBJECTS}, not {count}.")
    for declaration in grounder.program.declarations:
        values = [str(head.args[-1]) for head in declaration.heads if head.arity]
        if "none" not in values or declaration.sigmoid:
            raise VaelError(
                f"With {fact}, a slot that no object fills has the value none, which the group "
                f"of {declaration.heads[0]} lacks. Add it to the values, as in [none, 1, 2, 3]."
            )
    slots = {str(slot) for slot in range(count)}
    for key in reached:
        if grounder.inputs(key) not in slots:
            raise VaelError(
                f"{fact} has the slots 0 to {count - 1}, but the program reads "
                f"{grounder.heads(key)[0]}. Mend the rule that uses it, or allow more objects."
            )
    return count
