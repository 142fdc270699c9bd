"""Classifiers that read generated images. Only evaluation uses them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm import tqdm

from vael_lib.devices import threads
from vael_lib.files import cached, checksum
from vael_lib.randomness import seeded
from vael_lib.tasks import mario
from vael_lib.tasks.mnist_source import load_digits

# uint8 tiles [N, C, H, W], and the class that each shows [N], or a mask of several [N, classes]
Examples = tuple[Tensor, Tensor]
OWN_STEPS = 600  # for a judge of a user's images


def table_6() -> nn.Sequential:
    hidden = [nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU()]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(64, 10))


def table_7() -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in (3, 32), (32, 64), (64, 128):
        layers += [nn.Conv2d(before, after, 5, stride=3, padding=2), nn.SELU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(2048, 9))


def small_cnn(tile: tuple[int, ...] = (1, 28, 28), classes: int = 10) -> nn.Sequential:
    """Ours: a stronger reader, whose features also measure precision and recall."""
    layers: list[nn.Module] = []
    for before, after, kernel, stride in (tile[0], 16, 5, 2), (16, 32, 3, 2), (32, 32, 3, 1):
        layers += [nn.Conv2d(before, after, kernel, stride, kernel // 2), nn.BatchNorm2d(after)]
        layers.append(nn.ReLU())
    features = 32 * -(-tile[1] // 4) * -(-tile[2] // 4)
    head = [nn.Flatten(), nn.Dropout(0.25), nn.Linear(features, 128), nn.BatchNorm1d(128)]
    return nn.Sequential(*layers, *head, nn.ReLU(), nn.Linear(128, classes))


def _digits() -> tuple[Examples, Examples]:
    digits = load_digits()
    images, values, n = digits.images, digits.values, digits.n_train
    return (images[:n], values[:n]), (images[n:], values[n:])


def _frames() -> tuple[Examples, Examples]:
    task = mario.moves(1.0)
    tiles, cells = task.train.tiles, len(task.classes)
    train, test = task.train.index.unique(), task.test.index.unique()
    return (tiles[train], train % cells), (tiles[test], test % cells)


@dataclass(frozen=True)
class Recipe:
    network: Callable[[], nn.Sequential]
    data: Callable[[], tuple[Examples, Examples]]
    optimiser: Callable[[Any], torch.optim.Optimizer]
    epochs: int
    batch_size: int
    anneal: bool = False


JUDGES = {  # Appendix D.3, but for the strong judge
    "mnist": Recipe(table_6, _digits, partial(torch.optim.SGD, lr=1e-2, momentum=0.5), 15, 64),
    "mnist-strong": Recipe(small_cnn, _digits, partial(torch.optim.Adam, lr=4e-3), 3, 128, True),
    "mario": Recipe(table_7, _frames, partial(torch.optim.Adam, lr=1e-4), 10, 16),
}


def recipe_for(train: Examples, test: Examples) -> Recipe:
    """The strong judge's recipe, for any tiles with masks of what they show."""
    network = partial(small_cnn, train[0].shape[1:], train[1].shape[1])
    epochs = max(1, round(OWN_STEPS * 64 / len(train[0])))
    return Recipe(
        network, lambda: (train, test), JUDGES["mnist-strong"].optimiser, epochs, 64, True
    )


class Judge:
    """A trained judge, on the CPU. `fraction` shortens its training, for smoke runs."""

    def __init__(
        self, name: str, fraction: float = 1.0, recipe: Recipe | None = None, seed: int = 0
    ) -> None:
        recipe = recipe or JUDGES[name]
        train, test = recipe.data()
        with seeded(seed):
            self.network = recipe.network().to(memory_format=torch.channels_last)
            how = self.network, recipe.optimiser, recipe.epochs, recipe.batch_size, recipe.anneal
            data = [part for x, y in (train, test) for part in (x[:: 1 + len(x) // 500], y)]
            key = checksum([*data, repr((*how, fraction, seed)), inspect.getsource(_fit)])[:12]

            def build() -> dict[str, Tensor]:
                _fit(self.network, recipe, train, fraction, name)
                return self.network.state_dict() | {"accuracy": self._accuracy(*test)}

            state = dict(cached(f"judge-{name}-{key}", build))
        self.accuracy = float(state.pop("accuracy"))  # on real test images
        self.network.load_state_dict(state)
        self.network.eval()

    def __call__(self, images: Tensor) -> Tensor:
        """Logits: [..., C, H, W] -> [..., classes]."""
        return self.network[-1](self.features(images)).detach()

    @torch.no_grad()
    def features(self, images: Tensor) -> Tensor:
        """The last hidden layer: [..., C, H, W] -> [..., features]."""
        body, tiles = self.network[:-1], images.flatten(0, -4).cpu()
        features = torch.cat([body(part) for part in tiles.split(128)])
        return features.unflatten(0, images.shape[:-3])

    def read(self, images: Tensor) -> Tensor:
        """The class that the judge sees in each tile."""
        return self(images).argmax(-1)

    def _accuracy(self, tiles: Tensor, shown: Tensor) -> Tensor:
        """The share of tiles whose true classes get the highest logits."""
        logits = self(tiles / 255)
        mask = shown if shown.ndim == 2 else F.one_hot(shown, logits.shape[1]).bool()
        lowest = logits.masked_fill(~mask, torch.inf).amin(1)
        return (lowest > logits.masked_fill(mask, -torch.inf).amax(1)).double().mean()


def _fit(
    network: nn.Sequential, recipe: Recipe, data: Examples, fraction: float, name: str
) -> None:
    tiles, shown = data
    targets = shown if shown.ndim == 1 else shown / shown.sum(1, keepdim=True)
    epochs = [torch.randperm(len(tiles)).split(recipe.batch_size) for _ in range(recipe.epochs)]
    batches = [rows for epoch in epochs for rows in epoch if len(rows) > 1]
    batches = batches[: max(2, round(fraction * len(batches)))]
    optimiser = recipe.optimiser(network.parameters())
    last = 0.0 if recipe.anneal else 1.0
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1.0, last, len(batches))
    with torch.enable_grad(), threads(1):  # the same judge, whoever needs it first
        for rows in tqdm(batches, f"judge {name}", leave=False, mininterval=1, disable=None):
            optimiser.zero_grad()
            F.cross_entropy(network(tiles[rows] / 255), targets[rows]).backward()
            optimiser.step()
            schedule.step()
    network.eval()
