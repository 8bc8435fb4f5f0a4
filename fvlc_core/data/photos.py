"""Photo files: finding them under a folder, and knowing them by their content."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import numpy as np
from PIL import Image

from fvlc_core.arrays import Indices
from fvlc_core.data.images import read_bytes, read_image
from fvlc_core.errors import FvlcError, ImageError

MOST_FILES = 500_000
# What systems, network drives and photo managers keep for themselves, bins among it.
CLUTTER = re.compile(
    r"\..*|~\$.*|__macosx|__pycache__|(eh)?thumbs\.db|desktop\.ini|lost\+found|_vti_cnf|__thumb"
    r"|system volume information|recycler|[#@$~](eadir|tmp|__thumb|recycle.*|.*snapshot)"
    r"|.*\.(lrdata|cocatalog)",
    re.IGNORECASE,
)
PHOTO_SUFFIXES = {
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".gif", ".tif", ".tiff", ".bmp"),
    *(".ppm", ".pgm", ".pbm", ".heic", ".heif"),
}


@dataclass(frozen=True)
class Photo:
    path: Path
    digest: str

    @classmethod
    def at(cls, path: Path) -> "Photo":
        return cls(path, sha256(read_bytes(path)).hexdigest())

    def read(self) -> Image.Image:
        data = read_bytes(self.path)
        # Or its features would be cached as those of the photo that was here before.
        if sha256(data).hexdigest() != self.digest:
            raise ImageError(f"{self.path} has changed since it was first read.")
        return read_image(data, str(self.path))


def fingerprints(photos: Iterable[Photo]) -> Indices:
    """Four bytes of each digest: enough to know a file again, and nothing of what it shows."""
    return np.array([int(photo.digest[:8], 16) for photo in photos], np.uint32)


def is_clutter(name: str) -> bool:
    """Whether an operating system or a tool left this file or folder behind."""
    return bool(CLUTTER.fullmatch(name))


def files_under(folder: Path, clutter: list[Path] | None = None) -> list[Path]:
    """Every file that could be a photo, in order. Content decides that later, not the extension.

    What is passed over is added to `clutter`.
    """
    found: list[Path] = []
    walked: set[str] = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in walked:  # A link may lead in a circle.
            folders.clear()
            continue
        walked.add(real)
        if clutter is not None:
            clutter += [Path(parent, name) for name in [*folders, *files] if is_clutter(name)]
        folders[:] = sorted(name for name in folders if not is_clutter(name))
        # A pipe or a device would never end.
        paths = (Path(parent, name) for name in files if not is_clutter(name))
        found += [path for path in paths if path.is_file() or not path.exists()]
        if len(found) > MOST_FILES:
            raise FvlcError(f"{folder} is over the limit of {MOST_FILES:,} files.")
    return sorted(found)
