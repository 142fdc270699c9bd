"""From a user's pictures to a model's slots, and back."""

from collections.abc import Iterator, Sequence, Sized
from itertools import chain, groupby, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import Dataset

from vael_lib.errors import VaelError
from vael_lib.models.slots import Slots, cut, join
from vael_lib.models.spec import Shape, Spec, looks
from vael_lib.runs.progress import say
from vael_lib.runs.sheets import GAP
from vael_lib.tasks.batching import rows_at_once
from vael_lib.tasks.images import Picture, as_pixels, cut_tiles

Grid = tuple[int, int]  # rows and columns
STRETCH = 0.08  # how far a picture's proportions may be off
BLANK = 0.02  # the contrast below which a slot shows nothing


def name_of(image: Any) -> str:
    return str(image) if isinstance(image, str) or hasattr(image, "suffix") else "The image"


def batches(images: Any, spec: Spec, slots: Slots) -> Iterator[Tensor]:
    """An array, a list or a data set of whole pictures, in pieces [B, slots, C, H, W]."""
    if isinstance(images, str) or not any(hasattr(images, n) for n in ("__getitem__", "__iter__")):
        raise VaelError("read takes a batch of images. Put one in a list, or use predict.")
    size = rows_at_once(spec, len(slots))
    for names, pixels in _stacks(images, spec.tile[0], size):
        grid = grids(pixels[0], spec.tile, slots, names[0])[0]
        tiles = tiles_of(pixels, grid, spec.tile)[:, : len(slots)]
        warn_if_unusual(tiles, spec, names)
        yield tiles


def _stacks(images: Any, channels: int, size: int) -> Iterator[tuple[Sequence[str], Tensor]]:
    """The names and the bytes [B, C, H, W] of up to `size` neighbours with the same shape."""
    shape: Sequence[int] = images.shape if isinstance(images, Tensor | np.ndarray) else ()
    if len(shape) == 4 and shape[1] == channels and all(shape):
        for start in range(0, len(images), size):  # each piece converts as one tall picture
            tall = images[start : start + size].swapaxes(0, 1).reshape(channels, -1, shape[3])
            pixels = as_pixels(tall, channels).unflatten(1, (-1, shape[2])).swapaxes(0, 1)
            yield [name_of(images)] * len(pixels), pixels
        return
    if len(shape) == 3 and channels == len(images) > 1:
        images = [images]  # one colour image, not three grey ones
    if isinstance(images, Sized) and isinstance(images, Dataset):
        images = map(images.__getitem__, range(len(images)))
    items = (item[0] if isinstance(item, tuple | list) else item for item in images)
    named = ((name_of(image), as_pixels(image, channels)) for image in items)
    for _, alike in groupby(named, lambda pair: pair[1].shape):
        while batch := list(islice(alike, size)):
            names, each = zip(*batch, strict=True)
            yield names, torch.stack(each)


