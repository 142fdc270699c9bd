"""The separate marks of ink on a page that has no grid. Boxes are (left, top, right, bottom)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu

from vael_lib.finders import page as pages
from vael_lib.finders.page import EIGHT_WAYS, FAINTEST_INK, Mark, Page

MOST_PIECES = 1000  # the largest so many count
LEAST_SIZE = 8  # the pixels that a symbol spans, on a page of the size that is searched


@dataclass(frozen=True, eq=False)
class Blot:
    """Some pixels of ink: a stroke, or the strokes of a symbol."""

    points: np.ndarray  # [n, 2], as (x, y)

    @cached_property
    def box(self) -> np.ndarray:
        return np.concatenate([self.points.min(0), self.points.max(0) + 1])

    @property
    def centre(self) -> np.ndarray:
        return (self.box[:2] + self.box[2:]) / 2

    @property
    def width(self) -> int:
        return int(self.box[2] - self.box[0])

    @property
    def height(self) -> int:
        return int(self.box[3] - self.box[1])

    def __add__(self, other: "Blot") -> "Blot":
        return Blot(np.concatenate([self.points, other.points]))

    def mask(self, box: np.ndarray) -> np.ndarray:
        """Its pixels in a box around it."""
        mask = np.zeros((box[3] - box[1], box[2] - box[0]), dtype=bool)
        mask[self.points[:, 1] - box[1], self.points[:, 0] - box[0]] = True
        return mask

    def gaps(self, others: list["Blot"]) -> np.ndarray:
        """How far the others' boxes are from its own."""
        boxes = np.array([other.box for other in others])
        apart = np.maximum(boxes[:, :2] - self.box[2:], self.box[:2] - boxes[:, 2:])
        return np.linalg.norm(apart.clip(0), axis=1)

    def encloses(self, other: "Blot") -> bool:
        if (other.box[:2] <= self.box[:2]).any() or (other.box[2:] >= self.box[2:]).any():
            return False
        return bool(ndimage.binary_fill_holes(self.mask(self.box))[other.mask(self.box)].all())


class Ink:
    """The `blots` of a page, without its lines, its shadows and the table that it lies on."""

    def __init__(self, page: Page) -> None:
        self.page = page
        self.light = ndimage.gaussian_filter(page.light, (0.7, 0.7, 0))
        stroke = min(self.light.shape[:2]) // 3 + 1
        # Beyond its edge, the picture may go on with paper or with what the edge shows. The first
        # keeps strokes that the edge cuts, and only what the second sees too is no table.
        framed = np.pad(self.light, ((stroke, stroke), (stroke, stroke), (0, 0)))
        framed[:] = page.paper()
        framed[stroke:-stroke, stroke:-stroke] = self.light
        self.paper = pages.paper_under(framed, stroke)[stroke:-stroke, stroke:-stroke]
        self.dark = pages.darkness(self.light, self.paper)
        surely = pages.darkness(self.light, pages.paper_under(self.light, stroke))
        level = _threshold(surely)
        self.blots = _blots(_without_lines(self.dark > level), surely > level)

    def mark(self, blot: Blot) -> Mark:
        height, width = self.dark.shape
        box = (blot.box + np.array([-2, -2, 2, 2])).clip(0, [width, height, width, height])
        window = np.s_[box[1] : box[3], box[0] : box[2]]
        quad = pages.quad_of(*box) * self.page.to_picture
        own = blot.mask(box)
        return pages.mark_of(self.dark[window], own, self.light[window], self.paper[window], quad)


def _threshold(dark: np.ndarray) -> float:
    """The darkness at which ink begins. It is well above the paper's grain."""
    sample = dark.ravel()[:: max(1, dark.size // 100_000)]
    grain = np.median(sample)
    split = threshold_otsu(sample) if np.ptp(sample) else 0
    return max(FAINTEST_INK, 2.5 * grain, grain + 0.8 * (split - grain))


def _without_lines(ink: np.ndarray) -> np.ndarray:
    """Without the lines of lined or squared paper. Where a stroke crosses one, it stays whole."""
    across = _level_lines(ink)
    return ink & ~across & ~_level_lines(ink.T).T if across.any() else ink


def _level_lines(ink: np.ndarray) -> np.ndarray:
    width = ink.shape[1]
    for thickness in range(2, width // 80 + 2, 2):
        thin = ink & ~ndimage.grey_opening(ink, (thickness + 1, 1))
        bridged = ndimage.grey_closing(thin, (1, width // 15 + 1)) & ink
        labels, _ = ndimage.label(bridged, EIGHT_WAYS)
        spans = [0, *(columns.stop - columns.start for _, columns in ndimage.find_objects(labels))]
        lines = (np.array(spans) > 0.85 * width)[labels] & thin
        if lines.any():
            return lines
    return np.zeros_like(ink)


def _blots(ink: np.ndarray, surely: np.ndarray) -> list[Blot]:
    labels, _ = ndimage.label(ink, EIGHT_WAYS)
    areas, sure = np.bincount(labels.ravel()), np.bincount(labels.ravel(), surely.ravel())
    windows = ndimage.find_objects(labels)
    blots = []
    for label in np.argsort(-areas, kind="stable")[:MOST_PIECES]:
        if label and sure[label] > 0.3 * areas[label]:
            rows, columns = window = windows[label - 1]
            points = np.argwhere(labels[window] == label)[:, ::-1]
            blots.append(Blot(points + np.array([columns.start, rows.start])))
    return blots if any(blot.height >= LEAST_SIZE for blot in blots) else []
