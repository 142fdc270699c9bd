"""Image files as people save them, read into tensors and cut into tiles."""

import warnings
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from vael_lib.errors import VaelError

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
MAX_PIXELS = 50_000_000
NEARLY_WHITE = 224


def read_image(path: str | Path, channels: int | None = None) -> Tensor:
    """The picture as a viewer shows it, as uint8 [C, H, W].

    `channels` is 1 or 3. None gives 1 if every pixel is grey, however the file stores it.
    """
    if channels not in (None, 1, 3):
        raise VaelError(f"Images have 1 or 3 channels, not {channels}.")
    path = Path(path)
    if not path.is_file():
        raise VaelError(f"{path} is not a file. Give the path of a PNG or JPEG image.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # ours is lower
            with Image.open(path, formats=FORMATS) as file:
                image = _decode(file)
    except VaelError as error:
        raise VaelError(f"{path} {error}") from None
    except Image.DecompressionBombError as error:
        raise VaelError(f"{path} has more than {MAX_PIXELS:,} pixels. Scale it down.") from error
    except UnidentifiedImageError as error:
        raise VaelError(f"{path} is not a readable image. Save it as PNG or JPEG.") from error
    except (OSError, ValueError, SyntaxError, EOFError, TypeError) as error:  # all Pillow's
        raise VaelError(f"{path} cannot be read ({error}). Save it again.") from error
    pixels = np.asarray(image)
    if channels == 1 or (channels is None and (pixels == pixels[..., :1]).all()):
        pixels = np.asarray(image.convert("L"))[..., None]
    return torch.from_numpy(pixels.transpose(2, 0, 1).copy())


def cut_tiles(image: Tensor, slots: int, size: tuple[int, int]) -> Tensor:
    """uint8 [C, H, W] -> [slots, C, *size]: equal side-by-side parts, each scaled on its own."""
    width = image.shape[2]
    if width % slots:
        raise VaelError(
            f"An image {width} pixels wide cannot be cut into {slots} equal slots. "
            f"Crop or pad it to a multiple of {slots}."
        )
    tiles = image.unflatten(2, (slots, width // slots)).permute(2, 0, 1, 3).contiguous()
    if tiles.shape[2:] == size:
        return tiles
    planes = [
        np.asarray(Image.fromarray(plane).resize(size[::-1], Image.Resampling.HAMMING))
        for plane in tiles.flatten(0, 1).numpy()
    ]
    return torch.from_numpy(np.stack(planes)).unflatten(0, (slots, -1))


def _decode(file: Image.Image) -> Image.Image:
    """Upright, opaque, 8-bit RGB. Its errors read on from the file's name."""
    if file.width * file.height > MAX_PIXELS:
        raise VaelError(f"has more than {MAX_PIXELS:,} pixels. Scale it down.")
    # A phone's JPEG (MPO) keeps previews and depth maps as further frames.
    if getattr(file, "is_animated", False) and file.format != "MPO":
        raise VaelError("holds several frames. Save one picture a file.")
    image = ImageOps.exif_transpose(file)
    if image.mode == "F" or image.mode.startswith("I"):
        image = _to_8_bits(image)
    return _flatten(image.convert("RGBA")) if image.has_transparency_data else image.convert("RGB")


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Scale 16-bit grey, which Pillow's own conversion clips to white."""
    levels = np.asarray(image)
    if image.mode == "F" or levels.min() < 0 or levels.max() > 65535:
        raise VaelError("has 32-bit or signed pixels. Save it with 8 or 16 bits a channel.")
    if 0 < levels.max() < 256:
        raise VaelError("has 16-bit pixels that stay below 256, so it is black. Save it as 8-bit.")
    grey = Image.fromarray((levels >> 8).astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(levels != image.info["transparency"]))
    return grey


def _flatten(image: Image.Image) -> Image.Image:
    """Lay RGBA on white, or on black if it is a white drawing that would vanish."""
    pixels = np.asarray(image)
    visible = pixels[pixels[..., 3] > 0, :3]
    paper = "black" if visible.size and visible.min() >= NEARLY_WHITE else "white"
    return Image.alpha_composite(Image.new("RGBA", image.size, paper), image).convert("RGB")
