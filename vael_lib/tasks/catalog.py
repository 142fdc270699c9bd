"""From a config to its task."""

from collections.abc import Callable
from pathlib import Path

from vael_lib.config import Config
from vael_lib.errors import VaelError
from vael_lib.tasks import mario, mnist
from vael_lib.tasks.mnist_source import SUBSET
from vael_lib.tasks.task import Task

BUILT_IN: dict[str, Callable[[Config], Task]] = {
    "mnist": lambda config: mnist.two_digits(config.data_fraction, config.images_per_pair),
    "mnist3": lambda config: mnist.three_values(config.data_fraction, config.images_per_pair),
    "mnist-long": lambda config: mnist.long_sums(config.data_fraction),
    "mario": lambda config: mario.moves(config.data_fraction),
    "mario-held-out": lambda config: mario.moves(config.data_fraction, hold_out_scenery=True),
}


def load_task(config: Config) -> Task:
    """Build the config's data set, or read it from the cache or from the user's folder."""
    if config.images_per_pair and config.task not in ("mnist", "mnist3"):
        raise VaelError("images_per_pair applies only to the tasks mnist and mnist3.")
    if config.task not in BUILT_IN:
        from vael_lib.tasks.folder import load_folder

        if config.data_fraction < 1:
            raise VaelError("data_fraction applies only to the built-in tasks.")
        return load_folder(Path(config.task))
    task = BUILT_IN[config.task](config)
    if config.full_data_only and task.source == SUBSET:
        raise VaelError(
            f"The {config.profile} profile needs the full MNIST, and only the {SUBSET} is at "
            "hand. Set VAEL_MNIST_DIR to a folder with the four MNIST files, or go online."
        )
    return task
