"""Small questions about ProbLog's terms."""

from collections.abc import Iterator

from problog.logic import AnnotatedDisjunction, Clause, Or, Term, Var


def heads_and_body(statement: Term) -> tuple[list[Term], Term | None]:
    """A statement's heads and body."""
    if isinstance(statement, AnnotatedDisjunction):
        return list(statement.heads), statement.body
    if isinstance(statement, Clause):
        return [statement.head], statement.body
    return statement.to_list() if isinstance(statement, Or) else [statement], None


def subterms(*terms: Term | None) -> Iterator[Term]:
    """The terms and all that is inside them, from left to right, without their labels."""
    pending = list(terms[::-1])
    while pending:
        if isinstance(term := pending.pop(), Term):
            yield term
            pending += term.args[::-1]


def variables(*terms: Term | None) -> list[str]:
    return list(dict.fromkeys(term.name for term in subterms(*terms) if isinstance(term, Var)))


def substitute(term: Term, values: dict[str, Term]) -> Term:
    return term.apply({name: Var(name) for name in variables(term)} | values)


def items(term: Term) -> list[Term] | None:
    """The items of a Prolog list, or None if the term is something else."""
    found = []
    while term.functor == "." and term.arity == 2:
        found.append(term.args[0])
        term = term.args[1]
    return found if term.functor == "[]" else None


def standard_order(term: Term) -> tuple:
    """A sort key for Prolog's order of terms: numbers, atoms, then compound terms."""
    if isinstance(term.functor, int | float):
        return 0, term.functor, isinstance(term.functor, int)
    return 1, term.arity, term.functor.strip("'"), [standard_order(arg) for arg in term.args]
