"""How a model sees loose objects: they fill the first slots, and the other tiles are zeros."""

import math

import torch
from torch import Tensor, nn

from vael_lib.extras.objects import reader
from vael_lib.extras.objects.relief import Reader, ReaderAndStyle
from vael_lib.extras.objects.stencils import Stencils
from vael_lib.logic.circuit import EvidenceLike
from vael_lib.logic.solver import Solver
from vael_lib.models.networks import Network
from vael_lib.models.rules import Rules
from vael_lib.models.spec import Spec, filled
from vael_lib.models.views import PerSlot, ViewSettings

NEVER = -1e6  # the logit of a class that a slot cannot show
BLACK = -30.0  # a pixel's logit
UNSEEN = 1e-4  # the weight of a count that no training picture had, for each step away from one


def pinned(logits: Tensor, present: Tensor, empty: tuple[int, ...]) -> Tensor:
    """Logits [B, slots, classes] that give `none` to the slots that are not `present`, only."""
    none = _mask(empty, logits)
    return logits.masked_fill(present[..., None] == none, NEVER)


class LooseSlots(PerSlot):
    """The finder has decided which slots hold `none`, so the networks never see or draw those."""

    def __init__(self, config: ViewSettings, spec: Spec) -> None:
        super().__init__(config, spec)
        assert spec.loose is not None
        self.loose, self.by_relief, self.by_reader = spec.loose, False, False

    def make_encoder(self, outputs: int, own: nn.Module | None) -> Network:
        """Photographs get a pretrained reader, and other objects of any colour a relief."""
        config, codes = self.config, 2 * (self.config.z_sym + self.config.z)
        ours = own is None and not config.encoder and outputs in (self.facts, codes)
        self.by_reader = ours and self.loose.photographs
        if self.by_reader:
            return reader.encoder(config, self.shape, outputs, self.loose.same_under)
        self.by_relief = not self.loose.photographs and ours and "colours" in self.loose.same_under
        if not self.by_relief:
            return super().make_encoder(outputs, own)
        if outputs == codes:
            return Network(config, [ReaderAndStyle(config, self.shape, self.loose.same_under)])
        return Network(config, [Reader(config, self.shape, self.loose.same_under, outputs)])

    def make_decoder(self, inputs: int, own: nn.Module | None) -> Network:
        """Stencils go with a relief, unless an object has several attributes to show."""
        if own is None and self.by_reader:
            return reader.decoder(self.config, self.shape, inputs)
        ours = own is None and inputs == self.config.z + self.facts
        if not (ours and self.by_relief) or self.spec.map.has_attributes:
            return super().make_decoder(inputs, own)
        self.pure_style = True
        stencils = Stencils(self.config.z, self.facts, self.shape, self.loose.same_under)
        return Network(self.config, [stencils])

    def encode(self, encoder: nn.Module, images: Tensor) -> Tensor:
        present = filled(images)
        rows = _rows(present)
        outputs = super().encode(encoder, self.split(images)[_padded(rows), None])[: len(rows), 0]
        every = outputs.new_zeros(present.numel(), outputs.shape[1]).index_copy(0, rows, outputs)
        return self.merge(every, len(images)) * present[..., None]

    def logits(self, outputs: Tensor, images: Tensor) -> Tensor:
        return pinned(outputs, filled(images), self.spec.empty)

    def for_decoder(self, logits: Tensor) -> Tensor:
        """The pixel error is mostly one of colour, which must not shape such symbols."""
        return logits.detach() if self.by_relief or self.by_reader else logits

    def decode(self, decoder: nn.Module, codes: Tensor) -> Tensor:
        world = codes[..., -self.facts :]
        present = (world * _mask(self.spec.empty, world)).sum(2) < 0.5
        rows = _rows(present)
        drawn = decoder(codes.flatten(0, 1)[_padded(rows)])[: len(rows)]
        drawn = torch.where(present.flatten()[rows, None, None, None], drawn, BLACK)
        every = drawn.new_full((present.numel(), *self.shape), BLACK)
        return self.merge(every.index_copy_(0, rows, drawn), len(codes))

    def occupied(self, images: Tensor) -> Tensor:
        return _rows(filled(images))

    def contested(self, log_symbols: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor]:
        """All objects are alike, whatever their slot, and none of them is `none`."""
        attributes, none = len(allowed) // self.spec.slots, _mask(self.spec.empty, allowed)
        objects = log_symbols.reshape(-1, attributes, self.facts)
        present = (objects[:, 0].exp() * none).sum(1) < 0.5
        if not present.any():
            return torch.zeros_like(objects), allowed[:attributes] & ~none
        return objects[present], allowed[:attributes] & ~none

    def features(self, model: nn.Module, images: Tensor) -> Tensor | None:
        trunk = next((part for part in model.modules() if isinstance(part, reader.Trunk)), None)
        if trunk is None:
            return None
        tiles = images[filled(images)]
        return trunk(tiles).features.unflatten(0, (reader.TURNS, len(tiles))).mean(0)

    def vary(self, images: Tensor) -> Tensor:
        rows = filled(images).flatten().nonzero().flatten()
        if self.by_reader or not len(rows):  # the reader varies what it sees
            return images
        tiles = self.split(images)[rows]
        if not self.by_relief:
            tiles = super().vary(tiles[:, None])[:, 0]
        if "turns" in self.loose.same_under:  # the finder has set them straight
            tiles = _sometimes(tiles, tiles.rot90(1, (2, 3)), 0.5)
            tiles = _sometimes(tiles, tiles.flip(2, 3), 0.5)
        if "mirrors" in self.loose.same_under:
            tiles = _sometimes(tiles, tiles.flip(3), 0.5)
        if "colours" in self.loose.same_under:
            tiles = _sometimes(tiles, _recoloured(tiles), 0.2)
        return self.merge(self.split(images).index_copy(0, rows, tiles), len(images))

    def imagine(self, rules: Rules, logits: Tensor, evidence: EvidenceLike) -> Tensor:
        """First a count, as likely as the data and the evidence make it, and then the objects."""
        slots = torch.arange(rules.slots, device=logits.device).expand(len(logits), -1)
        if not isinstance(rules.circuit, Solver):
            evidence = rules.circuit.condition(evidence)
        scores = [
            self._log_weight(count) + self._log_fit(rules, logits, slots < count, evidence)
            for count in range(rules.slots + 1)
        ]
        counts = torch.distributions.Categorical(logits=torch.stack(scores, 1)).sample()
        return rules.sample(pinned(logits, slots < counts[:, None], self.spec.empty), evidence)

    def _log_fit(
        self, rules: Rules, logits: Tensor, present: Tensor, evidence: EvidenceLike
    ) -> Tensor:
        """log P(evidence | those slots are filled), [B]. A solver tells only if it is possible."""
        logits = pinned(logits, present, self.spec.empty)
        if not isinstance(rules.circuit, Solver):
            return rules.log_prob(logits, evidence)
        return (logits * rules.sample(logits[:1], evidence)).sum((1, 2))

    def _log_weight(self, count: int) -> float:
        seen = {known: times for known, times in enumerate(self.loose.counts) if times}
        if count in seen:
            return math.log(seen[count])
        return math.log(UNSEEN) * min(abs(count - known) for known in seen)


