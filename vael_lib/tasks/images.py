"""Images as people save and hold them, read into tensors."""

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

Picture = str | Path | Tensor | np.ndarray | Image.Image


def as_pixels(image: Picture, channels: int | None = None) -> Tensor:
    """One image of any kind as uint8 [C, H, W] on the CPU. It may share an array's memory.

    `channels` is 1 or 3. With None an array keeps its own, and the others are as in `read_image`.
    """
    return torch.from_numpy(np.require(as_array(image, channels), requirements=["C", "W"]))


def as_array(image: Picture, channels: int | None = None) -> np.ndarray:
    """`as_pixels` in numpy, which is the faster for one small image after another."""
    if isinstance(image, str | Path):
        return read_image(image, channels).numpy()
    if isinstance(image, Image.Image):
        try:
            image = _decode(image)
        except VaelError as error:
            raise VaelError(f"The image {error}") from None
        return _to_array(image, channels)
    if isinstance(image, Tensor):
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)
    if not isinstance(image, np.ndarray) or image.dtype.kind not in "buif":
        raise VaelError(
            "An image is a path, a PIL image, or a tensor or numpy array of numbers, "
            f"not {getattr(image, 'dtype', type(image).__name__)}."
        )
    planes = _channels_first(image)
    if planes[0].size > MAX_PIXELS:
        raise VaelError(f"The image has more than {MAX_PIXELS:,} pixels. Scale it down.")
    pixels = _to_bytes(planes)
    if len(pixels) in ((1, 3) if channels is None else (channels,)):
        return pixels
    plain = pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0)
    return as_array(Image.fromarray(plain), channels)


def read_image(path: str | Path, channels: int | None = None) -> Tensor:
    """The picture as a viewer shows it, as uint8 [C, H, W].

    `channels` is 1 or 3. None gives 1 if every pixel is grey, however the file stores it.
    """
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
    return torch.from_numpy(_to_array(image, channels))


def _channels_first(array: np.ndarray) -> np.ndarray:
    if array.size and array.ndim == 2:
        return array[None]
    if array.size and array.ndim == 3 and len(array) in (1, 3):
        return array
    if array.size and array.ndim == 3 and array.shape[2] in (1, 3, 4):
        return array.transpose(2, 0, 1)
    raise VaelError(
        f"The image has shape {list(array.shape)}, not [C, H, W], [H, W, C] or [H, W], "
        "with 1 or 3 channels."
    )


def _to_bytes(array: np.ndarray) -> np.ndarray:
    """Whole numbers run to 255, unless they are only 0 and 1. Floats run to 1."""
    least, most = array.min().item() if array.dtype.kind in "if" else 0, array.max().item()
    if array.dtype.kind in "ui" and most != 1:
        if least < 0 or most > 255:
            raise VaelError("The image has whole numbers outside [0, 255]. Scale them to bytes.")
        return array.astype(np.uint8, copy=False)
    if not 0 <= least <= most <= 1 + 1e-6:  # NaN fails too
        raise VaelError(
            "The image has pixels outside [0, 1]. Divide all images by the largest value that a "
            "pixel can have (255 for bytes, 16 for scikit-learn's digits), and do not normalise."
        )
    return (array * np.float32(255)).round().astype(np.uint8)


def _to_array(image: Image.Image, channels: int | None) -> np.ndarray:
    if channels not in (None, 1, 3):
        raise VaelError(f"Images have 1 or 3 channels, not {channels}.")
    pixels = np.asarray(image)
    if channels == 1 or (channels is None and (pixels == pixels[..., :1]).all()):
        pixels = np.asarray(image.convert("L"))[..., None]
    return pixels.transpose(2, 0, 1).copy()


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