def grids(pixels: Tensor, tile: Shape, slots: Slots, name: str, part: bool = False) -> list[Grid]:
    """The ways to cut a picture [C, H, W] that fit its proportions, the program's own first.

    A single row of slots may come wrapped into several. A `part` may have any number of slots.
    """
    count, high, wide = len(slots), pixels.shape[1] / tile[1], pixels.shape[2] / tile[2]
    found = [(slots.rows, slots.columns)]
    if slots.rows == 1:
        found += [(r, count // r) for r in range(2, count + 1) if count % r == 0 and r <= 2 * high]
    if high.is_integer() and wide.is_integer():
        wrapped = slots.rows == 1 and (high - 1) * wide < count <= high * wide
        found += [(int(high), int(wide))] * (wrapped or part)
    elif _is_sheet(pixels, tile):
        raise VaelError(f"{name} is a sheet of several images. Give one, as `-n 1` saves it.")
    if part:
        found = [*(found if high != 1 else []), (1, max(1, round(wide / high)))]
    if found := [(r, c) for r, c in found if abs(wide / high * r / c - 1) <= STRETCH]:
        return list(dict.fromkeys(found))
    raise VaelError(
        f"{name} is {pixels.shape[2]}x{pixels.shape[1]} pixels, but {slots.rows} row(s) of "
        f"{slots.columns} slot(s) need {slots.columns * tile[2]}x{slots.rows * tile[1]}, or those "
        "proportions."
    )


def _is_sheet(pixels: Tensor, tile: Shape) -> bool:
    """Whether it has the white frame and the size of what `sheets.png` makes of several images."""
    frame = torch.cat([pixels[:, [0, -1]].flatten(), pixels[:, :, [0, -1]].flatten()])
    inner = pixels.shape[1] - GAP
    heights = range(tile[1] + GAP, inner + 1, tile[1])
    return bool((frame == 255).all()) and any(inner % height == 0 for height in heights)


def tiles_of(pixels: Tensor, grid: Grid, tile: Shape) -> Tensor:
    """Bytes [N, C, H, W] -> [N, slots, *tile] in [0, 1], scaled if need be."""
    rows, columns = grid
    height, width = pixels.shape[2] // rows * rows, pixels.shape[3] // columns * columns
    return cut_tiles(pixels[:, :, :height, :width], rows * columns, tile[1:], rows) / 255


def warn_if_unusual(tiles: Tensor, spec: Spec, names: Sequence[str]) -> None:
    """A network answers with confidence whatever it is shown, so tell of slots unlike its data."""
    if spec.usual is None or not tiles.numel():
        return
    (darkest, flattest), (brightest, _) = spec.usual
    brightness, contrast = looks(tiles).unbind(-1)
    for unusual, what in (
        (contrast < flattest / 2, "is blank, or nearly"),
        (brightness > brightest + 0.15, "is much brighter. Are light and dark swapped?"),
        (brightness < darkest - 0.15, "is much darker. Are light and dark swapped?"),
    ):
        if rows := unusual.any(1).nonzero().flatten().tolist():
            others = f" (and {len(rows) - 1} more)" * (len(rows) > 1)
            say(
                f"Warning: {names[rows[0]]}{others} is unlike the training images, so do not "
                f"trust its reading: a slot {what}"
            )
            return


def missing_slots(
    missing: Any, tiles: Tensor, layout: Sequence[Sequence[str]] | None, count: int
) -> Tensor:
    """A mask [slots], from a mask, from slots' numbers or names, or else from the blank tiles."""
    if missing is None:
        return tiles.flatten(2).std(2).amax(1) < BLANK
    entries = missing.replace(",", " ").split() if isinstance(missing, str) else missing
    given = np.array(entries.tolist() if isinstance(entries, Tensor) else entries).ravel()
    if given.dtype == bool:
        if len(given) != count:
            raise VaelError(f"The mask has {len(given)} entries, but there are {count} slots.")
        return torch.from_numpy(given)
    places = {str(n): n for n in range(count)} | {s: n for n, s in enumerate(chain(*layout or []))}
    mask = torch.zeros(count, dtype=torch.bool)
    for entry in map(str, given):
        if entry not in places:
            raise VaelError(
                f"There is no slot {entry}. Give numbers from 0 to {count - 1}, in reading order, "
                "or names from the program's layout."
            )
        mask[places[entry]] = True
    return mask


def paste(image: Picture, pixels: Tensor, grid: Grid, drawn: Tensor, missing: Tensor) -> Tensor:
    """The image [C, H, W] at its own size, with tiles of `drawn` in its `missing` slots."""
    result = pixels / 255
    if isinstance(image, Tensor) and image.is_floating_point() and image.shape == pixels.shape:
        result = image.detach().cpu().float().clone()  # not rounded to bytes
    rows, columns = grid
    height, width = pixels.shape[1] // rows, pixels.shape[2] // columns
    area = result[:, : rows * height, : columns * width]
    tiles = cut(area[None], rows * columns, rows)
    tiles[0, : len(missing)][missing] = F.interpolate(
        drawn[missing], (height, width), mode="bilinear"
    )
    area.copy_(join(tiles, rows)[0])
    return result
