"""From a user's checked rows to a Task's fields: one pass over the images, then the splits."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from vael_lib.errors import VaelError
from vael_lib.finders.tiles import cut_array
from vael_lib.logic import text
from vael_lib.models.slots import Slots
from vael_lib.tasks.images import Picture, as_array
from vael_lib.tasks.own.labels import Meaning
from vael_lib.tasks.own.messages import Problems, listed, tell
from vael_lib.tasks.own.scene import Scene
from vael_lib.tasks.split import LazySplit, Split

MAX_RANKED = 256  # labels


MIN_SIDE, MAX_SIDE = 8, 64  # of a tile; larger ones are scaled down
MAX_BYTES = 2**30  # of all tiles, once scaled


class Cutter:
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


MIN_IMAGES = 4
HELD_OUT = 0.1  # for validation, and as much again for testing
FEW_TAUGHT = 0.25  # up to this share, all images with symbols stay in training


def split_rows(rows: dict[int, Meaning], digests: dict[int, bytes], unit: str) -> list[list[int]]:
    """The rows of each split. They depend on no file's name and no row's place.

    Stored runs resume on these rows, in this order, so no library's shuffle may choose them.
    """
    copies = defaultdict(list)  # identical images stay together; their hash is also their shuffle
    for number in sorted(rows, key=rows.__getitem__):
        copies[digests[number], rows[number].split].append(number)
    parts: dict[str, list[list[int]]] = {"train": [], "val": [], "test": []}
    for digest, split in sorted(copies, key=lambda key: (rows[copies[key][0]].label, key)):
        parts[split].append(copies[digest, split])
    groups = parts["train"]
    if len(groups) < MIN_IMAGES:
        raise VaelError(
            f"There are {len(groups)} different images to train on, and training, validation and "
            f"testing need {MIN_IMAGES} or more. Add images."
        )
    mixed = [n for own in copies.values() if rows[own[0]].label != rows[own[-1]].label for n in own]
    if mixed:
        where = f"{unit}s {listed(sorted(mixed))}"
        tell(f"Identical images have different labels on {where}. All are used.")
    if repeats := len(rows) - len(copies):
        tell(f"Rows that repeat an image: {repeats}. Copies stay in the same split.")
    if shared := len(copies) - len(set(digests.values())):
        tell(f"Images that your splits share: {shared}. Scores on them flatter the model.")

    taught = [any(rows[number].taught for number in group) for group in groups]
    held = _hold_out([rows[group[0]].label for group in groups], taught)
    training = dict(enumerate(groups))
    for split, places in ("val", held[0::2]), ("test", held[1::2]):
        parts[split] = parts[split] or [training.pop(place) for place in places]
    parts["train"] = list(training.values())
    return [[number for group in part for number in group] for part in parts.values()]


def _hold_out(labels: list[int], taught: list[bool]) -> list[int]:
    """The places to keep from training. `labels` is sorted, so even steps stratify."""
    count = 2 * max(1, round(HELD_OUT * len(labels)))
    few = sum(taught) <= FEW_TAUGHT * len(labels)
    free = [n for n in range(len(labels)) if not (few and taught[n])]
    spare = [n for n in free if n > 0 and labels[n] == labels[n - 1]]  # each label's first trains
    pool = spare if len(spare) >= count else free
    return [pool[(2 * step + 1) * len(pool) // (2 * count)] for step in range(count)]


def task_fields(
    scene: Scene, terms: list[str], rows: dict[int, Meaning], tiles: Cutter, unit: str
) -> dict[str, Any]:
    """All but the task's name and source. `unit` is what messages call a row."""
    numbers = split_rows(rows, tiles.digests, unit)
    splits = {}
    for name, own in zip(("train", "val", "test"), numbers, strict=True):
        part = [rows[number] for number in own]
        # Training reads all the symbols of a taught row, so those for scoring stay out of it.
        symbols = [row.symbols if row.taught and name == "train" else row.known for row in part]
        labels = [row.label for row in part]
        splits[name] = tiles.split(own, torch.tensor(labels), torch.tensor(symbols))
    return splits | {
        "program": scene.circuit.source,
        "classes": scene.classes,
        "labels": tuple(terms),
        "taught": torch.tensor([rows[number].taught for number in numbers[0]]).nonzero().flatten(),
        "open_labels": len(terms) > MAX_RANKED or any(len(text.conjunction(t)) > 1 for t in terms),
        "layout": None if scene.slots == Slots.in_a_row(len(scene.groups)) else scene.slots,
        "limits": scene.circuit.limits,
    }
