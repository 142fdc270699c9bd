import pytest
import torch

from vael_lib.files import checksum
from vael_lib.tasks.mario_art import BORDERS, FLOORS, TARGETS, draw_frames


@pytest.fixture(scope="module")
def frames():
    return draw_frames()


def box(changed):
    """Top, left, height and width of the pixels that differ in [..., H, W]."""
    rows, columns = changed.flatten(0, -3).any(0).nonzero().T.tolist()
    return min(rows), min(columns), max(rows) - min(rows) + 1, max(columns) - min(columns) + 1


def test_pixels_are_those_that_the_shipped_models_saw(frames):
    assert (frames.shape, frames.dtype) == ((280, 9, 3, 100, 100), torch.uint8)
    assert checksum([frames]) == "a853cda13a943f13120cbbb91db297f3aa3e9762053b84efb07a1de4f4a0d7e2"


def test_every_frame_differs(frames):
    assert len({frame.tobytes() for frame in frames.flatten(0, 1).numpy()}) == 2520


def test_scenery_is_numbered_by_floor_border_and_target(frames):
    scenery = frames[:, 0].unflatten(0, (len(FLOORS), len(BORDERS), len(TARGETS)))
    assert box(scenery[:, 0, 0] != scenery[0, 0, 0]) == (20, 20, 60, 60)
    assert box(scenery[0, :, 0] != scenery[0, 0, 0]) == (0, 0, 100, 100)
    assert box(scenery[0, 0, :] != scenery[0, 0, 0]) == (24, 64, 12, 12)


@pytest.mark.parametrize("floor", range(8))
def test_agent_stands_out_in_its_cell(frames, floor):
    cells = frames[floor * 35].int()
    empty = cells.median(0).values
    for cell, frame in enumerate(cells):
        assert box(frame != empty) == (25 + cell // 3 * 20, 25 + cell % 3 * 20, 10, 10)
        assert ((frame - empty).abs().amax(0) > 64).sum() >= 50
