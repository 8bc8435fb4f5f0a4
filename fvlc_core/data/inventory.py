"""Sorting a folder's files into photos, documents, and pictures that are no photos of a class."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fvlc_core import settings
from fvlc_core.data.images import read_image
from fvlc_core.data.names import spelling, words_of
from fvlc_core.data.photos import PHOTO_SUFFIXES, files_under
from fvlc_core.errors import ImageError

# A camera's raw file passes for a TIFF, of which only the thumbnail would be read.
RAW_SUFFIXES = {".dng", ".nef", ".nrw", ".cr2", ".arw", ".pef", ".srw", ".thm"}
DOCUMENT_SUFFIXES = {".txt", ".csv", ".json", ".xml", ".xmp", ".mat", ".mp4", ".mov", ".zip"}
MASK = re.compile("mask|seg|segmentation|segmented|gt|groundtruth|truth|trimap|label|annotation")
THUMBNAIL = re.compile("thumb|thumbnail|tn|preview|small|lowres|mini|icon")
# Pictures of a whole folder, and folders that only ever hold previews.
COVER = re.compile("folder|cover|preview|thumb(nail)?|contactsheet|montage|albumart.*")
PREVIEWS = re.compile("(thumbnail|preview)s?")
# So many of a folder's files that are named alike are looked at, and speak for the rest.
SAMPLED = 5
MAX_MASK_COLOURS, MIN_THUMBNAIL_CORRELATION = 32, 0.9


@dataclass(frozen=True)
class Inventory:
    root: Path
    photos: list[Path]
    documents: list[Path]  # Any of them may hold labels.
    skipped: list[str]

    def folders_of(self, path: Path) -> tuple[str, ...]:
        return path.parts[len(self.root.parts) : -1]

    @cached_property
    def by_subject(self) -> dict[tuple[str, ...], list[Path]]:
        """The pictures whose names are the same but for a word such as "mask"."""
        found = defaultdict(list)
        for path in self.photos:
            found[_subject(path)].append(path)
        return found


def take_inventory(root: Path, skip: Sequence[str] = ()) -> Inventory:
    """`skip` names folders to leave out."""
    clutter: list[Path] = []
    files, unwanted = files_under(root, clutter), set(map(spelling, skip))
    found = Inventory(root, [], [], [f"{path} is hidden, or a system's own." for path in clutter])

    @cache
    def is_wanted(folder: Path) -> bool:
        if folder == root:
            return True
        if not is_wanted(folder.parent):
            return False
        if spelling(folder.name) in unwanted or _is_our_own(folder):
            found.skipped.append(f"{folder} is left out, with all that it holds.")
            return False
        return True

    for path in files:
        if is_wanted(path.parent):
            (found.photos if _is_picture(path) else found.documents).append(path)
    derived = dict(_derived(found))
    if len(derived) == len(found.photos):  # Then they are what there is to learn from.
        return found
    skipped = [*found.skipped, *(f"{path} is {what}." for path, what in derived.items())]
    return Inventory(root, [p for p in found.photos if p not in derived], found.documents, skipped)


def _is_our_own(folder: Path) -> bool:
    """A model, a report or the home folder, which may have been put among the photos."""
    marks = ("weights.safetensors", "results.tex")
    return folder.resolve() == settings.home().resolve() or any(
        (folder / mark).exists() for mark in marks
    )


def _is_picture(path: Path) -> bool:
    """One that is named as a photo counts even if it is damaged, so that its fault is named."""
    if (suffix := path.suffix.lower()) in PHOTO_SUFFIXES:
        return True
    return suffix not in RAW_SUFFIXES | DOCUMENT_SUFFIXES and _opened(path) is not None


def _derived(found: Inventory) -> Iterator[tuple[Path, str]]:
    """Masks and previews. A name only raises the suspicion, since "mask" may be a class."""
    everywhere = set.intersection(*(set(found.folders_of(p)) for p in found.photos or [Path()]))
    beside: dict[tuple[Path, str], set[str]] = defaultdict(set)
    for path in found.photos:
        beside[path.parent, path.stem].add(path.suffix)

    suspects: dict[tuple[Path, str, str, tuple[str, ...]], list[Path]] = defaultdict(list)
    for path in found.photos:
        folders = [name for name in found.folders_of(path) if name not in everywhere]
        words = [word.removesuffix("s") for word in words_of(" ".join([*folders, path.stem]))]
        masks, thumbnails = (tuple(filter(kind.fullmatch, words)) for kind in (MASK, THUMBNAIL))
        if COVER.fullmatch(spelling(path.stem)) or any(
            PREVIEWS.fullmatch(spelling(name)) for name in folders
        ):
            yield path, "a preview"
        elif masks or len(beside[path.parent, path.stem]) > 1:
            suspects[path.parent, path.suffix, "a mask", masks].append(path)
        elif thumbnails:
            suspects[path.parent, path.suffix, "a thumbnail", thumbnails].append(path)

    def is_thumbnail(path: Path) -> bool:
        originals = found.by_subject[_subject(path)][: 10 * SAMPLED]
        return any(_is_smaller_copy(path, other) for other in originals if other != path)

    for (_, _, what, _), paths in suspects.items():
        if _holds_for_most(_is_mask if what == "a mask" else is_thumbnail, paths):
            yield from ((path, what) for path in paths)


def _holds_for_most(test: Callable[[Path], bool], paths: Sequence[Path]) -> bool:
    sample = paths[:: max(1, len(paths) // SAMPLED)]
    return 2 * sum(map(test, sample)) > len(sample)


def _is_mask(path: Path) -> bool:
    """It has a few flat colours or, saved as a JPEG, little but black and white."""
    if not (image := _opened(path)):
        return False
    small = image.resize((64, 64), Image.Resampling.NEAREST)
    pixels = np.asarray(small)
    black, white = (pixels.max(axis=2) < 16).mean(), (pixels.min(axis=2) > 239).mean()
    return bool(small.getcolors(MAX_MASK_COLOURS) or (black + white > 0.97 and black and white))


def _is_smaller_copy(path: Path, original: Path) -> bool:
    small, large = _opened(path), _opened(original)
    if not (small and large and small.width < large.width):
        return False
    # A thumbnail may be cut square.
    sides = [np.asarray(ImageOps.fit(i.convert("L"), (16, 16))).ravel() for i in (small, large)]
    return bool(
        np.ptp(sides, axis=1).all() and np.corrcoef(sides)[0, 1] > MIN_THUMBNAIL_CORRELATION
    )


def _subject(path: Path) -> tuple[str, ...]:
    words = words_of(path.stem)
    return tuple(word for word in words if not THUMBNAIL.fullmatch(word.removesuffix("s")))


def _opened(path: Path) -> Image.Image | None:
    with suppress(ImageError):
        return read_image(path)
    return None
