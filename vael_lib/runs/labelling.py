"""From what each slot shows to a picture's label, and the most likely symbols behind that."""

from typing import NamedTuple

import torch
from torch import Tensor

from vael_lib.errors import VaelError
from vael_lib.models.restyle import facts_in
from vael_lib.models.rules import RULED_OUT, Rules
from vael_lib.models.spec import Spec


class Labelled(NamedTuple):
    labels: list[str]
    confidence: Tensor  # [B]
    symbols: Tensor  # [B, groups]
    log_queries: Tensor  # [B, queries]


def by_circuit(
    rules: Rules, logits: Tensor, blank: Tensor, given: list[str], trained: Spec | None
) -> Labelled:
    """The most probable labels. `trained` is the model's spec, if these are its own rules."""
    circuit, facts, evidence = rules.circuit, rules.facts(logits), [given] if given else None
    log_q, total = circuit(facts, evidence), circuit.log_prob(facts, evidence)
    if trained and trained.open_labels:  # a label is all the queries that hold
        certain = (1 - rules.facts(rules.most_likely(logits, evidence))) * RULED_OUT
        true = (circuit(certain).exp() > 0.5).tolist()
        labels = [
            ", ".join(query for query, holds in zip(circuit.queries, row, strict=True) if holds)
            for row in true
        ]
        return Labelled(labels, *_explained(rules, logits, given, labels, total), log_q)

    names = _candidates(circuit.queries, trained.labels if trained else ())
    columns = [
        log_q[:, circuit.queries.index(name)]
        if name in circuit.queries
        else _log_joint(rules, facts, [name, *given]) - total
        for name in names
    ]
    scores = torch.stack(columns, 1)
    labels = [names[k] for k in scores.argmax(1).tolist()]
    neither = 1 - scores.exp().sum(1) > scores.amax(1).exp()
    if trained is None and neither.any():
        if blank.any():  # they make a rule improbable, yet break it only if it cannot be kept
            kept = _explained(rules, logits, given, labels, total)[1]
            free = rules.symbols(rules.most_likely(logits, evidence))
            neither &= ((kept != free) & ~blank[:, rules.slot_of]).any(1)
        pairs = zip(labels, neither.tolist(), strict=True)
        labels = [_none_of(names) if broken else label for label, broken in pairs]
    return Labelled(labels, *_explained(rules, logits, given, labels, total), log_q)


def by_solver(rules: Rules, logits: Tensor, blank: Tensor, given: list[str]) -> Labelled:
    """For one picture: its most likely symbols, and the first query that these let hold.

    A solver gives no probability of a query, so the confidence is that of the symbols.
    """
    names = _candidates(rules.circuit.queries, ())
    world, label = rules.most_likely(logits, [given] if given else None), _none_of(names)
    shown = facts_in(rules, world, ~blank[0])
    for name in names:
        try:
            world, label = rules.most_likely(logits, [[*given, name, *shown]]), name
            break
        except VaelError as error:
            if "is impossible" not in str(error):
                raise
    symbols = rules.symbols(world)
    log_p = rules.log_softmax(logits, rules.allowed).gather(2, symbols[..., None])[..., 0]
    confidence = log_p.masked_fill(blank[:, rules.slot_of], 0).sum(1).exp()
    return Labelled([label], confidence, symbols, logits.new_full((1, len(names)), torch.nan))


def _explained(
    rules: Rules, logits: Tensor, given: list[str], labels: list[str], total: Tensor
) -> tuple[Tensor, Tensor]:
    """Each label's probability, and the most likely symbols with it."""
    places = {label: place for place, label in enumerate(dict.fromkeys(labels))}
    rows = rules.circuit.condition([[*given, label] if label else given for label in places])
    rows = rows[torch.tensor([places[label] for label in labels], device=logits.device)]
    confidence = (rules.log_prob(logits, rows) - total).exp()
    return confidence, rules.symbols(rules.most_likely(logits, rows))


def _none_of(queries: list[str]) -> str:
    return ", ".join(f"\\+{query}" for query in queries)


def _log_joint(rules: Rules, facts: Tensor, terms: list[str]) -> Tensor:
    try:
        return rules.circuit.log_prob(facts, [terms])
    except VaelError:  # they exclude each other
        return torch.full_like(facts[:, 0], -torch.inf)


def _candidates(queries: tuple[str, ...], trained: tuple[str, ...]) -> list[str]:
    """The labels of training, and every other query of their predicates."""
    predicates = {label.partition("(")[0] for label in trained if label in queries}
    alike = [query for query in queries if not trained or query.partition("(")[0] in predicates]
    if not alike and not trained:
        raise VaelError("The program has no query, so it has no label to predict. Add one.")
    return list(dict.fromkeys([*trained, *alike]))
