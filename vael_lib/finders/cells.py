"""The symbols in the cells of a ruled grid."""

import numpy as np
from scipy import ndimage

from vael_lib.finders import page as pages
from vael_lib.finders.page import EIGHT_WAYS, FAINTEST_INK, Mark, Page, Place, Places

SIDE = 48  # the pixels of a straightened cell's shorter side
RULE = 0.17  # how far into a cell its lines may reach
LEAST_HEIGHT = 0.22  # of a symbol, as a share of its cell's. Anything lower is a speck.
LEAST_INK = 0.35  # of a symbol, as a share of the others'. Anything fainter shows through.


def places_in(page: Page, crossings: np.ndarray) -> Places:
    """What each cell holds, given the grid's crossings [rows + 1, columns + 1, 2] on the page."""
    rows, columns = crossings.shape[0] - 1, crossings.shape[1] - 1
    light, (high, wide) = _straightened(page.light, crossings)
    paper = pages.paper_under(light, SIDE // 2)
    dark = _without_rules(pages.darkness(light, paper), high, wide)
    corners = (crossings + 0.5) * page.to_picture
    quads, windows = [], []
    for row, column in np.ndindex(rows, columns):
        quads.append(
            corners[[row, row, row + 1, row + 1], [column, column + 1, column + 1, column]]
        )
        windows.append(np.s_[row * high : (row + 1) * high, column * wide : (column + 1) * wide])

    symbols = [_symbol(dark[window]) for window in windows]
    inks = [_middle(dark[w] * own).max() for w, own in zip(windows, symbols, strict=True)]
    usual = np.median([ink for ink in inks if ink >= max(inks) / 2])
    marks = [
        pages.mark_of(dark[window], own, light[window], paper[window], quad)
        if ink > max(FAINTEST_INK, LEAST_INK * usual)
        else None
        for window, own, ink, quad in zip(windows, symbols, inks, quads, strict=True)
    ]
    frame = _usual_frame([mark for mark in marks if mark])
    places = [
        Place(mark, pages.part_of(quad, *frame), quad)
        for mark, quad in zip(marks, quads, strict=True)
    ]
    return [places[start : start + columns] for start in range(0, len(places), columns)]


def _straightened(light: np.ndarray, crossings: np.ndarray) -> tuple[np.ndarray, tuple[int, int]]:
    """The grid alone, with equal, upright cells, and the size of one."""
    sides = [np.linalg.norm(np.diff(crossings, axis=axis), axis=2).mean() for axis in (0, 1)]
    high, wide = (round(SIDE * min(3, side / min(sides))) for side in sides)
    rows = (np.arange((crossings.shape[0] - 1) * high) + 0.5) / high
    columns = (np.arange((crossings.shape[1] - 1) * wide) + 0.5) / wide
    among_lines = np.meshgrid(rows, columns, indexing="ij")
    x, y = (ndimage.map_coordinates(crossings[..., n], among_lines, order=1) for n in (0, 1))
    blur = max(0.5, 0.4 * min(sides) / SIDE)
    planes = [
        ndimage.map_coordinates(
            ndimage.gaussian_filter(plane, blur), [y, x], order=1, mode="nearest"
        )
        for plane in light.transpose(2, 0, 1)
    ]
    return np.stack(planes, 2), (high, wide)


def _without_rules(dark: np.ndarray, high: int, wide: int) -> np.ndarray:
    """Take away what runs along the cells' edges. A stroke that crosses a line is darker."""
    across, down = _level_rules(dark, high, wide), _level_rules(dark.T, wide, high).T
    return (dark - np.maximum(across, down)).clip(0)


def _level_rules(dark: np.ndarray, high: int, wide: int) -> np.ndarray:
    depth = (np.arange(len(dark)) + 0.5) % high / high
    near_edge = np.minimum(depth, 1 - depth) < RULE
    widened = ndimage.maximum_filter1d(dark, 3, axis=0)
    return ndimage.grey_opening(widened, (1, round(0.8 * wide))) * near_edge[:, None]


def _symbol(dark: np.ndarray) -> np.ndarray:
    """The pixels of the strokes that reach the middle of a cell, if they are high enough."""
    labels, _ = ndimage.label(dark > 0.4 * _middle(dark).max(), EIGHT_WAYS)
    areas = np.bincount(labels.ravel())
    reaching = np.setdiff1d(_middle(labels), [0])
    own = np.isin(labels, reaching[areas[reaching] > 0.1 * areas[reaching].max(initial=0)])
    return own & (own.any(1).sum() >= LEAST_HEIGHT * min(dark.shape))


def _middle(cell: np.ndarray) -> np.ndarray:
    high, wide = cell.shape
    return cell[high // 4 : -high // 4, wide // 4 : -wide // 4]


def _usual_frame(marks: list[Mark]) -> tuple[float, float, float, float]:
    """Where symbols stand in their cells, as shares of a cell: left, top, right and bottom."""
    inked = [(mark.strength > 0.5).any(1) for mark in marks]
    spans = [(np.flatnonzero(rows)[[0, -1]] + [0, 1]) / len(rows) for rows in inked]
    top, bottom = np.median(spans, 0) if spans else (0.2, 0.8)
    return 0.15, max(top, 0.12), 0.85, min(bottom, 0.88)
