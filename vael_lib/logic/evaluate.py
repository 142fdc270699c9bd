"""Walks over a layered diagram: one gather and one reduction a layer, all in log space."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from vael_lib.logic.diagram import Diagram

# Stands for log 0. It is finite, so that no gradient is NaN, and its exp is exactly 0.
LOG_ZERO = -1e30
# Stands for the log-probability of a logit of -inf. It is far above LOG_ZERO, so that a walk still
# prefers a world that the logits rule out to one that the evidence rules out.
FLOOR = -1e20


def settle(log_p: Tensor) -> Tensor:
    """Give whatever is impossible the value LOG_ZERO and no gradient."""
    return log_p.masked_fill(log_p < FLOOR / 2, LOG_ZERO)


def log_sum(terms: Tensor, dim: int) -> Tensor:
    """logsumexp for finite terms. Many go by exp2: on a CPU, exp is slow wherever it underflows."""
    if terms.numel() < 2000:
        return terms.logsumexp(dim)
    top = terms.detach().amax(dim, keepdim=True)
    return (terms - top).mul_(math.log2(math.e)).exp2_().sum(dim).log() + top.squeeze(dim)


def gumbel(like: Tensor, generator: torch.Generator | None) -> Tensor:
    """Finite Gumbel noise. The generator may live on another device than the result."""
    device = like.device if generator is None else generator.device
    uniform = torch.rand(like.shape, dtype=like.dtype, device=device, generator=generator)
    return uniform.clamp_(min=torch.finfo(like.dtype).tiny).log_().neg_().log_().neg_().to(like)


def softmax(scores: Tensor, temperature: float = 1.0) -> Tensor:
    """Along dimension 1, shifted so that no dead end's score overflows at a low temperature."""
    if temperature != 1:
        scores = (scores - scores.detach().amax(1, keepdim=True)) / temperature
    return scores.softmax(1)


def _leaves(like: Tensor) -> Tensor:
    """The values [2] of false and true."""
    return torch.arange(1, -1, -1, dtype=like.dtype, device=like.device) * LOG_ZERO


class Walk:
    """The way up, and then down, where each row of a batch has a diagram of its own.

    Tensors are [edges, B], layer after layer and node after node. A step in a deep diagram costs
    more to start than to do, so whatever needs no order is done for all layers at once.
    """

    def __init__(
        self,
        shapes: Sequence[tuple[int, int]],  # each layer's nodes and outcomes
        edges: Tensor,  # [2, edges]: each one's parent in its layer, and its column of `weights`
        children: Tensor,  # [edges, B]
        weights: Tensor,  # [B, outcomes]: log-probabilities, with the layers end to end
        maximise: int = 0,  # so many top layers take their best outcome in place of the sum
    ) -> None:
        self.shapes, self.sizes = shapes, [nodes * arity for nodes, arity in shapes]
        (self.parents, self.outcomes), self.weights = edges, weights
        self.children = children.expand(-1, len(weights)).split(self.sizes)
        terms = weights.T.contiguous().index_select(0, self.outcomes).split(self.sizes)
        values, self.scores = _leaves(weights)[:, None].expand(2, len(weights)), []
        for index in reversed(range(len(shapes))):
            # Each edge's log P(outcome and evidence | node)
            self.scores.append(values.gather(0, self.children[index]) + terms[index])
            by_node = self.scores[-1].view(*shapes[index], len(weights))
            values = by_node.amax(1) if index < maximise else log_sum(by_node, 1)
        self.log_p = values[1]

    def best(self, noise: Tensor | None = None) -> Tensor:
        """Follow the best edge down from the root. Returns the outcomes one-hot, like `weights`."""
        with torch.no_grad():
            return self.flow(_first_best, noise)

    def flow(self, share: Callable[[Tensor], Tensor], noise: Tensor | None = None) -> Tensor:
        """Pour a unit of mass in at the root. Returns how much takes each outcome, like `weights`.

        `share` turns scores [nodes, outcomes, B] into the shares in which a node splits its mass.
        """
        scores, batch = torch.cat(self.scores[::-1]), len(self.weights)
        if noise is not None:
            scores = scores + noise.T.contiguous().index_select(0, self.outcomes)
        runs = [(sum(n for n, _ in run), k) for k, run in groupby(self.shapes, lambda s: s[1])]
        parts = zip(scores.split([nodes * arity for nodes, arity in runs]), runs, strict=True)
        shares = torch.cat([share(part.view(*run, batch)).flatten(0, 1) for part, run in parts])

        widths = [*(nodes for nodes, _ in self.shapes[1:]), 2]
        empty = scores.new_zeros(sum(widths), batch).split(widths)
        mass, taken = (_leaves(scores) == 0).to(scores.dtype)[:, None].expand(2, batch), []
        for parents, part, children, below in zip(
            self.parents.split(self.sizes),
            shares.split(self.sizes),
            self.children,
            empty,
            strict=True,
        ):
            taken.append(mass.index_select(0, parents) * part)
            mass = below.scatter_add(0, children, taken[-1])
        totals = scores.new_zeros(self.weights.shape[::-1])
        return totals.index_add(0, self.outcomes, torch.cat(taken)).T


