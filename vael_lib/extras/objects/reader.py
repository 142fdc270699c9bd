"""The networks for objects in photographs: a pretrained reader, and a small decoder.

Few labels go far if the reader practises on turned, mirrored and recoloured objects. But a turned 6
is a 9. So its last layer is told which change was made, and may learn to answer otherwise for it.
A `same_under` fact says that it need not.
"""

import math
from itertools import permutations
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vael_lib.models import backbone, networks
from vael_lib.models.networks import Network
from vael_lib.models.own_networks import OwnNetwork
from vael_lib.models.spec import Shape
from vael_lib.models.views import ViewSettings

PRETRAINED = "resnet18.a1_in1k"
STAGES = 3  # of its four. The first keeps its weights
DIRECTIONS = 8  # in which an object may point
TURNS = 4  # looks at a tile outside training, each a quarter turn further
ORDERS = list(permutations(range(3)))  # of the colour channels
POSES, COLOURINGS = 2 * DIRECTIONS, 2 * len(ORDERS)  # also mirrored, and also as a negative
NEGATIVE = 0.2  # the share of such tiles
EXCEPTIONS = 0.05  # how fast the answers to changed objects may part from those to plain ones
QUIET = -6.0  # the log-variance of z_sym, since noise drowns what few labels say
SMALL = 24  # the pixels a side that the style and the decoder have


class Changes(NamedTuple):
    """What was done to each tile of a batch."""

    direction: Tensor
    mirrored: Tensor
    order: Tensor
    negative: Tensor

    @classmethod
    def random(cls, count: int, device: torch.device) -> "Changes":
        direction, mirrored, order = (
            torch.randint(choices, (count,), device=device)
            for choices in (DIRECTIONS, 2, len(ORDERS))
        )
        negative = torch.rand(count, device=device) < NEGATIVE
        return cls(direction, mirrored, order, negative.long())

    def told(self, same_under: tuple[str, ...]) -> Tensor:
        """Those that may alter a symbol, as flags [B, POSES + COLOURINGS]."""
        direction = self.direction * ("turns" not in same_under)
        pose = direction + DIRECTIONS * self.mirrored * ("mirrors" not in same_under)
        colouring = (self.order + len(ORDERS) * self.negative) * ("colours" not in same_under)
        return torch.cat([F.one_hot(pose, POSES), F.one_hot(colouring, COLOURINGS)], 1).float()


class Seen(NamedTuple):
    tiles: Tensor  # [B, C, H, W], unchanged
    features: Tensor  # [looks x B, features]
    changes: Changes  # of each of those looks


