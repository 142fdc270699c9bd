"""Parse a program, check its probability labels and mark the heads that a network drives."""

import math
from dataclasses import dataclass, field

from problog.errors import ProbLogError
from problog.logic import AnnotatedDisjunction, Clause, Constant, Or, Term, Var, list2term
from problog.program import PrologString

from vael_lib.errors import VaelError
from vael_lib.logic.text import clean

MARK = "$neural"  # the label MARK(declaration, head, inputs) stands in for a network's output
SIBLINGS = "$among"  # the label SIBLINGS(own, all...) lets grounding check a computed disjunction
TOLERANCE = 1e-6  # how far above 1 the rounded probabilities of a disjunction may sum

Predicate = tuple[str, int]  # name and arity


@dataclass
class Declaration:
    """A statement whose probabilities come from a network: one group for each ground input."""

    heads: list[Term]
    inputs: list[Term]
    sigmoid: bool  # a lone fact, which may be false
    network: str | None = None  # for nn/2 and nn/4


@dataclass
class Program:
    source: PrologString
    statements: list[Term] = field(default_factory=list)
    declarations: list[Declaration] = field(default_factory=list)
    rules: dict[Predicate, set[Predicate]] = field(default_factory=dict)  # and what they may call
    called: set[Predicate] = field(default_factory=set)  # by rules, queries and evidence


def parse(text: str) -> Program:
    source = PrologString(clean(text))
    program = Program(source)
    for statement in statements(source):
        try:
            program.statements.append(_checked(statement, program))
        except VaelError as error:
            first = _split(statement)[0][0]
            where = source.lineno(first.location) if getattr(first, "location", None) else None
            raise VaelError(f"Line {where[1]}: {error}" if where else str(error)) from None
    if not program.statements:
        raise VaelError("The program is empty.")
    return program


def statements(source: PrologString) -> list[Term]:
    """Parse without ProbLog's rounding to 15 decimals, which would read 1e-20 as 0."""
    precision, Constant.FLOAT_PRECISION = Constant.FLOAT_PRECISION, None
    try:
        return list(source)
    finally:
        Constant.FLOAT_PRECISION = precision


def probability(label: Term) -> float:
    """The value of a numeric label."""
    if getattr(label, "functor", None) == SIBLINGS:
        own, *siblings = map(probability, label.args)
        check_total(siblings, "a disjunction with computed labels")
        return own
    try:
        value = float(label)
    except (ProbLogError, ArithmeticError, ValueError, TypeError, AttributeError):
        raise VaelError(
            f"The label {label} is not supported. Write a number, a plain name such as p0, "
            "or nn(Network, [Input], Output, [Values])."
        ) from None
    if not 0 <= value <= 1:
        raise VaelError(f"The label {label} is the number {value:g}, not a probability in [0, 1].")
    return value


def check_total(probabilities: list[float], heads: str) -> float:
    total = math.fsum(probabilities)
    if total > 1 + TOLERANCE:
        raise VaelError(f"The probabilities of {heads} sum to {total:.8g}, which is more than 1.")
    return total


def _split(statement: Term) -> tuple[list[Term], Term | None]:
    """A statement's heads and body."""
    if isinstance(statement, AnnotatedDisjunction):
        return list(statement.heads), statement.body
    if isinstance(statement, Clause):
        return [statement.head], statement.body
    if isinstance(statement, Or):
        return statement.to_list(), None
    return [statement], None


