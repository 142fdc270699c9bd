"""A pretrained network from timm's hub, as an encoder."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vael_lib.errors import VaelError, did_you_mean

_pretrained = ContextVar("pretrained", default=True)


@contextmanager
def blank() -> Iterator[None]:
    """Build backbones without their hub's weights, where a run's own are about to be loaded."""
    token = _pretrained.set(False)
    try:
        yield
    finally:
        _pretrained.reset(token)


class Backbone(nn.Module):
    """Views in [0, 1] -> features. It scales and normalises them as the network was trained."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, size: int | None = None) -> None:
        super().__init__()
        self.network = _create(name)
        expected = self.network.pretrained_cfg
        assert isinstance(expected, dict)
        self.size = (size, size) if size else tuple(expected["input_size"][1:])
        self.register_buffer("mean", torch.tensor(expected["mean"]).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(expected["std"]).view(-1, 1, 1))

    def forward(self, views: Tensor) -> Tensor:
        scaled = F.interpolate(views, self.size, mode="bilinear")
        return self.network((scaled - self.mean) / self.std)  # grey broadcasts to three channels


def _create(name: str) -> nn.Module:
    try:
        import timm
    except ImportError:
        raise VaelError(
            f"The encoder timm:{name} needs timm. Install it, or the kit's extra `timm`."
        ) from None
    known = timm.list_pretrained()
    if name not in known and name not in timm.list_models():
        near = did_you_mean(name, known)
        hint = near if near.endswith("?") else " timm.list_pretrained() names those that it has."
        raise VaelError(f"timm has no model {name!r}.{hint}")
    try:
        return timm.create_model(name, pretrained=_pretrained.get(), num_classes=0)
    except (OSError, RuntimeError) as error:
        raise VaelError(
            f"Cannot get the weights of timm:{name} ({str(error).splitlines()[0]}). Training "
            "downloads them once, so it needs the network or Hugging Face's cache."
        ) from error
