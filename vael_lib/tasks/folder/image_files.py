"""Finding each row's image."""

import unicodedata
from collections import defaultdict
from pathlib import Path, PurePosixPath, PureWindowsPath

from vael_lib.errors import VaelError
from vael_lib.tasks.own.labels import Reading
from vael_lib.tasks.own.messages import Problems, some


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
    table: dict[int, dict[str, str]],
    rows: dict[int, Reading],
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
    for line, cells in table.items():
        try:
            paths[line] = path = _find_image(cells["image"], folder, similar)
        except VaelError as error:
            problems.append((line, str(error)))
            continue
        if line in rows and rows[first.setdefault(path, line)].label != rows[line].label:
            problems.append((line, f"{cells['image']!r} has another label on line {first[path]}."))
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
