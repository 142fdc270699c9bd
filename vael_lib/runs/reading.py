"""What a model reads in images: labels, their probabilities, and the symbols behind them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from vael_lib.logic.solver import Solver
from vael_lib.models.rules import Rules
from vael_lib.models.spec import Spec
from vael_lib.runs import labelling
from vael_lib.runs.clues import Clues, hurried
from vael_lib.runs.overlay import Caption, overlay
from vael_lib.runs.pictures import Seen, some_of
from vael_lib.runs.progress import say
from vael_lib.tasks.images import Picture

if TYPE_CHECKING:
    from pandas import DataFrame

BLANK = "_"  # in place of a blank slot's symbol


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
    boxes: list[Tensor] = field(default_factory=list, repr=False, compare=False)  # each [k, 4]
    doubtful: list[list[int]] = field(default_factory=list, repr=False)  # slots
    _captions: list[Callable[[], list[Caption]]] = field(default_factory=list, repr=False)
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

    def drawn_on(self, image: Picture, row: int = 0) -> Tensor:
        """The image of that row [3, H, W], with its boxes and what each was read as."""
        return overlay(image, self.boxes[row], self._captions[row]())

    def add_classes(self, seen: Seen, log_p: Tensor) -> None:
        """Add images that a plain classifier has read."""
        self.labels += [self.queries[k] for k in log_p.argmax(1).tolist()]
        self.confidence += log_p.amax(1).exp().tolist()
        for found in seen.found:
            self.symbols.append(())
            self.boxes.append(found.boxes)
            self.doubtful.append([])
            self._captions.append(([Caption("", False)] * len(found.boxes)).copy)
        self._probabilities.append(log_p.exp())
        self._marginals.append(partial(torch.empty, len(log_p), 0))
        _warn_of_blanks(seen)

    def add(
        self, seen: Seen, logits: Tensor, rules: Rules, given: list[str], spec: Spec, own: bool
    ) -> None:
        """Add images by their fact logits. `own` says that the rules are those of training."""
        blank = seen.blank.to(logits.device)
        logits = logits.masked_fill(blank[..., None], 0.0)
        if isinstance(rules.circuit, Solver):
            parts = []
            for row, (found, name) in enumerate(zip(seen.found, seen.names, strict=True)):
                with hurried(rules, found, name):
                    parts.append(labelling.by_solver(rules, logits[[row]], blank[[row]], given))
        else:
            parts = [labelling.by_circuit(rules, logits, blank, given, spec if own else None)]
        for part in parts:
            self.labels += part.labels
            self.confidence += part.confidence.tolist()
            self._probabilities.append(part.log_queries.exp())
        evidence = [given] if given else None
        self._marginals.append(partial(rules.circuit.marginals, rules.facts(logits), evidence))

        symbols = torch.cat([part.symbols for part in parts])
        each = Clues.of(seen.found, rules, spec.classes, logits, symbols, blank)
        for clues, gaps in zip(each, seen.blank.tolist(), strict=True):
            pairs = zip(clues.slots, clues.taken, strict=True)
            self.symbols.append(tuple(BLANK if gaps[s] and not given else v for s, v in pairs))
            self.boxes.append(clues.boxes)
            self.doubtful.append(sorted({clues.slots[group] for group in clues.doubtful()}))
            self._captions.append(clues.captions)
        if not given:
            _warn_of_blanks(seen)
        if rows := [n for n, clues in enumerate(each) if not clues.certain and clues.doubtful()]:
            say(f"{some_of(seen.names, rows)}: " + " ".join(each[rows[0]].doubts()))


def _warn_of_blanks(seen: Seen) -> None:
    if rows := seen.blank.any(1).nonzero().flatten().tolist():
        count = int(seen.blank[rows[0]].sum())
        say(f"{some_of(seen.names, rows)} has {count} blank slot(s), which may hold anything.")


def _table(parts: list[Tensor], columns: tuple[str, ...]) -> "DataFrame":
    from pandas import DataFrame

    return DataFrame(torch.cat(parts).numpy(force=True), columns=list(columns))