class Trunk(nn.Module):
    """The pretrained layers. They see one changed tile in training, and four turns of it after."""

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        whole = backbone.create(PRETRAINED)
        layers = list(whole.children())[: 4 + STAGES]  # after the four of its stem
        self.layers = nn.Sequential(*layers).to(memory_format=torch.channels_last)
        self.layers[:5].requires_grad_(False)
        self.pretrained_cfg = about = vars(whole)["pretrained_cfg"]  # for the run's notice
        self.width = vars(whole)["feature_info"][STAGES]["num_chs"]
        self.register_buffer("mean", torch.tensor(about["mean"]).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(about["std"]).view(-1, 1, 1))

    def forward(self, tiles: Tensor) -> Seen:
        looks = tiles.expand(-1, 3, -1, -1)
        if self.training:
            changes = Changes.random(len(tiles), tiles.device)
            looks = _moved(_recoloured(looks, changes), changes)
        else:
            quarters = torch.arange(TURNS, device=tiles.device).repeat_interleave(len(tiles))
            changes = Changes(quarters * DIRECTIONS // TURNS, *[torch.zeros_like(quarters)] * 3)
            looks = torch.cat([looks.rot90(quarter, (2, 3)) for quarter in range(TURNS)])
        looks = ((looks - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        return Seen(tiles, self.layers(looks).mean((2, 3)), changes)


class Answer(nn.Module):
    """Features -> outputs, as the mean over the looks at a tile."""

    def __init__(self, features: int, outputs: int, same_under: tuple[str, ...]) -> None:
        super().__init__()
        self.same_under = same_under
        self.norm, self.usual = nn.BatchNorm1d(features), nn.Linear(features, outputs)
        self.usual.weight.data *= 0.1
        self.exceptions = nn.Parameter(torch.zeros(POSES + COLOURINGS, features, outputs))

    def forward(self, seen: Seen) -> Tensor:
        features, told = self.norm(seen.features), seen.changes.told(self.same_under)
        exceptions = torch.einsum("bc,bf,cfo->bo", told, features, self.exceptions)
        outputs = self.usual(features) + EXCEPTIONS * exceptions
        return outputs.unflatten(0, (-1, len(seen.tiles))).mean(0)


class Codes(nn.Module):
    """Features -> the means of z_sym and z, and then their log-variances."""

    def __init__(self, config: ViewSettings, channels: int, symbols: Answer) -> None:
        super().__init__()
        self.symbols = symbols
        self.style = networks.encoder(config, (channels, SMALL, SMALL), 2 * config.z)

    def forward(self, seen: Seen) -> Tensor:
        symbols = self.symbols(seen)
        mean, log_var = self.style(F.adaptive_avg_pool2d(seen.tiles, SMALL)).chunk(2, 1)
        return torch.cat([symbols, mean, torch.full_like(symbols, QUIET), log_var], 1)


def encoder(
    config: ViewSettings, tile: Shape, outputs: int, same_under: tuple[str, ...]
) -> Network:
    """`outputs` are the two codes' means and log-variances, or else logits."""
    trunk = Trunk()
    if outputs != 2 * (config.z_sym + config.z):
        return OwnNetwork(config, [trunk, Answer(trunk.width, outputs, same_under)], tile)
    symbols = Answer(trunk.width, config.z_sym, same_under)
    return OwnNetwork(config, [trunk, Codes(config, tile[0], symbols)], tile)


def decoder(config: ViewSettings, tile: Shape, inputs: int) -> Network:
    """It draws only an object's shape and colours."""
    small = networks.decoder(config, (tile[0], SMALL, SMALL), inputs)
    return Network(config, [*small, nn.Upsample(tile[1:], mode="bilinear")])


def _recoloured(tiles: Tensor, changes: Changes) -> Tensor:
    """Also in other light."""
    orders = torch.tensor(ORDERS, device=tiles.device)[changes.order]
    tiles = tiles.take_along_dim(orders[:, :, None, None], 1)
    tiles = torch.where(changes.negative[:, None, None, None] > 0, 1 - tiles, tiles)
    gamma, gain, tint = _noise(tiles, 1, 1, 1), _noise(tiles, 1, 1, 1), _noise(tiles, 3, 1, 1)
    return (tiles.clamp(min=0.01) ** (0.4 * gamma).exp() * (1 + 0.2 * gain + 0.1 * tint)).clamp(
        0, 1
    )


def _moved(tiles: Tensor, changes: Changes) -> Tensor:
    """Also shifted and stretched a little. What comes into view is grey."""
    angle = (changes.direction + _noise(tiles) / 2) * 2 * math.pi / DIRECTIONS
    turn = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)
    stretch = (0.15 * _noise(tiles, 1, 1) + 0.08 * _noise(tiles, 2, 1)).exp()
    stretch[:, 0] *= 1 - 2 * changes.mirrored[:, None]
    affine = torch.cat([stretch * turn, 0.1 * _noise(tiles, 2, 1)], 2)
    grid = F.affine_grid(affine, list(tiles.shape), align_corners=False)
    return F.grid_sample(tiles - 0.5, grid, align_corners=False) + 0.5


def _noise(tiles: Tensor, *shape: int) -> Tensor:
    """From -1 to 1, for each tile."""
    return 2 * torch.rand(len(tiles), *shape, device=tiles.device) - 1
