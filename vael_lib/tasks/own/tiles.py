"""One pass over a user's images, which cuts them into slots."""

import hashlib
from collections import Counter
from collections.abc import Callable, Collection

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from vael_lib.errors import VaelError
from vael_lib.models.slots import Slots
from vael_lib.tasks.images import Picture, as_array, cut_array
from vael_lib.tasks.own.messages import Problems, tell
from vael_lib.tasks.split import LazySplit, Split

MIN_SIDE, MAX_SIDE = 8, 64  # of a tile; larger ones are scaled down
MAX_BYTES = 2**30  # of all tiles, once scaled


class Tiles:
    """Each row's image as [slots, C, H, W]. If any has colour, all get three channels.

    Images past MAX_BYTES are refused, or with `lazy` are fetched again whenever they are needed.
    """

    def __init__(self, fetch: Callable[[int], Picture], slots: Slots, lazy: bool) -> None:
        self.fetch, self.slots, self.lazy = fetch, slots, lazy
        self.held: dict[int, np.ndarray] = {}
        self.digests: dict[int, bytes] = {}
        self.channels = 1
        self.size: tuple[int, ...] = ()  # of a tile

    def scan(self, rows: Collection[int], problems: Problems) -> None:
        sizes, unfit = {}, {}
        for row in tqdm(rows, "Reading images", leave=False, disable=None, delay=2):
            try:
                image = as_array(self.fetch(row))
                sizes[row] = f"{image.shape[2]}x{image.shape[1]}"
                self.held[row] = tiles = _cut(image, self.slots)
            except VaelError as error:
                unfit[row] = str(error)
                continue
            self.digests[row] = hashlib.sha256(tiles.data).digest()
            self.channels, self.size = max(self.channels, len(image)), tiles.shape[2:]
            if len(self.digests) * tiles.size // len(image) * self.channels > MAX_BYTES:
                self.held.clear()
                if not self.lazy:
                    raise VaelError(
                        f"The images up to line {row} of labels.csv fill the limit of "
                        f"{MAX_BYTES // 2**20:,} MiB. Use fewer or smaller images, or "
                        "Task.from_dataset, which reads them as it needs them."
                    )
        usual = max(counts := Counter(sizes.values()), key=counts.__getitem__, default="")
        for row, size in sizes.items():
            if size != usual:
                unfit[row] = f"the size is {size}, but most are {usual}. Use one size."
        problems += unfit.items()
        for row, tiles in self.held.items():
            if tiles.shape[1] < self.channels:
                self.held[row] = tiles = tiles.repeat(self.channels, 1)
                self.digests[row] = hashlib.sha256(tiles.data).digest()
        if self.digests and not problems:
            self._tell(usual)

    def split(self, rows: list[int], labels: Tensor, symbols: Tensor) -> Split:
        slots = len(self.slots)
        if self.held:
            tiles = torch.from_numpy(np.concatenate([self.held[row] for row in rows]))
            return Split(tiles, torch.arange(len(tiles)).view(-1, slots), labels, symbols)
        empty = torch.empty(0, self.channels, *self.size, dtype=torch.uint8)
        index = torch.tensor(rows)[:, None] * slots + torch.arange(slots)
        digest = hashlib.sha256(b"".join(self.digests[row] for row in rows)).hexdigest()
        return LazySplit(empty, index, labels, symbols, self._read, digest)

    def _read(self, row: int) -> Tensor:
        return torch.from_numpy(_cut(as_array(self.fetch(row)), self.slots))

    def _tell(self, usual: str) -> None:
        (height, width), rows, columns = self.size, self.slots.rows, self.slots.columns
        if (scaled := f"{width * columns}x{height * rows}") != usual:
            tell(f"Scaling the images from {usual} to {scaled}: slots fit {MAX_SIDE}x{MAX_SIDE}.")
        if len(self.slots) > 1 and max(self.size) >= 2 * min(self.size):
            tell(
                f"Warning: a layout({rows}, {columns}) cuts the images into strips of "
                f"{width}x{height} pixels. If their objects lie otherwise, give the program a "
                "layout that says how. `vael check` shows the cut of a folder."
            )


def _cut(image: np.ndarray, slots: Slots) -> np.ndarray:
    height, width = image.shape[1] // slots.rows, image.shape[2] // slots.columns
    scale = min(1, MAX_SIDE / max(height, width, 1))
    size = round(height * scale), round(width * scale)
    if min(size) < MIN_SIDE:
        raise VaelError(
            f"in a layout({slots.rows}, {slots.columns}), each slot is {width}x{height} pixels. "
            f"A slot needs {MIN_SIDE} or more a side, and may be at most {MAX_SIDE // MIN_SIDE} "
            "times as long as wide. Mend the program's layout, or the images."
        )
    return cut_array(image, len(slots), size, slots.rows)
