"""From a user's cells to the program's terms and classes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, islice
from typing import NamedTuple

import torch

from vael_lib.errors import VaelError
from vael_lib.logic import text
from vael_lib.logic.circuit import Circuit
from vael_lib.tasks.own.messages import MAX_LISTED, Problems, listed
from vael_lib.tasks.own.scene import Scene, Spellings
from vael_lib.tasks.split import UNKNOWN

BATCH = 256  # labels that the circuit sees at once
SURE = 1e6  # a logit that outweighs all the others together


class Row(NamedTuple):
    """What a user says of an image. Symbols have a cell for each column, or none at all."""

    label: str
    symbols: tuple[str, ...]
    truth: tuple[str, ...]  # symbols for scoring only
    split: str


class Meaning(NamedTuple):
    """What a row means."""

    label: int
    symbols: tuple[int, ...]  # those that training may use
    known: tuple[int, ...]  # those, and the ones for scoring
    split: str

    @property
    def taught(self) -> bool:
        return max(self.symbols) != UNKNOWN


def read_rows(
    rows: dict[int, Row], scene: Scene, problems: Problems
) -> tuple[list[str], dict[int, Meaning]]:
    """The labels that occur, in the order of the queries, and each row that can be read."""
    terms, errors = _read_labels({row.label for row in rows.values()}, scene.circuit)
    order = {query: number for number, query in enumerate(scene.circuit.queries)}
    labels = sorted(set(terms.values()), key=lambda term: (order.get(term, len(order)), term))
    label_of = {term: number for number, term in enumerate(labels)}
    alike = defaultdict(list)
    for number, row in rows.items():
        alike[row].append(number)
    meanings = {}
    for row, numbers in alike.items():
        try:
            if row.label in errors:
                raise VaelError(errors[row.label])
            meanings[row] = Meaning(label_of[terms[row.label]], *_symbols(row, scene), row.split)
        except VaelError as error:
            problems += [(number, str(error)) for number in numbers]
    for row in _contradictions(meanings, labels, scene):
        why = f"the symbols contradict the label {terms[row.label]}. Mend one or the other."
        problems += [(number, why) for number in alike[row]]
    return labels, {number: meaning for row, meaning in meanings.items() for number in alike[row]}


def _label_spellings(queries: Sequence[str]) -> Iterator[tuple[str, str]]:
    for query in queries:
        yield query, query
        if query.endswith(")"):
            arguments = text.conjunction(query.partition("(")[2][:-1])
            yield arguments[-1][0], query
        elif len(queries) == 1:
            yield from ((word, query) for word in ("true", "yes", "1"))
            yield from ((word, f"\\+{query}") for word in ("false", "no", "0"))


def _read_labels(cells: set[str], circuit: Circuit) -> tuple[dict[str, str], dict[str, str]]:
    """Each cell's evidence, spelt as the program's queries are, or else what is wrong with it."""
    spellings = Spellings(_label_spellings(circuit.queries))
    queries = Spellings((query, query) for query in circuit.queries)
    hint = f"Its queries are {listed(circuit.queries)}." if circuit.queries else "It has no query."
    terms, errors = {}, {}
    for cell in sorted(cells):
        try:
            if not cell:
                raise VaelError("no label. Fill it in, or remove the row.")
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
    return {cell: term for cell, term in terms.items() if cell not in errors}, errors


def _symbols(row: Row, scene: Scene) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The symbols for training, and all that are known."""
    empty = ("",) * len(scene.groups)
    given = tuple(scene.symbol(n, cell) for n, cell in enumerate(row.symbols or empty))
    truth = tuple(scene.symbol(n, cell, "truth") for n, cell in enumerate(row.truth or empty))
    for column, pair in enumerate(zip(given, truth, strict=True)):
        if UNKNOWN not in pair and pair[0] != pair[1]:
            name = scene.names(column)[0]
            raise VaelError(f"symbol_{name} and truth_{name} differ. Mend one or the other.")
    return given, tuple(map(max, given, truth))


def _contradictions(meanings: dict[Row, Meaning], labels: list[str], scene: Scene) -> Iterator[Row]:
    """The rows whose label forces the circuit away from a symbol, however sure it is of it."""
    rows = [row for row, meaning in meanings.items() if max(meaning.known) != UNKNOWN]
    for start in range(0, len(rows), BATCH):
        batch = rows[start : start + BATCH]
        world = scene.rules.world(torch.tensor([meanings[row].known for row in batch]))
        claimed = scene.rules.facts(world)
        evidence = [labels[meanings[row].label] for row in batch]
        kept = scene.circuit.marginals((claimed - 1) * SURE, evidence)
        yield from compress(batch, ((claimed * (1 - kept)).sum(1) > 0.5).tolist())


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
    batches = (terms[start : start + BATCH] for start in range(0, len(terms), BATCH))
    return dict(islice((found for batch in batches for found in search(batch)), MAX_LISTED + 1))


def _certain(circuit: Circuit, terms: set[str]) -> set[str]:
    """The terms that hold in every world, as ProbLog's own `true` and `number(7)` do."""
    opposites = {
        term: [f"\\+({goal})" if holds else goal for goal, holds in text.conjunction(term)]
        for term in sorted(terms)
    }
    refused = _impossible(circuit, (goal for goals in opposites.values() for goal in goals))
    return {term for term, goals in opposites.items() if all(goal in refused for goal in goals)}
