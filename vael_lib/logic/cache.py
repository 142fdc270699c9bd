"""The compiler's replies on disk. A cache that is damaged or read-only only costs time."""

import contextlib
import functools
import hashlib
import os
import uuid
import zlib
from importlib.metadata import version
from pathlib import Path

from platformdirs import user_cache_path

MAX_BYTES, MAX_FILES = 200_000_000, 2000


def load(request: str) -> bytes | None:
    path = _path(request)
    try:
        reply = zlib.decompress(path.read_bytes())  # which verifies a checksum
    except (OSError, zlib.error):
        return None
    with contextlib.suppress(OSError):
        path.touch()
    return reply


def store(request: str, reply: bytes) -> None:
    """Add a reply, and drop those that have gone unused for longest if the cache is full."""
    path = _path(request)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_stem(uuid.uuid4().hex)
        draft.write_bytes(zlib.compress(reply, 1))
        draft.replace(path)
        files = {file: file.stat() for file in path.parent.glob("*.circuit")}
        size = 0
        for count, file in enumerate(sorted(files, key=lambda file: -files[file].st_mtime)):
            size += files[file].st_size
            if size > MAX_BYTES or count >= MAX_FILES:
                file.unlink()


def _path(request: str) -> Path:
    folder = Path(os.environ.get("VAEL_DATA_DIR") or user_cache_path("vael")) / "circuits"
    return folder / f"{hashlib.sha256(_compiler() + request.encode()).hexdigest()}.circuit"


@functools.cache
def _compiler() -> bytes:
    """A digest of the code that writes the replies: ours, and that of the two libraries."""
    here = Path(__file__).parent
    files = [here / "text.py", *sorted(here.glob("child/*.py"))]
    versions = f"problog {version('problog')}, pysdd {version('pysdd')}"
    return hashlib.sha256(b"".join([versions.encode(), *map(Path.read_bytes, files)])).digest()
