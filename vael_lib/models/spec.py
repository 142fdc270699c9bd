"""All that a model knows of its task."""

from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor

from vael_lib.logic.limits import Limits
from vael_lib.models.slots import Slots

Shape = tuple[int, int, int]  # channels, height, width


@dataclass(frozen=True)
class Spec:
    """It is stored beside the weights. The defaults are what format 1 meant."""

    tile: Shape  # one slot of an image
    slots: int
    classes: tuple[str, ...]
    labels: tuple[str, ...]
    program: str
    constraint: str | None = None
    open_labels: bool = False
    layout: Slots | None = None
    limits: Limits = field(default_factory=Limits)
    usual: tuple[list[float], list[float]] | None = None  # the least and most `looks` in training

    @property
    def map(self) -> Slots:
        """The map that the model was trained with."""
        return self.layout or Slots.in_a_row(self.slots)

    @property
    def picture(self) -> Shape:
        channels, height, width = self.tile
        return channels, height * self.map.rows, width * self.map.columns


class HasSpec(Protocol):
    """A `Task`."""

    @property
    def spec(self) -> Spec: ...


def looks(tiles: Tensor) -> Tensor:
    """The brightness and the contrast of tiles: [..., C, H, W] -> [..., 2]."""
    pixels = tiles.flatten(-3)
    return torch.stack([pixels.mean(-1), pixels.std(-1)], -1)
