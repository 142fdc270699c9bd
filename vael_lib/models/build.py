"""From a config to an untrained model."""

from torch import nn

from vael_lib.config import Config
from vael_lib.models.autoencoder import Autoencoder
from vael_lib.models.ccvae import CCVAE
from vael_lib.models.spec import Spec
from vael_lib.models.vael import VAEL
from vael_lib.randomness import seeded


def build_model(
    config: Config, spec: Spec, encoder: nn.Module | None = None, decoder: nn.Module | None = None
) -> Autoencoder:
    """The same arguments always give the same first weights. A user's own modules are copied."""
    kind = CCVAE if config.model == "ccvae" else VAEL
    with seeded(config.seed):
        return kind(spec, config, encoder=encoder, decoder=decoder)
