"""From a config to its task."""

import os
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from vael_lib.config import Config
from vael_lib.errors import VaelError
from vael_lib.logic.limits import Limits
from vael_lib.tasks import held_out, mario, mnist, scattered
from vael_lib.tasks.folder import load_folder
from vael_lib.tasks.mnist_source import SUBSET
from vael_lib.tasks.task import Task

BUILT_IN: dict[str, Callable[[float, int | None], Task]] = {
    "mnist": mnist.two_digits,
    "mnist3": mnist.three_values,
    "mnist-long": lambda fraction, _: mnist.long_sums(fraction),
    "mnist-long15": lambda fraction, _: mnist.long_sums(fraction, 15),
    "mnist-long100": lambda fraction, _: mnist.long_sums(fraction, 100),
    "half": lambda fraction, _: held_out.rsbench("half", fraction),
    "even-odd": lambda fraction, _: held_out.rsbench("even-odd", fraction),
    "shapes": lambda fraction, _: held_out.shapes(fraction),
    "coloured-digits": lambda fraction, _: held_out.coloured_digits(fraction),
    "scattered": lambda fraction, _: scattered.digit_sums(fraction),
    "mario": lambda fraction, _: mario.moves(fraction),
    "mario-held-out": lambda fraction, _: mario.moves(fraction, hold_out_scenery=True),
}


def load_task(config: Config, limits: Limits | None = None) -> Task:
    """Build the config's data set, or read it from the cache or from the user's folder."""
    if config.images_per_pair and config.task not in ("mnist", "mnist3"):
        raise VaelError("images_per_pair applies only to the tasks mnist and mnist3.")
    if config.task not in BUILT_IN and config.data_fraction < 1:
        raise VaelError("data_fraction applies only to the built-in tasks.")
    task = _load(
        config.task, config.data_fraction, config.images_per_pair, limits, _inputs(config.task)
    )
    if config.full_data_only and task.source == SUBSET:
        raise VaelError(
            f"The {config.profile} profile needs the full MNIST, and only the {SUBSET} is at "
            "hand. Set VAEL_MNIST_DIR to a folder with the four MNIST files, or go online."
        )
    return task


@lru_cache(maxsize=4)
def _load(
    name: str, fraction: float, images_per_pair: int | None, limits: Limits | None, _inputs: int
) -> Task:
    if name in BUILT_IN:
        return BUILT_IN[name](fraction, images_per_pair)
    return load_folder(Path(name), limits)


def _inputs(name: str) -> int:
    """Changes when a task that is held in memory must be loaded again."""
    if name in BUILT_IN:
        return hash(tuple(map(os.getenv, ("VAEL_MNIST_DIR", "VAEL_DATA_DIR", "VAEL_OFFLINE"))))
    files = [(path, path.stat()) for path in Path(name).rglob("*") if path.is_file()]
    return hash(frozenset((path, stat.st_size, stat.st_mtime_ns) for path, stat in files))