def _checked(statement: Term, program: Program) -> Term:
    heads, body = _split(statement)
    for head in heads:
        if type(head) is not Term:
            raise VaelError(f"{head} cannot be a fact or the head of a rule.")
    labels = [head.probability for head in heads]
    names = "; ".join(str(head.with_probability()) for head in heads)
    if body is not None and heads[0].functor != "_directive":
        for head in heads:
            program.rules.setdefault((head.functor, head.arity), set()).update(_mentions(body))
    for goal in filter(None, [body, *(arg for head in heads for arg in head.args)]):
        program.called |= _mentions(goal)
    if len(heads) == 1 and labels[0] is None:
        return statement
    if any(label is None for label in labels):
        raise VaelError(f"Every head of {names} needs a probability.")
    if any(head.signature in ("query/1", "evidence/1", "evidence/2") for head in heads):
        raise VaelError(f"{names} cannot have a probability.")

    if len(heads) == 1 and labels[0].functor == "nn" and labels[0].arity:
        declaration = _network(heads[0])
    elif any(map(_is_name, labels)):
        for label in labels:
            if not _is_name(label):
                probability(label)
                raise VaelError(f"The labels of {names} mix names with the number {label}.")
        declaration = Declaration([h.with_probability() for h in heads], [], len(heads) == 1)
    else:
        bound = _variables([*(head.with_probability() for head in heads), body])
        for label in labels:
            if _variables([label]) - bound:
                raise VaelError(
                    f"The label {label} has a variable that nothing binds. "
                    "A name for a network's output starts in lower case."
                )
        check_total([probability(label) for label in labels if label.is_ground()], names)
        if len(heads) == 1 or not _variables(labels):
            return statement
        marked = [h.with_probability(Term(SIBLINGS, h.probability, *labels)) for h in heads]
        return AnnotatedDisjunction(marked, Term("true") if body is None else body)

    if free := _variables([*declaration.heads, body]) - _variables(declaration.inputs):
        raise VaelError(
            f"The variable {min(free)} in the group {names} is not an input of a network. "
            "Write nn(Network, [Input], Output, [Values]) for a group with variables."
        )
    number, inputs = Constant(len(program.declarations)), list2term(declaration.inputs)
    program.declarations.append(declaration)
    marked = [
        head.with_probability(Term(MARK, number, Constant(index), inputs))
        for index, head in enumerate(declaration.heads)
    ]
    return AnnotatedDisjunction(marked, Term("true") if body is None else body)


def _network(head: Term) -> Declaration:
    """DeepProbLog's nn/4, a group, or its nn/2, a lone fact."""
    label, head = head.probability, head.with_probability()
    inputs = items(label.args[1]) if label.arity in (2, 4) else None
    if inputs is not None and label.arity == 2:
        return Declaration([head], inputs, sigmoid=True, network=str(label.args[0]))
    values = items(label.args[3]) if label.arity == 4 else None
    if inputs is None or not values or _variables(values):
        raise VaelError(f"The label {label} should read nn(Network, [Input], Output, [Values]).")
    output = label.args[2]
    if not isinstance(output, Var) or output.name not in _variables([head]) - _variables(inputs):
        raise VaelError(f"The output {output} of {label} must be a variable of {head}, no input.")
    if len(set(map(str, values))) < len(values):
        raise VaelError(f"The label {label} lists a value twice.")
    heads = [substitute(head, {output.name: value}) for value in values]
    return Declaration(heads, inputs, sigmoid=False, network=str(label.args[0]))


def substitute(term: Term, values: dict[str, Term]) -> Term:
    return term.apply({name: Var(name) for name in _variables([term])} | values)


def _is_name(label: Term) -> bool:
    if type(label) is not Term or label.arity or label.functor == "[]":
        return False
    try:
        float(label)  # e, pi and inf are numbers
    except ProbLogError:
        return True
    return False


def items(term: Term) -> list[Term] | None:
    """The items of a Prolog list, or None if the term is something else."""
    found = []
    while term.functor == "." and term.arity == 2:
        found.append(term.args[0])
        term = term.args[1]
    return found if term.functor == "[]" else None


def _mentions(term: Term) -> set[Predicate]:
    found, pending = set(), [term]
    while pending:
        term = pending.pop()
        found.add((term.functor, term.arity))
        pending += [arg for arg in term.args if isinstance(arg, Term)]
    return found


def _variables(terms: list[Term | None]) -> set[str]:
    return {variable.name for term in terms if term is not None for variable in term.variables()}
