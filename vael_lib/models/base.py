"""What VAEL and CCVAE share: their inputs, their interface, and the terms of a VAE's objective."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vael_lib.config import Config
from vael_lib.models.networks import Network, Shape


@dataclass(frozen=True)
class Spec:
    """All that a model knows of its task. It is stored beside the weights."""

    tile: Shape  # one slot of an image
    slots: int
    classes: tuple[str, ...]
    labels: tuple[str, ...]
    program: str
    constraint: str | None = None
    open_labels: bool = False


class Batch(NamedTuple):
    images: Tensor  # [B, slots, C, H, W] in [0, 1]
    labels: Tensor  # [B] into Spec.labels
    symbols: Tensor | None = None  # [k, slots]: true symbols of the first k rows, -1 if unknown


class Autoencoder(nn.Module, ABC):
    """The interface that training and evaluation use."""

    encoder: Network
    decoder: Network

    def __init__(self, config: Config, spec: Spec) -> None:
        super().__init__()
        self.config, self.spec = config, spec

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @abstractmethod
    def terms(self, batch: Batch) -> dict[str, Tensor]:
        """The objective's terms by name, each a mean over the batch. Lower is better."""

    @abstractmethod
    def weights(self, step: float = math.inf) -> dict[str, float]:
        """Each term's weight at a training step, or after all warm-up."""

    @abstractmethod
    def predict(self, images: Tensor) -> Tensor:
        """log P(label | image), [B, labels]."""

    @abstractmethod
    def reconstruct(self, images: Tensor) -> Tensor:
        """Encode and decode, without the label."""

    @abstractmethod
    def generate(self, labels: Tensor) -> Tensor:
        """An image from the prior for each label."""

    @abstractmethod
    def follow(self, first: Tensor, labels: Tensor) -> Tensor:
        """Whole images that begin with the slots `first` and have the given labels."""

    def agrees(self, images: Tensor, labels: Tensor) -> Tensor:
        """Whether the model's own reading of each image is its label."""
        return self.predict(images).argmax(1) == labels

    def finish(self, batches: Iterable[Batch]) -> None:
        """Fit whatever needs the trained networks, on some training data."""


def reconstruction_loss(logits: Tensor, images: Tensor, likelihood: str) -> Tensor:
    """-log p(x | z) of Eq. 12 for each image, less its constant. Scales are 1."""
    if likelihood == "bernoulli":
        loss = F.binary_cross_entropy_with_logits(logits, images, reduction="none")
    elif likelihood == "laplace":
        loss = (logits.sigmoid() - images).abs()
    else:
        return F.mse_loss(logits.sigmoid(), images, reduction="none").sum((1, 2, 3, 4)) / 2
    return loss.sum((1, 2, 3, 4))


def gaussian_kl(mean: Tensor, log_var: Tensor) -> Tensor:
    """KL(N(mean, exp(log_var)) || N(0, 1)) in closed form, summed over all but the batch."""
    return (mean.square() + log_var.exp() - 1 - log_var).flatten(1).sum(1) / 2


def reparametrise(mean: Tensor, log_var: Tensor) -> Tensor:
    return mean + (log_var / 2).exp() * torch.randn_like(mean)


def join(images: Tensor, dim: int = -1) -> Tensor:
    """[B, slots, C, H, W] -> [B, C, H, W x slots], or stacked with `dim` -2."""
    return torch.cat(images.unbind(1), dim)


def cut(images: Tensor, slots: int, dim: int = -1) -> Tensor:
    """The inverse of `join`."""
    return torch.stack(images.chunk(slots, dim), 1)
