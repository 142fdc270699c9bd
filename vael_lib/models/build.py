"""From a config to an untrained model."""

from vael_lib.config import Config
from vael_lib.models.base import Autoencoder, Spec
from vael_lib.models.ccvae import CCVAE
from vael_lib.models.vael import VAEL
from vael_lib.randomness import seeded


def build_model(config: Config, spec: Spec) -> Autoencoder:
    """The same config and spec always give the same first weights."""
    with seeded(config.seed):
        return (CCVAE if config.model == "ccvae" else VAEL)(config, spec)
