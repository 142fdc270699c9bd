"""Evidence, compiled to index tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from vael_lib.logic.compiler import Layer
from vael_lib.logic.evaluate import LOG_ZERO
from vael_lib.logic.text import Conjunction


@dataclass(frozen=True, eq=False, repr=False)
class Evidence:
    """What `Circuit.condition` returns: a row of evidence for each row of a batch, or one for all.

    Index it like a tensor to pick rows. Rows with the same evidence share their tables.
    """

    source: str  # the program that it belongs to
    conjunctions: tuple[Conjunction, ...]  # the distinct ones, then an empty one
    rows: Tensor  # [rows], into `conjunctions`
    layers: tuple[Layer, ...]
    children: tuple[Tensor, ...]  # for each layer, [conjunctions, width, outcomes]
    constants: Tensor  # `split` log-probabilities of the numeric layers' outcomes
    likelihood: Tensor | None  # `split` log P(conjunction | world), for a small program

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Tensor | slice | int | Sequence[int]) -> "Evidence":
        return replace(self, rows=self.rows[index].reshape(-1))

    def __repr__(self) -> str:
        return f"Evidence(rows={len(self)})"

    def to(self, device: torch.device | str) -> "Evidence":
        if self.rows.device == torch.device(device):
            return self
        return replace(
            self,
            rows=self.rows.to(device),
            children=tuple(table.to(device) for table in self.children),
            constants=self.constants.to(device),
            likelihood=None if self.likelihood is None else self.likelihood.to(device),
        )

    def tables(self, batch: int) -> list[Tensor]:
        """For each layer, the rows' children [B, width, outcomes]."""
        return [table.index_select(0, self.rows).expand(batch, -1, -1) for table in self.children]


def log_constants(layers: Sequence[Layer]) -> Tensor:
    return split(np.log([value for layer in layers for value in layer.probabilities]))


def split(values: np.ndarray) -> Tensor:
    """Float64 values as float32 pairs [2, ...] that sum to them: not every device has float64.

    The pairs are kept as their bits, in integers, so that `model.half()` cannot round them.
    """
    values = np.maximum(values, LOG_ZERO)
    high = values.astype(np.float32)
    return torch.as_tensor(np.stack([high, (values - high).astype(np.float32)]).view(np.int32))


def join(pairs: Tensor, dtype: torch.dtype) -> Tensor:
    pairs = pairs.view(torch.float32)
    return pairs[0] if dtype == pairs.dtype else pairs.to(dtype).sum(0)
