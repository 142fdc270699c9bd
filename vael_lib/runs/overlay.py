"""Drawing what was read onto a picture."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor

from vael_lib.tasks.images import Picture, as_pixels

SURE, DOUBTFUL, BLANK = "#0060c0", "#d04000", "#909090"
LEAST_BOX = 30  # a picture with smaller boxes is enlarged, so that the captions have room
LARGEST = 4000  # but not to more pixels a side
ON_A_SHEET = 800  # the most pixels that a side of each of several pictures gets


class Caption(NamedTuple):
    text: str  # empty for a blank slot
    doubtful: bool


def overlay(image: Picture, boxes: Tensor, captions: Sequence[Caption]) -> Tensor:
    """The picture [3, H, W], with each box outlined and its caption in the corner."""
    picture = _as_pil(as_pixels(image, 3))
    side = float((boxes[:, 2:] - boxes[:, :2]).amax(1).median()) if len(boxes) else LEAST_BOX
    zoom = max(1, min(3, LARGEST // max(picture.size))) if side < LEAST_BOX else 1
    picture = picture.resize(
        (zoom * picture.width, zoom * picture.height), Image.Resampling.NEAREST
    )
    size = max(12, round(0.28 * side * zoom))
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(size)
    colours = [DOUBTFUL if doubtful else SURE if text else BLANK for text, doubtful in captions]
    marks = list(zip((zoom * boxes).tolist(), captions, colours, strict=True))
    for box, _, colour in sorted(marks, key=lambda mark: mark[2] != BLANK):
        pen.rectangle(box, outline=colour, width=size // 16 + 1)
    for (left, top, _, _), (text, _), colour in marks:
        if text:
            corner = max(0, left) + 2, max(0, top - size / 3) + 2
            x, y, right, bottom = pen.textbbox(corner, text, font, "lt")
            pen.rectangle((x - 2, y - 2, right + 1, bottom + 1), fill=colour)
            pen.text(corner, text, "white", font, "lt")
    return as_pixels(picture, 3) / 255


def alike(pictures: Iterator[Tensor], count: int) -> Tensor:
    """So many pictures [3, H, W] as one batch, for a sheet. A single one stays as it is."""
    if count == 1:
        return next(pictures)[None]
    small = []
    for picture in pictures:
        small.append(_as_pil(as_pixels(picture)))
        small[-1].thumbnail((ON_A_SHEET, ON_A_SHEET))
    size = max(each.width for each in small), max(each.height for each in small)
    padded = [as_pixels(ImageOps.pad(each, size, color="white"), 3) for each in small]
    return torch.stack(padded) / 255


def _as_pil(pixels: Tensor) -> Image.Image:
    return Image.fromarray(pixels.permute(1, 2, 0).numpy())
