"""What a model reads in images: labels, their probabilities, and the symbols behind them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from vael_lib.errors import VaelError
from vael_lib.models.rules import RULED_OUT, Rules
from vael_lib.models.spec import Spec

if TYPE_CHECKING:
    from pandas import DataFrame


class Prediction(NamedTuple):
    label: str
    probability: float
    symbols: tuple[str, ...]  # of the most likely world with that label; empty for CCVAE


@dataclass
class Reading:
    """An entry or a row for each image. `reading[i]` is the `Prediction` for one."""

    queries: tuple[str, ...] = field(repr=False)
    facts: tuple[str, ...] = field(default=(), repr=False)
    labels: list[str] = field(default_factory=list)
    confidence: list[float] = field(default_factory=list)  # each label's probability
    symbols: list[tuple[str, ...]] = field(default_factory=list)
    _probabilities: list[Tensor] = field(default_factory=list, repr=False)
    _marginals: list[Callable[[], Tensor]] = field(default_factory=list, repr=False)  # on demand

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> Prediction:
        return Prediction(self.labels[row], self.confidence[row], self.symbols[row])

    @property
    def probabilities(self) -> "DataFrame":
        """The probability of each query: images x queries."""
        return _table(self._probabilities, self.queries)

    @property
    def marginals(self) -> "DataFrame":
        """The probability of each fact, such as digit(0,7): images x facts."""
        return _table([part() for part in self._marginals], self.facts)

    def add_classes(self, log_p: Tensor) -> None:
        """Add images that a plain classifier has read."""
        self.labels += [self.queries[k] for k in log_p.argmax(1).tolist()]
        self.confidence += log_p.amax(1).exp().tolist()
        self.symbols += [()] * len(log_p)
        self._probabilities.append(log_p.exp())
        self._marginals.append(partial(torch.empty, len(log_p), 0))

    def add(self, logits: Tensor, rules: Rules, given: list[str], spec: Spec, own: bool) -> None:
        """Add images by their fact logits. `own` says that the rules are those of training."""
        circuit, facts, evidence = rules.circuit, rules.facts(logits), [given] if given else None
        log_q = circuit(facts, evidence)
        total = circuit.log_prob(facts, evidence)
        if own and spec.open_labels:  # a label is all the queries that hold
            certain = (1 - rules.facts(rules.most_likely(logits, evidence))) * RULED_OUT
            true = (circuit(certain).exp() > 0.5).tolist()
            labels = [
                ", ".join(q for q, t in zip(self.queries, row, strict=True) if t) for row in true
            ]
        else:
            names = _candidates(self.queries, spec.labels if own else ())
            scores = [
                log_q[:, self.queries.index(name)]
                if name in self.queries
                else _log_joint(rules, facts, [name, *given]) - total
                for name in names
            ]
            labels = [names[k] for k in torch.stack(scores, 1).argmax(1).tolist()]
        places = {label: place for place, label in enumerate(dict.fromkeys(labels))}
        rows = circuit.condition([[*given, label] if label else given for label in places])
        rows = rows[torch.tensor([places[label] for label in labels], device=facts.device)]
        symbols = rules.symbols(rules.most_likely(logits, rows)).tolist()
        values = [name.partition("=")[2] if rules.attributes else name for name in spec.classes]
        self.labels += labels
        self.confidence += (circuit.log_prob(facts, rows) - total).exp().tolist()
        self.symbols += [tuple(values[k] for k in row) for row in symbols]
        self._probabilities.append(log_q.exp())
        self._marginals.append(partial(circuit.marginals, facts, evidence))


def _table(parts: list[Tensor], columns: tuple[str, ...]) -> "DataFrame":
    from pandas import DataFrame

    return DataFrame(torch.cat(parts).numpy(force=True), columns=list(columns))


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
