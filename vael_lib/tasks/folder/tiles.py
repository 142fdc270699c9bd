"""Finding each row's image, and cutting it into slots."""

import unicodedata
from collections import Counter, defaultdict
from pathlib import Path, PurePosixPath, PureWindowsPath

from torch import Tensor
from tqdm import tqdm

from vael_lib.errors import VaelError
from vael_lib.tasks.folder.label_table import Row
from vael_lib.tasks.folder.messages import Problems, some, tell
from vael_lib.tasks.images import cut_tiles, read_image

MIN_SIDE, MAX_SIDE = 8, 64  # of a tile; larger ones are scaled down
MAX_BYTES = 2**30  # of all tiles, once scaled


def list_files(images: Path) -> dict[str, Path]:
    """The files below images/ by relative name, without those that file managers leave."""
    files = {}
    for path in sorted(images.rglob("*")):
        name = path.relative_to(images).as_posix()
        hidden = "/." in f"/{name}" or path.name.lower() in ("thumbs.db", "desktop.ini")
        if not hidden and path.is_file():
            files[name] = path
    return files


def find_images(
    rows: list[Row],
    labels: dict[int, str],
    folder: Path,
    files: dict[str, Path],
    problems: Problems,
) -> dict[int, Path]:
    """Each line's file, also where its name differs in case, accents' encoding or extension."""
    similar = defaultdict(list)
    for name, file in files.items():
        for spelling in {name, str(PurePosixPath(name).with_suffix(""))}:
            similar[_folded(spelling)].append(file)
    paths: dict[int, Path] = {}
    first: dict[Path, int] = {}
    for row in rows:
        try:
            paths[row.line] = path = _find_image(row.image, folder, similar)
        except VaelError as error:
            problems.append((row.line, str(error)))
            continue
        if row.line in labels and labels[first.setdefault(path, row.line)] != labels[row.line]:
            problems.append((row.line, f"{row.image!r} has another label on line {first[path]}."))
    return paths


def _find_image(cell: str, folder: Path, similar: dict[str, list[Path]]) -> Path:
    name = str(PurePosixPath(cell.replace("\\", "/")))
    outside = VaelError(f"{cell!r} is outside the folder. Copy the file into images/.")
    try:
        places = [(base / name).resolve() for base in (folder / "images", folder)]
        inside = [place for place in places if place.is_relative_to(folder)]
        if places[0] not in inside or (PureWindowsPath(cell).drive and not places[0].exists()):
            raise outside
        found = [place for place in inside if place.is_file()][:1]
    except VaelError:
        raise
    except (OSError, ValueError, RuntimeError) as error:  # too long, a NUL, or a loop of links
        raise VaelError(f"{cell[:80]!r} is not a usable file name.") from error
    key = _folded(name)
    found = found or similar.get(key) or similar.get(key.removeprefix("images/")) or []
    if not found:
        raise VaelError(f"{cell!r} is missing from images/.")
    if len(found) > 1:
        raise VaelError(f"{cell!r} could mean {some([f.name for f in found])}. Write one of these.")
    if not found[0].resolve().is_relative_to(folder):
        raise outside
    return found[0].resolve()


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def read_tiles(paths: dict[int, Path], slots: int, problems: Problems) -> dict[int, Tensor]:
    """Each line's image as [slots, C, H, W]. If any has colour, all get three channels."""
    tiles, sizes, unfit, pixels, channels = {}, {}, {}, 0, 1
    for line, path in tqdm(paths.items(), "Reading images", leave=False, disable=None, delay=2):
        try:
            image = read_image(path)
        except VaelError as error:
            problems.append((line, str(error)))
            continue
        sizes[line] = f"{image.shape[2]}x{image.shape[1]}"
        try:
            tiles[line] = cut_tiles(image, slots, _tile_size(image, slots))
        except VaelError as error:
            unfit[line] = str(error)
            continue
        pixels, channels = pixels + tiles[line][:, 0].numel(), max(channels, len(image))
        if pixels * channels > MAX_BYTES:
            raise VaelError(
                f"The images up to line {line} of labels.csv fill the limit of "
                f"{MAX_BYTES // 2**20:,} MiB. Use fewer or smaller images."
            )
    usual = max(counts := Counter(sizes.values()), key=counts.__getitem__, default="")
    for line, size in sizes.items():
        if size != usual:
            problems.append((line, f"the size is {size}, but most are {usual}. Use one size."))
        elif line in unfit:
            problems.append((line, unfit[line]))
    if tiles and not problems:
        height, width = next(iter(tiles.values())).shape[2:]
        if (scaled := f"{width * slots}x{height}") != usual:
            tell(f"Scaling the images from {usual} to {scaled}: slots fit {MAX_SIDE}x{MAX_SIDE}.")
    return {line: image.expand(-1, channels, -1, -1) for line, image in tiles.items()}


def _tile_size(image: Tensor, slots: int) -> tuple[int, int]:
    height, width = image.shape[1], image.shape[2] // slots
    scale = min(1, MAX_SIDE / max(height, width))
    size = round(height * scale), round(width * scale)
    if min(size) < MIN_SIDE:
        raise VaelError(
            f"each of the {slots} slots is {width}x{height} pixels. A slot needs {MIN_SIDE} or "
            f"more a side, and may be at most {MAX_SIDE // MIN_SIDE} times as long as wide."
        )
    return size
