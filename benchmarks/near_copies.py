"""How many near copies are found, and how many other photos are grouped.

    python -m benchmarks.near_copies FOLDER...

Each folder holds photos of one narrow kind. Copies of each sort are added to it in turn.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from fvlc_core.cli.output import print_table
from fvlc_core.data.photos import Example, Photo, files_under
from fvlc_core.data.splits import sample
from fvlc_core.training.near_copies import find_near_copies

COPIED = 50


def next_frame(image: Image.Image, rng: np.random.Generator, shake: float) -> Image.Image:
    """The camera moves by up to `shake` of the frame, and turns by up to as many radians."""
    turned = image.rotate(np.degrees(rng.uniform(-shake, shake)), Image.Resampling.BICUBIC)
    left, top = rng.uniform(0, 2 * shake, 2)
    box = np.array([left, top, left + 1 - 2 * shake, top + 1 - 2 * shake]) * np.tile(image.size, 2)
    return turned.resize(image.size, Image.Resampling.BICUBIC, tuple(box))


# Each sort of copy: what is done to the photo, and the JPEG quality that it is saved at.
SORTS: dict[str, tuple[Callable[[Image.Image, np.random.Generator], Image.Image], int]] = {
    "Quality 75": (lambda image, _: image, 75),
    "Quality 30": (lambda image, _: image, 30),
    "Half size": (lambda image, _: image.reduce(2), 90),
    "Brightened": (lambda image, _: ImageEnhance.Brightness(image).enhance(1.3), 90),
    "Mirrored": (lambda image, _: ImageOps.mirror(image), 90),
    "Burst, 2%": (lambda image, rng: next_frame(image, rng, 0.02), 90),
    "Burst, 5%": (lambda image, rng: next_frame(image, rng, 0.05), 90),
}


def copy_of(photo: Photo, sort: str, folder: Path) -> Photo:
    change, quality = SORTS[sort]
    path = folder / f"{photo.digest} {sort}.jpg"
    rng = np.random.default_rng(int(photo.digest[:8], 16))
    change(photo.read(), rng).save(path, quality=quality)
    return Photo.at(path)


def sets_of(photos: list[Photo]) -> list[set[int]]:
    examples = [Example(photo, "one class", "train") for photo in photos]
    return [set(members.tolist()) for members in find_near_copies(examples)]


def measure(folder: Path, scratch: Path) -> list[str]:
    files = [Photo.at(path) for path in files_under(folder)]
    photos = sample({photo.digest: photo for photo in files}.values(), len(files), seed=0)
    sizes = [len(members) for members in sets_of(photos)]
    row = [folder.name, str(len(photos)), str(sum(sizes)), str(max(sizes, default=0))]
    for sort in SORTS:
        copies = [copy_of(photo, sort, scratch) for photo in photos[:COPIED]]
        sets = sets_of(photos + copies)
        found = [any({n, len(photos) + n} <= s for s in sets) for n in range(len(copies))]
        row.append(f"{np.mean(found):.0%}")
    return row


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        os.environ["FVLC_HOME"] = scratch
        rows = [measure(Path(folder), Path(scratch)) for folder in sys.argv[1:]]
    print_table(["Folder", "Photos", "Grouped", "Largest set", *SORTS], rows)
