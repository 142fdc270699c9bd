"""From the cells of labels.csv to the program's terms and values."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from vael_lib.errors import VaelError
from vael_lib.logic import text
from vael_lib.logic.circuit import Circuit
from vael_lib.tasks.folder.label_table import Row, readings
from vael_lib.tasks.folder.messages import MAX_LISTED, Problems, some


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


def _label_spellings(queries: Sequence[str]) -> Iterator[tuple[str, str]]:
    for query in queries:
        yield query, query
        if query.endswith(")"):
            arguments = text.conjunction(query.partition("(")[2][:-1])
            yield arguments[-1][0], query
        elif len(queries) == 1:
            yield from ((word, query) for word in ("true", "yes", "1"))
            yield from ((word, f"\\+{query}") for word in ("false", "no", "0"))


def read_labels(rows: list[Row], circuit: Circuit, problems: Problems) -> dict[int, str]:
    """Each line's evidence, spelt as the program's queries are."""
    spellings = Spellings(_label_spellings(circuit.queries))
    queries = Spellings((query, query) for query in circuit.queries)
    hint = f"Its queries are {some(circuit.queries)}." if circuit.queries else "It has no query."
    terms, errors = {}, {}
    for cell in dict.fromkeys(row.label for row in rows):
        try:
            if term := spellings.find(cell):
                terms[cell] = term
            elif cell.removeprefix("\\+").lstrip()[:1].islower():
                goals = ((text.spelling(goal), holds) for goal, holds in text.conjunction(cell))
                terms[cell] = text.show(tuple((queries.find(g) or g, holds) for g, holds in goals))
            else:
                raise VaelError(f"the program cannot produce the label {cell!r}. {hint}")
        except VaelError as error:
            errors[cell] = str(error)
    refused = _impossible(circuit, terms.values())
    certain = _certain(circuit, set(terms.values()) - set(circuit.queries) - set(refused))
    for cell, term in terms.items():
        if term in refused:
            errors[cell] = f"the program cannot produce the label {cell!r}. {refused[term]}"
        elif term in certain:
            errors[cell] = f"the label {cell!r} holds whatever the image shows. {hint}"
    problems += [(row.line, errors[row.label]) for row in rows if row.label in errors]
    return {row.line: terms[row.label] for row in rows if row.label not in errors}


def read_symbols(
    rows: list[Row], labels: dict[int, str], circuit: Circuit, problems: Problems
) -> dict[int, list[str | None]]:
    """Each line's value for every slot, or None where it is not given."""
    spellings = [Spellings((value, value) for value in values) for values in circuit.values]
    symbols, claims = {}, {}
    for row in rows:
        given: list[str | None] = [None] * len(circuit.groups)
        heads = []
        try:
            for slot, cell in row.symbols.items():
                values = circuit.values[slot]
                given[slot] = value = spellings[slot].find(cell)
                if value is None:
                    raise VaelError(f"symbol_{slot} is {cell!r}. Use {some(values)}, or nothing.")
                heads.append(circuit.groups[slot][values.index(value)])
        except VaelError as error:
            problems.append((row.line, str(error)))
            continue
        symbols[row.line] = given
        if heads and row.line in labels:
            claims[row.line] = ", ".join([*heads, labels[row.line]])
    refused = _impossible(circuit, claims.values())
    for line, claim in claims.items():
        if claim in refused:
            problems.append((line, f"the symbols contradict the label. {refused[claim]}"))
    return symbols


def _impossible(circuit: Circuit, evidence: Iterable[str]) -> dict[str, str]:
    """The evidence that the circuit refuses, and why: a little more than one message can list."""

    def search(terms: list[str]) -> Iterator[tuple[str, str]]:
        try:
            circuit.condition(terms)
        except VaelError as error:
            if len(terms) == 1:
                yield terms[0], str(error)
            else:
                yield from search(terms[: len(terms) // 2])
                yield from search(terms[len(terms) // 2 :])

    terms = list(dict.fromkeys(evidence))
    batches = (terms[start : start + 256] for start in range(0, len(terms), 256))
    return dict(islice((found for batch in batches for found in search(batch)), MAX_LISTED + 1))


def _certain(circuit: Circuit, terms: set[str]) -> set[str]:
    """The terms that hold in every world, as ProbLog's own `true` and `number(7)` do."""
    opposites = {
        term: [f"\\+({goal})" if holds else goal for goal, holds in text.conjunction(term)]
        for term in sorted(terms)
    }
    refused = _impossible(circuit, (goal for goals in opposites.values() for goal in goals))
    return {term for term, goals in opposites.items() if all(goal in refused for goal in goals)}