def _first_best(scores: Tensor) -> Tensor:
    return torch.zeros_like(scores).scatter_(1, scores.max(1, keepdim=True).indices, 1.0)


class SharedWalk:
    """The faster way up for one conjunction's diagram, which the whole batch shares.

    Where many nodes have one way on, as in a puzzle, they go first and skip the sum.
    """

    def __init__(
        self, diagram: Diagram, columns: np.ndarray, roots: np.ndarray, device: torch.device
    ) -> None:
        """`columns` says where each outcome of each layer is in the table of weights."""
        place, own = np.arange(2), columns
        children, rows = [], []  # for each layer from the bottom up: plain nodes, then the others
        for table in reversed(diagram.children()):
            table, (own, layer) = place[table], np.split(own, [-table.shape[1]])
            passing = (table == table[:, :1]).all(axis=1) & (table[:, 0] > 0)
            plain = passing | (np.count_nonzero(table, axis=1) < 2)
            plain &= plain.mean() > 1 / 3
            place = np.argsort(np.argsort(~plain, kind="stable"))
            children += [table[plain].max(axis=1), table[~plain].T.ravel()]
            # Where every outcome leads to the same node, their probabilities sum to 1: row -1.
            rows += [np.where(passing, -1, layer[table.argmax(axis=1)])[plain], layer]
        self.sizes, flat = [len(part) for part in rows], np.concatenate([own[:0], *rows])
        self.padding = int((flat < 0).any())
        self.rows, self.roots, *self.children = (
            torch.tensor(part, device=device)
            for part in (flat + self.padding, place[roots], *children)
        )

    def __call__(self, table: Tensor) -> Tensor:
        """The log-probabilities [B, roots], for a table [rows, B] of normalised weights."""
        if self.padding:
            table = torch.nn.functional.pad(table, (0, 0, 1, 0))
        weights = table.index_select(0, self.rows).mul_(math.log2(math.e)).split(self.sizes)
        values = _leaves(table)[:, None].expand(2, table.shape[1])  # [nodes, B], to the base 2
        for n in range(0, len(weights), 2):
            (plain, others), parts = self.children[n : n + 2], []
            if len(plain):
                parts.append(values.index_select(0, plain).add_(weights[n]))
            if len(others):
                terms = values.index_select(0, others).unflatten(0, (self.sizes[n + 1], -1))
                terms = terms + weights[n + 1].unsqueeze(1)
                top = terms.detach().amax(0)
                parts.append(terms.sub_(top).exp2_().sum(0).log2().add_(top))
            values = torch.cat(parts) if len(parts) > 1 else parts[0]
        return values.index_select(0, self.roots).mul_(math.log(2)).T
