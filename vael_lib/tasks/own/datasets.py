"""Arrays and data sets, read as the rows of a table."""

from collections.abc import Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vael_lib.errors import VaelError
from vael_lib.tasks.images import Picture
from vael_lib.tasks.own.labels import Row, read_rows
from vael_lib.tasks.own.loader import Cutter, task_fields
from vael_lib.tasks.own.messages import Problems, describe
from vael_lib.tasks.own.scene import Scene


class Pairs:
    """Images and their labels, as a data set."""

    def __init__(self, images: Any, labels: Any) -> None:
        count = length(images, "The images")
        if count != length(labels, "The labels"):
            raise VaelError(
                f"There are {count:,} images and {len(labels):,} labels. Give one each."
            )
        self.images, self.labels = _by_position(images), list(_by_position(labels))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Picture, Any]:
        return self.images[row], self.labels[row]


@dataclass
class Items:
    """A data set and then its test set. It notes the labels, so that one pass reads everything."""

    dataset: Any
    count: int
    test: Any
    labels: dict[int, str]

    def image(self, row: int) -> Picture:
        item = self.dataset[row] if row < self.count else self.test[row - self.count]
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise VaelError("the item is not a pair (image, label).")
        self.labels[row] = cell_text(item[1])
        return item[0]


def read_dataset(
    scene: Scene, dataset: Any, symbols: Any, truth: Any, test: Any, test_truth: Any
) -> dict[str, Any]:
    """The fields of a Task. One error lists all the rows that need mending."""
    count = length(dataset, "The data set")
    extra = 0 if test is None else length(test, "The test set")
    columns = len(scene.groups)
    taught = table(symbols, count, columns, "symbols") + [()] * extra
    known = table(truth, count, columns, "truth") + table(test_truth, extra, columns, "test_truth")

    problems: Problems = []
    items = Items(dataset, count, test, {})
    tiles = Cutter(items.image, scene.slots, lazy=True)
    tiles.scan(range(count + extra), problems)
    rows = {
        n: Row(label, taught[n], known[n], "train" if n < count else "test")
        for n, label in items.labels.items()
    }
    terms, readings = read_rows(rows, scene, problems)
    if problems:
        tests = f", with the test set from row {count}" * bool(extra)
        raise VaelError(describe(f"the data (counted from 0{tests})", problems, "row"))
    return task_fields(scene, terms, readings, tiles, "row")


def table(symbols: Any, rows: int, columns: int, name: str) -> list[tuple[str, ...]]:
    """Symbols of any kind as cells of text."""
    if symbols is None:
        return [()] * rows
    cells = np.array(_by_position(symbols), dtype=object)
    if cells.shape != (rows, columns) and (columns > 1 or cells.shape != (rows,)):
        raise VaelError(
            f"`{name}` has shape {list(cells.shape)}, not [{rows}, {columns}]: a row for each "
            "image, and a column for each of the program's groups. Write None for what is unknown."
        )
    return [tuple(map(cell_text, row)) for row in cells.reshape(rows, columns)]


def cell_text(value: Any) -> str:
    """A label or a symbol as a table would hold it. None and NaN are empty."""
    if isinstance(value, str | int | np.integer):
        return str(value).strip()
    array = np.asarray(_by_position(value))
    text = str(array.flat[0] if array.size == 1 else value)
    return "" if text in ("None", "nan", "<NA>") else text


def _by_position(values: Any) -> Any:
    """Tensors and pandas' objects as numpy arrays."""
    if isinstance(values, Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return values.to_numpy() if hasattr(values, "to_numpy") else values


def length(items: Any, name: str) -> int:
    if isinstance(items, str) or not (isinstance(items, Sized) and hasattr(items, "__getitem__")):
        raise VaelError(
            f"{name} must have a length and numbered items, which a {type(items).__name__} lacks. "
            "Pass an array, a list or a Dataset."
        )
    if not len(items):
        raise VaelError(f"{name} must not be empty.")
    return len(items)