def _mask(classes: tuple[int, ...], like: Tensor) -> Tensor:
    """Those classes, along the last dimension of a tensor."""
    return torch.tensor([k in classes for k in range(like.shape[-1])], device=like.device)


def _rows(present: Tensor) -> Tensor:
    """The filled slots of a batch, and empty ones up to two, which batch normalisation needs."""
    rows = present.flatten().nonzero().flatten()
    if len(rows) >= 2:
        return rows
    return torch.cat([rows, (~present).flatten().nonzero().flatten()])[:2]


def _padded(rows: Tensor) -> Tensor:
    """With some rows again, since convolutions are prepared anew for each size of batch."""
    return rows[torch.arange(len(rows) + -len(rows) % 8, device=rows.device) % len(rows)]


def _sometimes(tiles: Tensor, changed: Tensor, share: float) -> Tensor:
    chosen = torch.rand(len(tiles), 1, 1, 1, device=tiles.device) < share
    return torch.where(chosen, changed, tiles)


def _recoloured(tiles: Tensor) -> Tensor:
    """Each tile [B, C, H, W] with its channels shuffled and mixed, in other light."""
    count, channels, device = len(tiles), tiles.shape[1], tiles.device
    order = torch.rand(count, channels, device=device).argsort(1)
    noise = 0.25 * torch.randn(count, channels, channels, device=device)
    mixing = torch.eye(channels, device=device)[order] + noise - noise.mean(2, keepdim=True)
    mixed = torch.einsum("boc,bchw->bohw", mixing, tiles).clamp(0.01, 0.99)  # greys stay grey
    gamma = (torch.rand(count, 1, 1, 1, device=device) - 0.5).exp()
    return (mixed.log() * gamma).exp()
