"""What m_gen misses: whether samples are varied, clear, and spread over the worlds."""

import torch
from torch import Tensor

from vael_lib.tasks.judges import Judge

NEIGHBOURS = 3


def compare(images: Tensor, real: Tensor, judge: Judge) -> dict[str, float]:
    """Scores of the tiles of `images` [N, slots, C, H, W] against those of real images."""
    tiles = images.flatten(0, 1)
    own, theirs = judge.features(tiles), judge.features(real.flatten(0, 1))
    return {
        "precision": covered(own, theirs),
        "recall": covered(theirs, own),
        "faint": float((tiles.flatten(1).amax(1) < 0.8).double().mean()),
        "sharpness": float(tiles.diff(dim=-1).square().mean().sqrt()),
        "unclear": float((judge.network[-1](own).softmax(1).amax(1) < 0.9).double().mean()),
    }


def covered(points: Tensor, reference: Tensor) -> float:
    """The share of points within some reference point's distance to its third neighbour."""
    k = min(NEIGHBOURS + 1, len(reference))  # a point is its own nearest neighbour
    radii = torch.cdist(reference, reference).kthvalue(k, 1).values
    return float((torch.cdist(points, reference) <= radii).any(1).double().mean())


def evenness(symbols: Tensor, labels: Tensor, worlds: list[int]) -> float:
    """The mean over labels of exp(entropy of the worlds drawn) / the worlds that fit the label."""
    total = 0.0
    for label, possible in enumerate(worlds):
        if len(own := symbols[labels == label]):
            counts = own.unique(dim=0, return_counts=True)[1]
            total += float(torch.special.entr(counts / len(own)).sum().exp()) / possible
    return total / len(worlds)
