"""Evidence, compiled to index tensors."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vael_lib.logic.compiler import Layer
from vael_lib.logic.diagram import Diagram, log_likelihood
from vael_lib.logic.evaluate import LOG_ZERO, Walk
from vael_lib.logic.text import Conjunction


@dataclass(frozen=True, eq=False, repr=False)
class Evidence:
    """What `Circuit.condition` returns: a row of evidence for each row of a batch, or one for all.

    Index it like a tensor to pick rows. Rows share their tables wherever these are the same.
    """

    source: str  # the program that it belongs to
    conjunctions: tuple[Conjunction, ...]  # the distinct ones, then an empty one
    rows: Tensor  # [rows], into `conjunctions`
    layers: tuple[Layer, ...]
    shapes: tuple[tuple[int, int], ...]  # each layer's nodes and outcomes
    edges: Tensor  # [4, edges]: each one's parent, outcome, layer and place in its table
    children: Tensor  # all tables, end to end
    tables: Tensor  # [layers, conjunctions]: where a table starts in `children`
    possible: Tensor  # [conjunctions]
    allowed: Tensor  # [conjunctions, groups, outcomes]: whether some world has that outcome
    columns: Tensor  # where each outcome of each layer is in `table`
    facts: Tensor  # where each fact is among the layers' outcomes
    constants: Tensor  # pairs: the log-probabilities of the fixed layers' outcomes
    likelihood: Tensor | None  # pairs: log P(conjunction | world), for a small program

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Tensor | slice | int | Sequence[int]) -> "Evidence":
        return replace(self, rows=self.rows[index].reshape(-1))

    def __repr__(self) -> str:
        return f"Evidence(rows={len(self)})"

    def to(self, device: torch.device | str) -> "Evidence":
        if self.rows.device == torch.device(device):
            return self
        fields = vars(self).items()
        moved: dict[str, Any] = {k: v.to(device) for k, v in fields if isinstance(v, Tensor)}
        return replace(self, **moved)

    def table(self, log_p: Tensor, learned: Iterable[Tensor]) -> Tensor:
        """Log-probabilities [rows, B]: of the groups, then of the parameters, then fixed ones."""
        table = log_p.flatten(1).T.contiguous()
        if len(self.layers) == log_p.shape[1]:
            return table
        others = [logits.to(log_p.dtype).log_softmax(0) for logits in learned]
        numbers = torch.cat([*others, _from_pairs(self.constants, log_p.dtype)])
        return torch.cat([table, numbers[:, None].expand(-1, len(log_p))])

    def weights(self, log_p: Tensor, learned: Iterable[Tensor]) -> Tensor:
        """The log-probabilities [B, outcomes] of all layers, end to end."""
        return self.table(log_p, learned).index_select(0, self.columns).T

    def evaluate(self, weights: Tensor, maximise: int = 0) -> Walk:
        starts = self.tables.index_select(1, self.rows).index_select(0, self.edges[2])
        children = self.children[starts + self.edges[3, :, None]]
        return Walk(self.shapes, self.edges[:2], children, weights, maximise)

    def world_scores(self, log_prior: Tensor) -> Tensor:
        """log P(world and evidence) as [B, worlds], for a small program."""
        assert self.likelihood is not None
        return log_prior + _from_pairs(self.likelihood.index_select(1, self.rows), log_prior.dtype)


def tabulate(
    diagram: Diagram,
    source: str,
    conjunctions: tuple[Conjunction, ...],
    rows: Sequence[int],
    heads: Sequence[int],
    learned: Sequence[int],
    worlds: np.ndarray | None,
) -> Evidence:
    """A diagram as tensors. `heads` and `learned` are the sizes of the groups and parameters."""
    most = max([len(layer.outcomes) for layer in diagram.layers if layer.group is not None] or [1])
    allowed = np.zeros((len(conjunctions), len(heads), most), dtype=bool)
    *parameters, first_constant = np.cumsum([len(heads) * most, *learned]).tolist()
    columns: list[int] = []
    constants: list[float] = []
    first_fact, edges, starts, size = {}, [np.zeros((4, 0), dtype=int)], diagram.picks.copy(), 0
    for index, (layer, tables) in enumerate(zip(diagram.layers, diagram.tables, strict=True)):
        picks, places = diagram.picks[index], np.arange(tables[0].size)
        parents, outcomes = np.divmod(places, len(layer.outcomes))
        edges.append(np.stack([parents, len(columns) + outcomes, 0 * places + index, places]))
        starts[index], size = size + picks * len(places), size + tables.size
        if layer.group is not None:
            start, first_fact[layer.group] = layer.group * most, len(columns)
            allowed[:, layer.group, : len(layer.outcomes)] = tables.max(axis=1)[picks] > 0
        elif layer.parameter is not None:
            start = parameters[layer.parameter]
        else:
            start = first_constant + len(constants)
            constants += layer.probabilities
        columns += range(start, start + len(layer.outcomes))
    facts = [first_fact[group] + n for group, count in enumerate(heads) for n in range(count)]
    return Evidence(
        source=source,
        conjunctions=conjunctions,
        rows=torch.tensor(rows, dtype=torch.long),
        layers=diagram.layers,
        shapes=tuple(tables.shape[1:] for tables in diagram.tables),
        edges=torch.as_tensor(np.hstack(edges)),
        children=torch.as_tensor(np.concatenate([edges[0], *diagram.tables], axis=None)),
        tables=torch.as_tensor(starts),
        possible=torch.as_tensor(diagram.possible),
        allowed=torch.as_tensor(allowed),
        columns=torch.tensor(columns, dtype=torch.long),
        facts=torch.tensor(facts, dtype=torch.long),
        constants=_to_pairs(np.log(constants)),
        likelihood=None if worlds is None else _to_pairs(log_likelihood(diagram, worlds)),
    )


def _to_pairs(values: np.ndarray) -> Tensor:
    """Float64 values as float32 pairs [2, ...] that sum to them: not every device has float64."""
    values = np.maximum(values, LOG_ZERO)
    high = values.astype(np.float32)
    return torch.as_tensor(np.stack([high, (values - high).astype(np.float32)]))


def _from_pairs(pairs: Tensor, dtype: torch.dtype) -> Tensor:
    return pairs[0] if dtype == pairs.dtype else pairs.to(dtype).sum(0)
