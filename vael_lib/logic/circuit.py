"""A ProbLog program as a torch module."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from vael_lib.errors import VaelError
from vael_lib.logic import evaluate, text
from vael_lib.logic.compiler import Layer
from vael_lib.logic.diagram import Diagram, log_likelihood, possible_worlds, separate
from vael_lib.logic.evaluate import FLOOR, LOG_ZERO, settle
from vael_lib.logic.evidence import Evidence, join, log_constants, split
from vael_lib.logic.knowledge import Knowledge, has_groups_first
from vael_lib.logic.limits import DEFAULT_LIMITS, Limits
from vael_lib.logic.source import read

if TYPE_CHECKING:
    from matplotlib.figure import Figure

__all__ = ["Circuit", "Evidence"]

EvidenceLike = Evidence | str | Sequence[str | Sequence[str] | None] | None

SMALL = 1024  # up to this many worlds, a program is sampled over the worlds themselves


class Circuit(nn.Module):
    """Exact, batched and differentiable inference in a ProbLog program.

    `logits` is [B, facts], with a column for each head in `groups`, and a world has the same shape.
    `evidence` is a term or a conjunction for all rows, a list with an entry for each row, or what
    `condition` made of either. The program's own evidence conditions everything.
    """

    _slots: Tensor  # [groups, outcomes]: columns of the logits, followed by a 0 and a log 0
    _columns: Tensor  # [facts]: each fact's place among the flattened slots
    _world_slots: Tensor  # [groups * worlds]: each world's slots, for a small program
    _world_facts: Tensor  # [worlds, facts]
    _edges: Tensor  # the queries' diagram: its layers' tables, end to end
    _roots: Tensor  # [queries + 1]: the last is the program's evidence alone
    _constants: Tensor

    def __init__(self, source: str, limits: Limits = DEFAULT_LIMITS) -> None:
        super().__init__()
        if not isinstance(source, str):
            raise VaelError(f"A program is text, not {type(source).__name__}. See from_file.")
        self._knowledge = Knowledge(source, limits)
        program = self._knowledge.program
        self.source, self.limits = source, limits
        self.groups, self.values, self.queries = program.groups, program.values, program.queries
        self.networks, self.inputs, self.layout = program.networks, program.inputs, program.layout

        arity = {layer.group: len(layer.outcomes) for layer in program.layers}
        arities = [arity[group] for group in range(len(self.groups))]
        self._facts = facts = sum(map(len, self.groups))
        slots = np.full((len(arities), max(arities, default=1)), facts + 1)
        column = 0
        for row, heads, outcomes in zip(slots, self.groups, arities, strict=True):
            row[:outcomes] = facts  # a lone fact is a softmax of its logit and 0
            row[: len(heads)] = range(column, column + len(heads))
            column += len(heads)
        self._slot_table = slots
        small = math.prod(arities) <= SMALL
        listed = list(itertools.product(*map(range, arities))) if small else []
        self._listed = np.array(listed, dtype=np.int64).reshape(len(listed), len(arities))

        diagram = self._knowledge.diagram(self._with_queries(()), possible=False)
        self._shapes = [table.T.shape for table in diagram.children]
        buffers = {
            "_slots": slots,
            "_columns": np.flatnonzero(slots < facts),
            "_world_slots": (self._listed + np.arange(len(slots)) * slots.shape[1]).T.flatten(),
            "_world_facts": self._one_hot(self._listed),
            "_edges": np.concatenate([diagram.roots[:0], *(t.T.ravel() for t in diagram.children)]),
            "_roots": diagram.roots,
            "_constants": log_constants(diagram.layers),
        }
        for name, value in buffers.items():
            self.register_buffer(name, torch.as_tensor(value), persistent=False)

    @classmethod
    def from_text(cls, text: str, limits: Limits = DEFAULT_LIMITS) -> "Circuit":
        return cls(text, limits)

    @classmethod
    def from_file(cls, path: str | Path, limits: Limits = DEFAULT_LIMITS) -> "Circuit":
        """Compile a file, or a shipped program such as "sudoku"."""
        source = read(path, limits)
        try:
            return cls(source, limits)
        except VaelError as error:
            raise VaelError(f"{path}: {error}") from None

    def extra_repr(self) -> str:
        return f"groups={len(self.groups)}, facts={self._facts}, queries={len(self.queries)}"

    def condition(self, evidence: EvidenceLike) -> Evidence:
        """Compile evidence once, for use in many calls. Impossible evidence is an error."""
        return self._evidence(evidence, self._slots.device)

    def forward(self, logits: Tensor | None = None, evidence: EvidenceLike = None) -> Tensor:
        """log P(query | evidence) as [B, queries]. An impossible query gets LOG_ZERO."""
        logits = self._checked(logits)
        if evidence is not None:
            return self._conditional_queries(logits, self._batch(evidence, logits))
        program = self._knowledge.program
        tables = self._edges.split([rows * columns for rows, columns in self._shapes])
        children = [table.view(shape) for table, shape in zip(tables, self._shapes, strict=False)]
        weights = self._weights(self._log_softmax(logits), program.layers, self._constants)
        values = evaluate.shared_values(children, weights, logits).index_select(0, self._roots).T
        return settle(values[:, :-1] - values[:, -1:] if program.given else values[:, :-1])

    def log_prob(self, logits: Tensor | None, evidence: EvidenceLike) -> Tensor:
        """log P(evidence) as [B]."""
        logits = self._checked(logits)
        rows, log_p = self._batch(evidence, logits), self._log_softmax(logits)
        joint = self._log_mass(log_p, rows)
        if self._knowledge.program.given:
            empty = replace(rows, rows=rows.rows.new_full((1,), len(rows.conjunctions) - 1))
            return joint - self._log_mass(log_p, empty)
        return joint

    def marginals(self, logits: Tensor | None, evidence: EvidenceLike = None) -> Tensor:
        """P(fact | evidence) as [B, facts]."""
        logits = self._checked(logits)
        rows = self._batch(evidence, logits)
        if not self.groups:
            return logits
        children, scores, _ = self._scores(self._log_softmax(logits), rows)
        return self._by_fact(evaluate.flow(children, scores), rows.layers)

    def sample(
        self,
        logits: Tensor | None,
        evidence: EvidenceLike = None,
        temperature: float = 1.0,
        generator: torch.Generator | None = None,
    ) -> Tensor:
        """An exact draw from P(world | evidence), as [B, facts], with straight-through gradients.

        A small program takes a Gumbel-softmax over its worlds (Eq. 14), and a larger one takes one
        at each node of its diagram. The temperature shapes only the gradient.
        """
        if not 0 < temperature < math.inf:
            raise VaelError(f"The temperature must be a positive number, not {temperature}.")
        logits = self._checked(logits)
        rows, log_p = self._batch(evidence, logits), self._log_softmax(logits)
        if not self.groups:
            return logits
        if rows.likelihood is not None:
            noisy = self._world_scores(log_p, rows)
            noisy = noisy + evaluate.gumbel(noisy, generator)
            worlds = self._world_facts.to(logits.dtype)
            hard = worlds.index_select(0, noisy.argmax(1))
            if not noisy.requires_grad:
                return hard
            soft = _cooled(noisy, temperature).softmax(1) @ worlds
        else:
            children, scores, _ = self._scores(log_p, rows)
            # A walk meets one node a layer, so the nodes of a layer can share their noise.
            scores = [score + evaluate.gumbel(score[:, :1], generator) for score in scores]
            hard = self._walk(children, scores, rows.layers)
            if not log_p.requires_grad:
                return hard
            taken = evaluate.flow(children, [_cooled(score, temperature) for score in scores])
            soft = self._by_fact(taken, rows.layers)
        return hard + (soft - soft.detach())

    @torch.no_grad()
    def most_likely(self, logits: Tensor | None, evidence: EvidenceLike = None) -> Tensor:
        """The world [B, facts] with the highest P(world | evidence), numeric facts summed out."""
        logits = self._checked(logits)
        rows, log_p = self._batch(evidence, logits), self._log_softmax(logits)
        if not self.groups:
            return logits
        if rows.likelihood is not None:
            return self._world_facts[self._world_scores(log_p, rows).argmax(1)].to(logits.dtype)
        if not has_groups_first(rows.layers):  # the sums must be taken below the maxima
            diagram = self._knowledge.diagram(rows.conjunctions, groups_first=True)
            rows = self._tabulate(diagram, rows.conjunctions, rows.rows).to(logits.device)
        children, scores, _ = self._scores(log_p, rows, maximise=len(self.groups))
        return self._walk(children, scores, rows.layers)

    @torch.no_grad()
    def holds(self, worlds: Tensor, evidence: EvidenceLike) -> Tensor:
        """Whether the evidence is possible in each world [B, facts], as booleans [B]."""
        worlds = self._checked(worlds, "worlds")
        rows = self._batch(evidence, worlds, possible=False)
        if not rows.layers:  # nothing is random, so there is no table to tell true from false
            roots = self._knowledge.diagram(rows.conjunctions, possible=False).roots
            return torch.as_tensor(roots > 0, device=worlds.device)[rows.rows].expand(len(worlds))
        chosen = nn.functional.pad(worlds > 0.5, (0, 2))[:, self._slots]  # [B, groups, outcomes]
        chosen |= (self._slots == self._facts) & ~chosen[:, :, :1]  # a lone fact that is false
        log_p = (~chosen).to(worlds.dtype) * LOG_ZERO
        return (self._log_mass(log_p, rows) > LOG_ZERO / 2) & (chosen.sum(2) == 1).all(1)

    def worlds(self, evidence: EvidenceLike = None) -> Tensor:
        """Every world in which the evidence is possible, as [worlds, facts]."""
        diagram = self._knowledge.diagram([self._single(evidence)], groups_first=True)
        worlds = self._one_hot(possible_worlds(diagram, self.limits))
        return torch.as_tensor(worlds, dtype=torch.get_default_dtype(), device=self._slots.device)

    def draw(self, evidence: EvidenceLike = None) -> "Figure":
        """The decision diagram of the evidence, or without evidence that of the queries."""
        from vael_lib.logic.drawing import draw

        if evidence is None and self.queries:
            diagram = self._knowledge.diagram(self._with_queries(())[:-1], possible=False)
            return draw(diagram, self.queries, self.values)
        literals = self._single(evidence)
        return draw(self._knowledge.diagram([literals]), [text.show(literals)], self.values)

    # Arguments

    def _checked(self, logits: Tensor | None, name: str = "logits") -> Tensor:
        if logits is None and not self.groups:
            return torch.zeros(1, 0, device=self._slots.device)
        if not isinstance(logits, Tensor) or logits.ndim != 2 or logits.shape[1] != self._facts:
            found = list(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
            raise VaelError(
                f"Expected {name} as a tensor of shape [batch, {self._facts}], with a column for "
                f"each head in circuit.groups, but got {found}."
            )
        if logits.device != self._slots.device:
            raise VaelError(
                f"The {name} are on {logits.device} and the circuit is on {self._slots.device}. "
                "Move one with .to(device)."
            )
        return logits if logits.dtype == torch.float64 else logits.float()

    def _batch(self, evidence: EvidenceLike, logits: Tensor, possible: bool = True) -> Evidence:
        rows = self._evidence(evidence, logits.device, possible)
        if len(rows) not in (1, len(logits)):
            raise VaelError(
                f"The evidence has {len(rows)} rows, but the batch has {len(logits)}. A list gives "
                "a term for each row; write 'a, b' for several terms that hold in every row."
            )
        return rows

    def _single(self, evidence: EvidenceLike) -> text.Conjunction:
        rows = self._evidence(evidence, torch.device("cpu"))
        if len(rows) != 1:
            raise VaelError(f"Give one term or conjunction, not {len(rows)} rows of evidence.")
        return rows.conjunctions[int(rows.rows)]

    def _evidence(
        self, evidence: EvidenceLike, device: torch.device, possible: bool = True
    ) -> Evidence:
        if isinstance(evidence, Evidence):
            if evidence.source != self.source:
                raise VaelError("This evidence was compiled for another program.")
            return evidence.to(device)
        entries: Any = evidence.tolist() if isinstance(evidence, np.ndarray) else evidence
        parse = functools.cache(text.conjunction)
        numbers: dict[text.Conjunction, int] = {}
        rows = [
            numbers.setdefault(
                parse(e) if isinstance(e, str) else text.conjunction(e), len(numbers)
            )
            for e in (entries if isinstance(entries, list | tuple) else [entries])
        ]
        conjunctions = (*numbers, ())
        diagram = self._knowledge.diagram(conjunctions, possible)
        return self._tabulate(diagram, conjunctions, torch.tensor(rows, dtype=torch.long)).to(
            device
        )

    def _tabulate(
        self, diagram: Diagram, conjunctions: tuple[text.Conjunction, ...], rows: Tensor
    ) -> Evidence:
        widest = max([len(conjunctions), *map(len, diagram.children)])
        small = 0 < len(self._listed) * widest <= self.limits.edges
        return Evidence(
            source=self.source,
            conjunctions=conjunctions,
            rows=rows,
            layers=diagram.layers,
            children=tuple(map(torch.as_tensor, separate(diagram, self.limits))),
            constants=log_constants(diagram.layers),
            likelihood=split(log_likelihood(diagram, self._listed)) if small else None,
        )

    def _with_queries(self, literals: text.Conjunction) -> list[text.Conjunction]:
        return [*((*literals, (query, True)) for query in self.queries), literals]

    # From logits to the weights of layers and worlds

    def _log_softmax(self, logits: Tensor) -> Tensor:
        """Each outcome's log-probability, as [B, groups, outcomes]."""
        if self._slots.numel() != self._facts:
            logits = nn.functional.pad(nn.functional.pad(logits, (0, 1)), (0, 1), value=-math.inf)
            logits = logits.index_select(1, self._slots.flatten())
        return logits.reshape(len(logits), *self._slots.shape).log_softmax(2).clamp(min=FLOOR)

    def _weights(self, log_p: Tensor, layers: Sequence[Layer], constants: Tensor) -> list[Tensor]:
        """For each layer, its outcomes' log-probabilities: [B, outcomes], or [1, outcomes]."""
        groups, start, weights = log_p.unbind(1), 0, []
        for layer in layers:
            arity = len(layer.outcomes)
            if layer.group is None:
                weights.append(join(constants[:, None, start : start + arity], log_p.dtype))
                start += arity
            else:
                group = groups[layer.group]
                weights.append(group if arity == group.shape[1] else group[:, :arity])
        return weights

    def _world_scores(self, log_p: Tensor, rows: Evidence) -> Tensor:
        """log P(world and evidence) as [B, worlds], for a small program."""
        assert rows.likelihood is not None
        terms = log_p.flatten(1).index_select(1, self._world_slots)
        prior = terms.view(len(log_p), len(self.groups), len(self._listed)).sum(1)
        return prior + join(rows.likelihood.index_select(1, rows.rows), log_p.dtype)

    def _scores(
        self, log_p: Tensor, rows: Evidence, maximise: int = 0
    ) -> tuple[list[Tensor], list[Tensor], Tensor]:
        children = rows.tables(len(log_p))
        weights = self._weights(log_p, rows.layers, rows.constants)
        return children, *evaluate.edge_scores(children, weights, log_p, maximise)

    def _log_mass(self, log_p: Tensor, rows: Evidence) -> Tensor:
        if rows.likelihood is not None:
            return evaluate.log_sum(self._world_scores(log_p, rows), 1)
        return self._scores(log_p, rows)[2]

    def _conditional_queries(self, logits: Tensor, rows: Evidence) -> Tensor:
        """A pass for each distinct conjunction, over the rows that have it."""
        log_p, numbers = self._log_softmax(logits), rows.rows.expand(len(logits))
        result = logits.new_zeros(len(logits), len(self.queries))
        for number in numbers.unique().tolist():
            conjunctions = self._with_queries(rows.conjunctions[number])
            diagram, mine = self._knowledge.diagram(conjunctions, possible=False), numbers == number
            constants = log_constants(diagram.layers).to(logits.device)
            weights = self._weights(log_p[mine], diagram.layers, constants)
            children = [torch.as_tensor(t.T, device=logits.device) for t in diagram.children]
            values = evaluate.shared_values(children, weights, logits[mine])[diagram.roots.tolist()]
            result[mine] = settle(values[:-1] - values[-1:]).T
        return result

    # From outcomes back to facts

    def _by_fact(self, taken: Sequence[Tensor], layers: Sequence[Layer]) -> Tensor:
        """Each layer's [B, outcomes], as [B, facts]."""
        by_group = {layer.group: value for layer, value in zip(layers, taken, strict=True)}
        return torch.cat([by_group[n][:, : len(heads)] for n, heads in enumerate(self.groups)], 1)

    def _walk(
        self, children: list[Tensor], scores: list[Tensor], layers: Sequence[Layer]
    ) -> Tensor:
        outcomes = evaluate.walk(children, scores)
        by_group = {layer.group: value for layer, value in zip(layers, outcomes, strict=True)}
        chosen = torch.stack([by_group[n] for n in range(len(self.groups))], 1)  # [B, groups]
        slots = scores[0].new_zeros(len(chosen), *self._slots.shape)
        return slots.scatter_(2, chosen[:, :, None], 1.0).flatten(1).index_select(1, self._columns)

    def _one_hot(self, outcomes: np.ndarray) -> np.ndarray:
        """Outcomes [worlds, groups] as facts [worlds, facts]."""
        worlds = np.zeros((len(outcomes), self._facts + 1), dtype=np.float32)
        columns = self._slot_table[np.arange(len(self.groups)), outcomes]
        np.put_along_axis(worlds, columns, 1, axis=1)
        return worlds[:, :-1].copy()


def _cooled(scores: Tensor, temperature: float) -> Tensor:
    """Scores over a temperature, shifted so that none of a dead end's overflows."""
    if temperature == 1:
        return scores
    return (scores - scores.detach().amax(-1, keepdim=True)) / temperature
