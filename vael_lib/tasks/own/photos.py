"""Pictures of loose objects, which stay whole, and the boxes that some of them have."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vael_lib.errors import VaelError
from vael_lib.tasks.images import Picture, as_pixels
from vael_lib.tasks.own import loose
from vael_lib.tasks.own.cutter import STRETCH, Part, Pictures
from vael_lib.tasks.own.labels import contradicted
from vael_lib.tasks.own.messages import Report, listed, tell
from vael_lib.tasks.own.scene import Scene
from vael_lib.tasks.split import UNKNOWN

INSIDE = 0.25  # the least share of a box that lies in its picture


@dataclass(frozen=True)
class Boxes:
    """All the objects of one picture."""

    corners: np.ndarray  # [k, 4]: xmin, ymin, xmax, ymax
    names: tuple[str, ...]  # [k]: each one's class or "", for scoring only
    frame: tuple[int, int] | None = None  # the width and height that `corners` assume, if stated
    source: str = "`boxes`"


class WholePictures(Pictures):
    """They may have any size, and are fetched again whenever they are needed."""

    def __init__(
        self, fetch: Callable[[int], Picture], report: Report, scene: Scene, boxes: dict[int, Boxes]
    ) -> None:
        super().__init__(fetch, report)
        self.scene, self.boxes = scene, boxes
        self.shown: dict[int, list[int]] = {}  # the class of each box

    def take(self, row: int, image: np.ndarray) -> None:
        self.digests[row] = hashlib.sha256(str(image.shape).encode() + image.tobytes()).digest()

    def check(self, labels: dict[int, str]) -> None:
        symbol = cache(partial(_class_of, self.scene))
        for row in sorted(self.boxes.keys() & self.shapes.keys() & labels.keys()):
            try:
                self.boxes[row] = boxes = self._in_pixels(self.boxes[row], *self.shapes[row][1:])
                self.shown[row] = list(map(symbol, boxes.names))
            except VaelError as error:
                self.report.problems.append((row, str(error)))
        names = {name for row in self.shown for name in self.boxes[row].names if name}
        if unknown := sorted(name for name in names if symbol(name) == UNKNOWN):
            tell(f"Classes of boxes that the program lacks, and are not scored: {listed(unknown)}.")
        claims = {row: (self._symbols(shown), labels[row]) for row, shown in self.shown.items()}
        for row in contradicted(claims, self.scene):
            source = self.boxes[row].source
            if self.shown[row]:
                self.report.slips.append((row, f"the boxes in {source} contradict the label."))
            else:  # tools list a picture before anyone has drawn its boxes
                del self.shown[row]

    def finish(self, rows: list[int]) -> set[int]:
        return self.shown.keys() & rows

    def fields(self, terms: list[str], train: Part, val: Part, test: Part) -> dict[str, Any]:
        return loose.loose_fields(self.scene, terms, *map(self._photos, (train, val, test)))

    def _photos(self, part: Part) -> loose.Photos:
        boxes: list[Tensor | None] = [None] * len(part.rows)
        shown = list(boxes)
        for place, row in enumerate(part.rows):
            if row in self.shown:
                boxes[place] = torch.tensor(self.boxes[row].corners, dtype=torch.float)
                shown[place] = torch.tensor(self.shown[row], dtype=torch.long)
        return loose.Photos(
            read=lambda place: as_pixels(self.fetch(part.rows[place])),
            digest=self.digest(part.rows),
            names=[self.report.where([row]) for row in part.rows],
            labels=part.labels,
            boxes=boxes,
            shown=shown,
            symbols=part.symbols if (part.symbols != UNKNOWN).any() else None,
            taught=part.taught,
            origins=torch.tensor(part.rows),
        )

    def _in_pixels(self, boxes: Boxes, height: int, width: int) -> Boxes:
        """Checked, cut off at the picture's edges, and from left to right."""
        corners, slots = boxes.corners.astype(float), len(self.scene.slots)
        if len(corners) > slots:
            raise VaelError(
                f"{len(corners)} boxes in {boxes.source} are more than objects({slots}) allows."
            )
        if boxes.frame:
            across, down = width / boxes.frame[0], height / boxes.frame[1]
            if boxes.frame != (1, 1) and abs(across / down - 1) > STRETCH:
                raise VaelError(
                    f"{boxes.source} is for a picture of {boxes.frame[0]}x{boxes.frame[1]} pixels, "
                    f"but this one is {width}x{height} when it stands upright. Mend its boxes."
                )
            corners = corners * [across, down, across, down]
        clipped = corners.clip(0, [width, height, width, height])
        sides, inner = (own[:, 2:] - own[:, :2] for own in (corners, clipped))
        if not (sides > 1).all():  # NaN fails too
            raise VaelError(
                f"a box in {boxes.source} is no more than a pixel wide or high. Give xmin, ymin, "
                "xmax, ymax in pixels, and not widths or shares of the picture."
            )
        if (inner.prod(1) < INSIDE * sides.prod(1)).any():
            raise VaelError(
                f"a box in {boxes.source} lies outside the picture's {width}x{height} pixels."
            )
        order = np.lexsort((clipped[:, 1], clipped[:, 0] + clipped[:, 2]))
        names = tuple(boxes.names[n] for n in order)
        return replace(boxes, corners=clipped[order].round(2), names=names, frame=None)

    def _symbols(self, shown: list[int]) -> tuple[int, ...]:
        """The row of symbols that boxes state: their classes where those fit, and then none."""
        scene, symbols = self.scene, []
        for column, slot in enumerate(scene.rules.slot_of.tolist()):
            symbol = shown[slot] if slot < len(shown) else scene.symbol(column, "none")
            symbols.append(symbol if symbol in scene.options[column] else UNKNOWN)
        return tuple(symbols)


def _class_of(scene: Scene, name: str) -> int:
    """The value that a box's class names, of any of an object's attributes."""
    for column in (scene.rules.slot_of == 0).nonzero().flatten().tolist():
        try:
            return scene.symbol(column, name)
        except VaelError:
            continue
    return UNKNOWN
