"""From a user's checked rows to what a Task holds."""

from typing import Any

import torch

from vael_lib.logic import text
from vael_lib.models.slots import Slots
from vael_lib.tasks.own.labels import Reading
from vael_lib.tasks.own.scene import Scene
from vael_lib.tasks.own.splits import split_rows
from vael_lib.tasks.own.tiles import Tiles

MAX_RANKED = 256  # labels


def task_fields(
    scene: Scene, terms: list[str], rows: dict[int, Reading], tiles: Tiles, unit: str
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
