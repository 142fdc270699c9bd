"""Passes over a layered diagram: one gather and one reduction a layer, all in log space."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

# Stands for log 0. It is finite, so that no gradient is NaN, and its exp is exactly 0.
LOG_ZERO = -1e30
# Stands for the log-probability of a logit of -inf. It is far above LOG_ZERO, so that a walk still
# prefers a world that the logits rule out to one that the evidence rules out.
FLOOR = -1e20


def settle(log_p: Tensor) -> Tensor:
    """Give whatever is impossible the value LOG_ZERO and no gradient."""
    return log_p.masked_fill(log_p < FLOOR / 2, LOG_ZERO)


def log_sum(terms: Tensor, dim: int) -> Tensor:
    """logsumexp for finite terms, by way of exp2: on a CPU, exp is slow wherever it underflows."""
    top = terms.detach().amax(dim, keepdim=True)
    return (terms - top).mul_(math.log2(math.e)).exp2_().sum(dim).log() + top.squeeze(dim)


def _leaves(like: Tensor) -> Tensor:
    """The values [2] of false and true."""
    return torch.arange(1, -1, -1, dtype=like.dtype, device=like.device) * LOG_ZERO


def shared_values(children: Sequence[Tensor], weights: Sequence[Tensor], logits: Tensor) -> Tensor:
    """log P(node) as [nodes, B] for the top layer of a diagram that all rows share.

    For each layer, children is [outcomes, nodes] and weights is [B, outcomes].
    """
    values = _leaves(logits)[:, None].expand(2, len(logits))
    for table, weight in zip(children[::-1], weights[::-1], strict=True):
        terms = values.index_select(0, table.flatten()).unflatten(0, table.shape)
        values = log_sum(terms + weight.T.contiguous()[:, None], 0)
    return values


def edge_scores(
    children: Sequence[Tensor], weights: Sequence[Tensor], logits: Tensor, maximise: int = 0
) -> tuple[list[Tensor], Tensor]:
    """Each edge's log P(outcome and evidence | node), and log P(evidence) [B].

    For each layer, children and the scores are [B, width, outcomes]. The top `maximise` layers
    take their best outcome in place of the sum.
    """
    values = _leaves(logits).expand(len(logits), 2)
    scores = []
    for index in reversed(range(len(children))):
        table = children[index]
        scores.append(values.gather(1, table.flatten(1)).view_as(table) + weights[index][:, None])
        values = scores[-1].amax(2) if index < maximise else log_sum(scores[-1], 2)
    return scores[::-1], values[:, 1]


def walk(children: Sequence[Tensor], scores: Sequence[Tensor]) -> list[Tensor]:
    """Follow the best edge down from the root: for each layer, the outcome [B]."""
    rows = torch.arange(len(children[0]), device=children[0].device)
    node, outcomes = torch.ones_like(rows), []
    for table, score in zip(children, scores, strict=True):
        outcomes.append(score.detach()[rows, node].argmax(1))
        node = table[rows, node, outcomes[-1]]
    return outcomes


def flow(children: Sequence[Tensor], scores: Sequence[Tensor]) -> list[Tensor]:
    """Pour a unit of mass in at the root, and split it at each node by a softmax of the scores.

    Returns for each layer the mass [B, outcomes] that takes each outcome.
    """
    mass = (_leaves(scores[0]) == 0).to(scores[0].dtype).expand(len(scores[0]), 2)
    taken = []
    for index, (table, score) in enumerate(zip(children, scores, strict=True)):
        edges = mass[:, :, None] * score.softmax(2)
        taken.append(edges.sum(1))
        if index + 1 < len(children):
            mass = edges.new_zeros(children[index + 1].shape[:2])
            mass = mass.scatter_add(1, table.flatten(1), edges.flatten(1))
    return taken


def gumbel(like: Tensor, generator: torch.Generator | None) -> Tensor:
    """Finite Gumbel noise. The generator may live on another device than the result."""
    device = like.device if generator is None else generator.device
    uniform = torch.rand(like.shape, dtype=like.dtype, device=device, generator=generator)
    return uniform.clamp_(min=torch.finfo(like.dtype).tiny).log_().neg_().log_().neg_().to(like)
