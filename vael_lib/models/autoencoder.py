"""What VAEL and CCVAE share: their inputs, and the interface that training and evaluation use."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from vael_lib.config import Config
from vael_lib.models.elbo import DONE, Objective, Stage
from vael_lib.models.networks import Network
from vael_lib.models.prior import NormalPrior
from vael_lib.models.spec import Spec


class Batch(NamedTuple):
    images: Tensor  # [B, slots, C, H, W] in [0, 1]
    labels: Tensor  # [B] into Spec.labels
    symbols: Tensor | None = None  # [k, groups]: true symbols of the first k rows, -1 if unknown


class Autoencoder(nn.Module, ABC):
    encoder: Network
    decoder: Network
    prior: NormalPrior

    def __init__(self, config: Config, spec: Spec) -> None:
        super().__init__()
        self.config, self.spec = config, spec

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @abstractmethod
    def objective(self, batch: Batch, stage: Stage = DONE) -> Objective:
        """The loss of a batch at some stage of training, and its terms."""

    def terms(self, batch: Batch) -> dict[str, Tensor]:
        return self.objective(batch).terms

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

    @abstractmethod
    def fit_prior(self, batches: Iterable[Batch]) -> None:
        """Fit the prior to the codes of some training data."""

    def agrees(self, images: Tensor, labels: Tensor) -> Tensor:
        """Whether the model's own reading of each image is its label."""
        return self.predict(images).argmax(1) == labels
