"""What a model's networks see at a time: the whole image, or one slot of it."""

from typing import cast

from torch import Tensor, nn

from vael_lib.errors import VaelError
from vael_lib.logic.circuit import EvidenceLike
from vael_lib.models import networks, own_networks
from vael_lib.models.augment import AugmentSettings, augmented
from vael_lib.models.prior import LatentSettings
from vael_lib.models.rules import Rules
from vael_lib.models.slots import cut, join
from vael_lib.models.spec import Shape, Spec


class ViewSettings(own_networks.OwnNetworkSettings, LatentSettings):
    per_slot: bool = False
    tie_style: bool = False


class View:
    """It owns encoding, decoding and style, which is the `z` of each view. It has no weights."""

    any_slots: bool  # whether a program may have another number of slots than training had
    one_style: bool  # whether all the slots of a generated image share one `z`
    pure_style = False  # whether a `z` suits every symbol as it is
    shape: Shape  # of one view
    facts: int  # in one view: its slots times the classes

    def __init__(self, config: ViewSettings, spec: Spec) -> None:
        self.config, self.spec = config, spec

    def count(self, slots: int) -> int:
        """The views of an image with so many slots."""
        raise NotImplementedError

    def split(self, images: Tensor) -> Tensor:
        """[B, slots, C, H, W] -> [B x views, C, H, W]."""
        raise NotImplementedError

    def merge(self, views: Tensor, images: int) -> Tensor:
        """The inverse of `split`, for a batch of so many images."""
        raise NotImplementedError

    def make_encoder(self, outputs: int, own: nn.Module | None) -> networks.Network:
        """One view -> [outputs]. `own` is the user's module, if there is one."""
        if own is None and not self.config.encoder:
            return networks.encoder(self.config, self.shape, outputs)
        return own_networks.encoder(self.config, self.shape, outputs, own)

    def make_decoder(self, inputs: int, own: nn.Module | None) -> networks.Network:
        """[inputs] -> one view's pixel logits."""
        if own is None:
            return networks.decoder(self.config, self.shape, inputs)
        return own_networks.decoder(self.config, self.shape, inputs, own)

    def encode(self, encoder: nn.Module, images: Tensor) -> Tensor:
        """[B, slots, C, H, W] -> [B, views, outputs]."""
        if images.shape[2:] != self.spec.tile:
            raise VaelError(
                f"Expected images shaped [B, slots, {str(list(self.spec.tile))[1:]}, as a split's "
                f"images() gives them, not {list(images.shape)}."
            )
        return encoder(self.split(images)).unflatten(0, (len(images), -1))

    def logits(self, outputs: Tensor, images: Tensor) -> Tensor:
        """A network's outputs for the images, [B, views, facts] -> [B, slots, classes]."""
        return outputs.view(len(outputs), -1, len(self.spec.classes))

    def decode(self, decoder: nn.Module, codes: Tensor) -> Tensor:
        """[B, views, inputs] -> pixel logits [B, slots, C, H, W]."""
        return self.merge(decoder(codes.flatten(0, 1)), len(codes))

    def styled(self, symbols: Tensor) -> Tensor:
        """Of a generated image's symbols [B, slots], those that get a `z` of their own."""
        return symbols[:, :1] if self.one_style else symbols

    def imagine(self, rules: Rules, logits: Tensor, evidence: EvidenceLike) -> Tensor:
        """Worlds for new images, from the prior's logits [B, slots, classes]."""
        return rules.sample(logits, evidence)

    # The paper needs none of these. vael-plus calls them, and loose objects change them.

    def vary(self, images: Tensor) -> Tensor:
        """Training images, changed in the ways that the settings allow."""
        return augmented(images, cast(AugmentSettings, self.config))

    def for_decoder(self, logits: Tensor) -> Tensor:
        """The logits that training draws the decoder's world from."""
        return logits

    def occupied(self, images: Tensor) -> Tensor | slice:
        """The rows of `split(images)` that show something."""
        return slice(None)

    def contested(self, log_symbols: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor]:
        """Of the groups' distributions and their classes, those that the networks decide."""
        return log_symbols, allowed

    def features(self, model: nn.Module, images: Tensor) -> Tensor | None:
        """What a pretrained reader sees in the occupied slots, [rows, features], if it has one."""
        return None


class WholeImage(View):
    """The paper's view of MNIST: all the slots at once, laid out in `rows`."""

    any_slots, one_style = False, True

    def __init__(self, config: ViewSettings, spec: Spec, rows: int | None = None) -> None:
        super().__init__(config, spec)
        channels, height, width = spec.tile
        self.rows = rows or spec.map.rows
        self.shape = channels, height * self.rows, width * spec.slots // self.rows
        self.facts = len(spec.classes) * spec.slots

    def count(self, slots: int) -> int:
        return 1

    def split(self, images: Tensor) -> Tensor:
        return join(images, self.rows)

    def merge(self, views: Tensor, images: int) -> Tensor:
        return cut(views, self.spec.slots, self.rows)


class PerSlot(View):
    """One encoder and one decoder serve each slot in turn."""

    any_slots = True

    def __init__(self, config: ViewSettings, spec: Spec) -> None:
        super().__init__(config, spec)
        self.shape, self.facts, self.one_style = spec.tile, len(spec.classes), config.tie_style

    def count(self, slots: int) -> int:
        return slots

    def split(self, images: Tensor) -> Tensor:
        return images.flatten(0, 1)

    def merge(self, views: Tensor, images: int) -> Tensor:
        return views.unflatten(0, (images, -1))
