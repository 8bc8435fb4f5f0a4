"""Photo files, known by their content, and the training sets that they make up."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from hashlib import sha256
from itertools import cycle, islice
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from fvlc_core import storage
from fvlc_core.arrays import Floats, Indices
from fvlc_core.data.images import read_bytes, read_image
from fvlc_core.data.text import distinct, words_of
from fvlc_core.errors import FvlcError, ImageError, some

MAX_FILES = 500_000
MAX_CLASSES = 1000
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

POOL_FOLDERS = ("gallery", "photos")
CROP_SIDE = 224

DEMO_CLASSES = (
    *("airplane", "automobile", "bird", "cat", "deer"),
    *("dog", "frog", "horse", "ship", "truck"),
)

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "trainval": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "validate": "validation",
    "dev": "validation",
    "test": "test",
    "testing": "test",
    "eval": "test",
    "evaluation": "test",
    "holdout": "test",
}


@dataclass(frozen=True)
class Photo:
    path: Path
    digest: str

    @classmethod
    def at(cls, path: Path) -> Photo:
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


class Listed(NamedTuple):
    """A file that a layout or a table names, before it is read."""

    path: Path
    label: str
    split: Split
    group: str = ""


@dataclass(frozen=True)
class Example:
    photo: Photo
    label: str
    split: Split
    group: str = ""  # Such as a lesion or a patient, whose photos stay on one side of a split.


@dataclass(frozen=True)
class Dataset:
    """Labelled photos, and what reading them left out or assumed."""

    examples: Sequence[Example]
    # Each of these holds sentences.
    skipped: Sequence[str] = ()
    duplicates: Sequence[str] = ()
    notices: Sequence[str] = ()
    # By digest, where the photos come as pooled features alone.
    features: Mapping[str, Floats] | None = None
    marks: Mapping[str, Mapping[str, Floats]] = field(default_factory=dict)  # As `Marks` has it.


@dataclass(frozen=True)
class ClassNames:
    """What a model is trained from when no photo has a label."""

    names: tuple[str, ...]
    photos: tuple[Photo, ...] = ()  # Unlabelled. Without any, the features that ship are used.

    @classmethod
    def of(cls, names: Iterable[str]) -> ClassNames:
        if isinstance(names, str):
            raise FvlcError('The classes are a list, such as ["cat", "dog"].')
        if not 2 <= len(classes := distinct(names)) <= MAX_CLASSES:
            raise FvlcError(f"A model takes 2 to {MAX_CLASSES:,} classes, not {len(classes):,}.")
        return cls(tuple(classes))


@dataclass(frozen=True)
class Demo:
    """550 CIFAR-10 images, which ship as features."""


type TrainingSet = Dataset | ClassNames | Demo


def split_of_word(word: str) -> Split | None:
    return SPLIT_NAMES.get(re.sub("(set|data|images|list)$", "", word))


def split_named(name: str) -> Split | None:
    """The one split that the name of a table, or a cell, mentions."""
    found = {split for word in words_of(name) if (split := split_of_word(word))}
    return found.pop() if len(found) == 1 else None


def training_classes(examples: Sequence[Example]) -> list[str]:
    """The classes in order, once it is clear that they can be learned."""
    counts = Counter(example.label for example in examples if example.split == "train")
    if len(counts) < 2:
        raise FvlcError(
            "Training needs at least two classes: a subfolder of photos for each, or a table of "
            f"labels. Found: {', '.join(counts) or 'none'}."
        )
    if len(counts) > MAX_CLASSES:
        raise FvlcError(f"{len(counts):,} classes are over the limit of {MAX_CLASSES:,}.")
    if untrained := sorted({example.label for example in examples} - set(counts)):
        raise FvlcError(f"These classes have no training photos: {some(untrained)}.")
    return sorted(counts)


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
        if len(found) > MAX_FILES:
            raise FvlcError(f"{folder} is over the limit of {MAX_FILES:,} files.")
    return sorted(found)


@cache
def pool() -> tuple[Photo, ...]:
    """The freely licensed photos of all sorts that ship."""
    folders = (storage.assets() / name for name in POOL_FOLDERS)
    return tuple(Photo.at(path) for folder in folders for path in sorted(folder.glob("*.jpg")))


def crops(photos: Sequence[Photo], count: int) -> list[Image.Image]:
    """Seeded squares, from each photo in turn, to stand in for more photos of the same thing."""
    rng = np.random.default_rng(0)
    cut = []
    for image in islice(cycle([photo.read() for photo in photos]), count):
        side = rng.uniform(0.6, 0.95) * min(image.size)
        left, top = rng.random(2) * (np.array(image.size) - side)
        square = image.resize((CROP_SIDE, CROP_SIDE), box=(left, top, left + side, top + side))
        cut.append(ImageOps.mirror(square) if rng.random() < 0.5 else square)
    return cut
