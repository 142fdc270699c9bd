"""Whether a picture is like those that a model knows. A network answers whatever it is shown.

Each picture gets a few measures, as means over the slots that show something. A run stores the
range of each on its validation pictures and on its own drawings, and a picture outside is
*unfamiliar*. Any finder gives slots, so this serves tiles, ink and loose objects alike.
"""

import math
from pathlib import Path
from typing import NamedTuple

import torch
from pydantic import TypeAdapter, ValidationError
from scipy.special import stdtrit
from torch import Tensor
from torch.nn import functional as F

from vael_lib.files import damaged, read_json, read_tensors, write_json, write_tensors
from vael_lib.models.model import Model
from vael_lib.models.spec import Spec, filled, looks
from vael_lib.randomness import seeded
from vael_lib.runs.run_folder import CLOUD, FAMILIAR
from vael_lib.tasks.batching import batches, some
from vael_lib.tasks.split import Split

PICTURES = 1000  # of the validation split, at most
DRAWINGS = 100
CLOUD_PICTURES = 300  # of the training split, at most
SHRINKAGE = 0.1  # of a cloud towards a ball, since it may have fewer objects than features
RARE = 0.0005  # the share of normally spread values that a range leaves out at each end
ROOM = 1.25  # measures are not normal, so a range also reaches that factor beyond any that was seen
FLAT = 1e-3  # a variance that counts as no contrast

# What it means if a measure is too low, and if it is too high.
MEASURES = {
    "brightness": (
        "it is much darker. Are light and dark swapped?",
        "it is much brighter. Are light and dark swapped?",
    ),
    "contrast": ("it is blank, or nearly.", ""),
    "error": ("", "the model cannot redraw what it shows."),
    "relative_error": ("", "the model cannot redraw what it shows."),
    "distance": ("", "what was found in it does not look like their objects."),
}
UNLIKE = "is unlike the training images:"

Ranges = dict[str, tuple[float, float]]
REDRAWN: Ranges = {"error": (0.0, 0.1), "relative_error": (0.0, 0.25)}  # well enough for any model


class Cloud(NamedTuple):
    """Where the training objects lie among a pretrained reader's features, as one Gaussian."""

    centre: Tensor
    precision: Tensor

    @classmethod
    def of(cls, features: Tensor) -> "Cloud":
        covariance = features.double().T.cov(correction=0)
        ball = torch.eye(len(covariance)) * covariance.diag().mean().clamp(min=1e-12)
        precision = covariance.lerp(ball.double(), SHRINKAGE).inverse()
        return cls(features.mean(0), precision.float().contiguous())

    def distance(self, features: Tensor) -> Tensor:
        """Mahalanobis's, for each row."""
        away = features.cpu() - self.centre
        return (away @ self.precision * away).sum(1).sqrt().to(features.device)


class Memory(NamedTuple):
    ranges: Ranges
    cloud: Cloud | None


def remember(model: Model, validation: Split, folder: Path, train: Split | None = None) -> None:
    """Store what the validation pictures look like to a trained model."""
    pictures, drawings = [], []
    with torch.no_grad(), seeded(0):
        cloud = None if train is None else _cloud(model, train)
        if cloud:
            write_tensors(folder / CLOUD, cloud._asdict())
        for part in batches(some(validation, PICTURES), model.spec):
            pictures.append(_measure(model, part.images().to(model.device), cloud=cloud))
        if model.can("generate"):
            for part in batches(some(validation, DRAWINGS), model.spec):
                drawings.append(_measure(model, model.generate(part.labels.to(model.device))))
    ranges = {}
    for column, name in enumerate(MEASURES):
        values = torch.cat(pictures)[:, column]
        every = torch.cat(pictures + drawings)[:, column]
        if values.isfinite().sum() > 1:
            ranges[name] = _range(values[values.isfinite()], every[every.isfinite()])
    write_json(folder / FAMILIAR, ranges)


def _cloud(model: Model, train: Split) -> Cloud | None:
    parts = []
    for part in batches(some(train, CLOUD_PICTURES), model.spec):
        features = model.view.features(model, part.images().to(model.device))
        if features is None:
            return None
        parts.append(features.cpu())
    return Cloud.of(torch.cat(parts))


