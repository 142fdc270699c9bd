"""Likely typing slips. ProbLog fails where a slip has its effect, which is often another line."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise

from problog.logic import Var
from problog.program import PrologString

from vael_lib.logic.child.program import Program
from vael_lib.logic.child.terms import subterms

_STATEMENT = re.compile(r"\S.*?(?:\.(?=\s|\Z)|\Z)", re.DOTALL)


def unparsed(code: str) -> tuple[int, list[str]]:
    """The line of the first statement that does not parse, and where it seems to lack its stop."""
    for statement in _STATEMENT.finditer(code):
        if not _parses(statement[0]):
            first, lines = code.count("\n", 0, statement.start()) + 1, statement[0].split("\n")
            for count, following in enumerate([*lines[1:50], ""], 1):
                whole = "\n".join(lines[:count]).rstrip(" \t,;") + "."
                if not re.match(r"\s+\S", following) and _parses(whole):
                    return first, [
                        f"Line {first + count - 1} should probably end with a full stop."
                    ]
            return first, []
    return 0, []


def comma_for_stop(code: str) -> Iterator[str]:
    for end in re.finditer(r",[ \t]*\n(\s*\n)?\S", code):
        line = code.count("\n", 0, end.start()) + 1
        yield f"Line {line} ends with a comma. Should that be a full stop?"


def lone_variables(program: Program) -> Iterator[str]:
    for heads, body in program.written:
        terms = subterms(*heads, *(head.probability for head in heads), body) if body else ()
        found = [term for term in terms if isinstance(term, Var) and term.name[0] != "_"]
        counts = Counter(variable.name for variable in found)
        if lone := [variable for variable in found if counts[variable.name] == 1]:
            names = " and ".join(variable.name for variable in lone)
            yield f"Line {program.line(*lone)} has {names} only once: a slip, or else write _."


def unknown_values(program: Program) -> Iterator[str]:
    """Goals that ask a network for a value that it does not have."""
    count = Counter(head.signature for heads, _ in program.written for head in heads)
    groups = {d.heads[0].signature: d.heads for d in program.declarations if d.network}
    for goal in subterms(*(body for _, body in program.written)):
        for place, given in enumerate(goal.args if count[goal.signature] == 1 else ()):
            values = [str(head.args[place]) for head in groups.get(goal.signature, ())]
            if len(set(values)) > 1 and given.is_ground() and str(given) not in values:
                yield (
                    f"Line {program.line(goal)} has {goal}, which can never hold: "
                    f"{given} is not among the network's values."
                )


def misspelt_heads(program: Program, wanted: Iterable[str]) -> Iterator[str]:
    """Predicates that nothing calls, though they are one slip from one that is wanted."""
    for signature in sorted(program.defined.keys() - program.called - {"query/1"}):
        for near in nearest(signature, wanted):
            line = program.line(program.defined[signature])
            yield f"Line {line} defines {signature}, which nothing calls. Is {near} meant?"


def nearest(signature: str, known: Iterable[str]) -> Iterator[str]:
    """The predicates whose names lack, add or change one letter, or swap some."""
    for other in sorted(known):
        lacks, adds = Counter(signature) - Counter(other), Counter(other) - Counter(signature)
        close = max(lacks.total(), adds.total()) < 2 and not any(map(str.isdigit, lacks + adds))
        if close and other != signature and len(other) > len("a/1"):
            yield other


def stop_for_semicolon(program: Program) -> Iterator[str]:
    facts = [d.heads[0] for d in program.declarations if d.sigmoid and not d.network]
    for left, right in pairwise(facts):
        if left.signature == right.signature and left.args[:-1] == right.args[:-1] != ():
            yield (
                f"Line {program.line(left)} makes {left} and {right} separate facts, so both or "
                'neither may hold. To choose one of them, join them with ";" in place of ".".'
            )


def _parses(code: str) -> bool:
    try:
        return bool(list(PrologString(code)))
    except Exception:  # noqa: BLE001 - ProbLog's parser raises all kinds
        return False
