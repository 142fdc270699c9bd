"""Classifiers that read generated images. Only evaluation uses them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from vael_lib.devices import threads
from vael_lib.files import cached, checksum
from vael_lib.randomness import seeded
from vael_lib.tasks import mario
from vael_lib.tasks.mnist_source import load_digits

Tiles = tuple[Tensor, Tensor]  # uint8 [N, C, H, W], and their classes [N]
SEED = 0


def table_6() -> nn.Sequential:
    hidden = [nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(64, 10))


def table_7() -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in (3, 32), (32, 64), (64, 128):
        layers += [nn.Conv2d(before, after, 5, stride=3, padding=2), nn.SELU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(2048, 9))


def small_cnn() -> nn.Sequential:
    """Ours: a stronger reader of digits, whose features also measure precision and recall."""
    layers: list[nn.Module] = []
    for before, after, kernel, stride in (1, 16, 5, 2), (16, 32, 3, 2), (32, 32, 3, 1):
        layers += [nn.Conv2d(before, after, kernel, stride, kernel // 2), nn.BatchNorm2d(after)]
        layers.append(nn.ReLU())
    head = [nn.Flatten(), nn.Dropout(0.25), nn.Linear(32 * 7 * 7, 128), nn.BatchNorm1d(128)]
    return nn.Sequential(*layers, *head, nn.ReLU(), nn.Linear(128, 10))


def _digits() -> tuple[Tiles, Tiles]:
    digits = load_digits()
    images, values, n = digits.images, digits.values, digits.n_train
    return (images[:n], values[:n]), (images[n:], values[n:])


def _frames() -> tuple[Tiles, Tiles]:
    task = mario.moves(1.0)
    tiles, cells = task.train.tiles, len(task.classes)
    train, test = task.train.index.unique(), task.test.index.unique()
    return (tiles[train], train % cells), (tiles[test], test % cells)


@dataclass(frozen=True)
class Recipe:
    network: Callable[[], nn.Sequential]
    data: Callable[[], tuple[Tiles, Tiles]]
    optimiser: Callable[[Any], torch.optim.Optimizer]
    epochs: int
    batch_size: int
    anneal: bool = False


JUDGES = {  # Appendix D.3, but for the strong judge
    "mnist": Recipe(table_6, _digits, lambda p: torch.optim.SGD(p, 1e-2, momentum=0.5), 15, 64),
    "mnist-strong": Recipe(small_cnn, _digits, lambda p: torch.optim.Adam(p, 4e-3), 3, 128, True),
    "mario": Recipe(table_7, _frames, lambda p: torch.optim.Adam(p, 1e-4), 10, 16),
}


class Judge:
    """A trained judge, on the CPU. `fraction` shortens its training, for smoke runs."""

    def __init__(self, name: str, fraction: float = 1.0) -> None:
        recipe = JUDGES[name]
        train, test = recipe.data()
        key = checksum([train[1], train[0][:: len(train[0]) // 50], str(fraction)])[:12]
        with seeded(SEED):
            self.network = recipe.network().to(memory_format=torch.channels_last)

            def build() -> dict[str, Tensor]:
                _fit(self.network, recipe, train, fraction, name)
                right = self.read(test[0] / 255) == test[1]
                return self.network.state_dict() | {"accuracy": right.double().mean()}

            state = dict(cached(f"judge-{name}-{key}", build))
        self.accuracy = float(state.pop("accuracy"))  # on real test images
        self.network.load_state_dict(state)
        self.network.eval()

    @torch.no_grad()
    def features(self, images: Tensor) -> Tensor:
        """The last hidden layer: [..., C, H, W] -> [..., features]."""
        body, tiles = self.network[:-1], images.flatten(0, -4).cpu()
        features = torch.cat([body(part) for part in tiles.split(128)])
        return features.unflatten(0, images.shape[:-3])

    @torch.no_grad()
    def probabilities(self, images: Tensor) -> Tensor:
        return self.network[-1](self.features(images)).softmax(-1)

    def read(self, images: Tensor) -> Tensor:
        """The class that the judge sees in each tile."""
        return self.probabilities(images).argmax(-1)


def _fit(network: nn.Sequential, recipe: Recipe, data: Tiles, fraction: float, name: str) -> None:
    tiles, classes = data
    epochs = [torch.randperm(len(tiles)).split(recipe.batch_size) for _ in range(recipe.epochs)]
    batches = [rows for epoch in epochs for rows in epoch]
    batches = batches[: max(2, round(fraction * len(batches)))]
    optimiser = recipe.optimiser(network.parameters())
    last = 0.0 if recipe.anneal else 1.0
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, last, len(batches))
    with torch.enable_grad(), threads(1):  # the same judge, whoever needs it first
        for rows in tqdm(batches, f"judge {name}", leave=False, mininterval=1):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(tiles[rows] / 255), classes[rows]).backward()
            optimiser.step()
            schedule.step()
    network.eval()