def recall(folder: Path, spec: Spec) -> Memory:
    """A run without stored ranges has only those of its training images' looks."""
    ranges: Ranges = {}
    if (folder / FAMILIAR).exists():
        try:
            ranges = TypeAdapter(Ranges).validate_python(read_json(folder / FAMILIAR))
        except ValidationError:
            raise damaged(folder / FAMILIAR, "it holds no ranges") from None
    for name, (low, high) in _always_familiar(spec).items():
        if name in ranges:
            ranges[name] = min(low, ranges[name][0]), max(high, ranges[name][1])
        elif name not in REDRAWN:
            ranges[name] = low, high
    if "distance" not in ranges:
        return Memory(ranges, None)
    try:
        return Memory(ranges, Cloud(**read_tensors(folder / CLOUD)[0]))
    except TypeError:
        raise damaged(folder / CLOUD, "it holds no centre and precision") from None


def _always_familiar(spec: Spec) -> Ranges:
    """What other light or a JPEG may do to a picture, however clean the validation ones were."""
    if spec.usual is None:
        return REDRAWN
    (darkest, flattest), (brightest, _) = spec.usual
    brightness = darkest - 0.15, brightest + 0.15
    return REDRAWN | {"brightness": brightness, "contrast": (flattest / 2, 1.0)}


def reasons(model: Model, memory: Memory, tiles: Tensor, skipped: Tensor) -> list[str]:
    """Why each picture [B, slots, C, H, W] is unfamiliar, to follow its name. Empty if it is not.

    The slots that are `skipped` [B, slots] do not count.
    """
    loose = model.spec.loose
    may_be_empty = loose is not None and loose.counts[0] > 0
    measures = _measure(model, tiles.to(model.device), skipped.to(model.device), memory.cloud)
    found = []
    for values in measures.tolist():
        if math.isnan(values[0]):
            why = "" if may_be_empty else "no symbol or object was found in it."
        else:
            why = _outside(memory.ranges, values)
        found.append(why and f"{UNLIKE} {why}")
    return found


def _outside(ranges: Ranges, values: list[float]) -> str:
    for (name, (too_low, too_high)), value in zip(MEASURES.items(), values, strict=True):
        low, high = ranges.get(name, (-math.inf, math.inf))
        if too_low and value < low:
            return too_low
        if too_high and value > high:
            return too_high
    return ""


def _measure(
    model: Model, tiles: Tensor, skipped: Tensor | None = None, cloud: Cloud | None = None
) -> Tensor:
    """The MEASURES [B, 5] of pictures. One that does not apply is NaN.

    A model redraws only pictures with its own slots, and with none of them missing.
    """
    spec = model.spec
    if spec.loose:  # objects fill the first slots, however many the program has
        tiles = F.pad(tiles, (0, 0, 0, 0, 0, 0, 0, spec.slots - tiles.shape[1]))
    if skipped is None or spec.loose:
        skipped = tiles.new_zeros(tiles.shape[:2], dtype=torch.bool)

    squares = tiles.new_full(tiles.shape[:2], math.nan)
    if model.can("reconstruct") and tiles.shape[1] == spec.slots:
        with seeded(0):
            squares = (model.reconstruct(tiles) - tiles).square().mean((2, 3, 4))
        squares = squares.masked_fill(skipped.any(1, keepdim=True), math.nan)
    variance = tiles.var((3, 4)).mean(2)
    errors = torch.stack([squares.sqrt(), squares / variance.clamp(min=FLAT)], 2)

    shown = filled(tiles) if spec.loose else ~skipped
    distance = torch.full_like(squares, math.nan)
    if cloud and (features := model.view.features(model, tiles)) is not None:
        distance[shown] = cloud.distance(features)
    measures = torch.cat([looks(tiles), errors, distance[..., None]], 2)
    measures = measures.masked_fill(~shown[..., None], 0.0)
    return (measures.sum(1) / shown.sum(1, keepdim=True)).cpu()


def _range(values: Tensor, every: Tensor) -> tuple[float, float]:
    """Student's interval for one more of the `values`, which is wide where they are few."""
    count = len(values)
    reach = stdtrit(count - 1, 1 - RARE) * math.sqrt(1 + 1 / count) * float(values.std())
    low = min(float(values.mean()) - reach, float(every.min()) / ROOM)
    high = max(float(values.mean()) + reach, float(every.max()) * ROOM)
    return round(float(low), 5), round(float(high), 5)
