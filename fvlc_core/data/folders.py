"""Which files under a folder are photos of a class, and what their folders say of them."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fvlc_core import storage
from fvlc_core.data.images import read_image
from fvlc_core.data.photos import PHOTO_SUFFIXES, Split, files_under, split_named, split_of_word
from fvlc_core.data.tables import SUBJECTS
from fvlc_core.data.text import spelling, tidy, words_of
from fvlc_core.errors import FvlcError, ImageError, some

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
MAX_MASK_COLOURS = 32
MIN_THUMBNAIL_CORRELATION = 0.9

# Words that say what a folder holds, and not what its photos show.
FILLER = re.compile("(image|img|photo|pic|picture|file|jpe?g|png|data|dataset|set|split|input)s?")
# With a number or a letter, these name one of several parts.
PART = re.compile(
    "part|batch|fold|chunk|shard|set|folder|disk|archive|upload|export|session|day|week|run|"
    "camera|cam|site|train|test"
)
DATE = re.compile(r"(19|20)\d\d([-_. ]?)[01]\d(\2[0-3]\d)?|[0-3]\d[-_.][0-3]\d[-_.](19|20)\d\d")
CAMERA = re.compile(r"DCIM|[1-9]\d\d[A-Z_][A-Z\d_]{4}")  # As a memory card names them: 100CANON.
GROUP = re.compile(rf"({SUBJECTS})[\W_]*(id|no)?[\W_]*\d+", re.IGNORECASE)
# Beside classes, these are splits even with no other. "Train" and "valid" may be classes.
HELD_OUT = {"test", "testing", "val", "validation", "holdout"}
LEFTOVERS = re.compile(
    "trash|(recycle)?bin|(recently)?deleted(items)?|duplicates|backups?|unsorted|unlabell?ed|"
    r"to(sort|do|label|delete)|outputs?|results|predictions?|te?mp|newfolder(\(\d+\))?"
)
# Beside these, "trash" is a class.
WASTE = re.compile("glass|paper|plastic|metal|cardboard|compost|organic|recycl(e|ing|able)")

Names = tuple[str, ...]


# Which files are photos.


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
    files = files_under(root, clutter)
    unwanted = set(map(spelling, skip))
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
    return folder.resolve() == storage.home().resolve() or any(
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


# What their folders say.


@dataclass(frozen=True)
class Place:
    """What the folders above a photo say."""

    split: Split | None = None
    names: Names = ()  # Those that may be a class, from the top down.
    all_names: Names = ()  # With those that seem to be parts or groups.
    group: str = ""
    outside: bool = False  # Whether it lies beside the folders of the splits, in none of them.


@dataclass(frozen=True)
class Folders:
    places: dict[Path, Place]
    # Each photo's class, under the name by which that reading is chosen. The likeliest is first.
    readings: dict[str, dict[Path, str]]
    doubt: str = ""  # Why that one is not taken without asking.
    are_classes: bool = False  # Whether they may be, and so are a rival to a table.
    leftovers: Names = ()  # Those of its classes that seem to be none.


def read_folders(inventory: Inventory) -> Folders:
    places = _places(inventory)
    inside = {path: place for path, place in places.items() if not place.outside}
    names = _unwrapped({path: place.names for path, place in inside.items()})
    top = {path: own[0] for path, own in names.items()}
    if len(classes := set(top.values())) > 1:
        return _with_classes(places, names)

    literal = _unwrapped({path: place.all_names for path, place in inside.items()})
    if len(parts := {own[0] for own in literal.values()}) > 1:
        doubt = f"The folders {some(sorted(parts))} are named like parts, and not like classes."
        return Folders(places, {"folders": {path: own[0] for path, own in literal.items()}}, doubt)

    stems = {path: re.sub(r"[\W\d_]+$", "", path.stem) for path in inside}
    if 1 < len(set(stems.values())) <= len(stems) / 3 and all(stems.values()):
        readings = {"names": stems, "folders": top} if classes else {"names": stems}
        return Folders(places, readings, "No folders or table give the classes.")
    return Folders(places, {"folders": top} if classes else {})


def says_nothing(name: str) -> bool:
    """Whether a folder is named only for holding photos, as "train_images" is."""
    return any(FILLER.fullmatch(word) for word in words_of(name))


def merged_folders(places: Mapping[Path, Place], labels: Mapping[Path, str]) -> list[str]:
    """Subfolders whose photos count as those of the class above them."""
    pairs = {(labels[path], places[path].names[-1]) for path in labels if places[path].names}
    return sorted(
        f"{label}/{name}"
        for label, name in pairs
        if spelling(name) not in spelling(label) and not split_named(name)
    )


def _with_classes(places: dict[Path, Place], names: Mapping[Path, Names]) -> Folders:
    """The top folders are the classes, unless their subfolders look more like them."""
    readings = {"folders": {path: own[0] for path, own in names.items()}}
    counts = Counter(tuple(map(spelling, own[:2])) for own in names.values())
    tops = {own[0] for own in counts}
    below = [own for own in counts if len(own) == 2 and own[0] != own[1]]
    parents, children = Counter(sub for _, sub in below), Counter(top for top, _ in below)
    shared = sum(counts[own] for own in below if parents[own[1]] > 1)

    classes = sorted(set(readings["folders"].values()))
    doubt = ""
    if 3 * shared >= len(names) or tops & parents.keys():
        doubt = f"The folders {some(classes)} share the names of their subfolders."
    for name in classes:
        if children[spelling(name)] > 1 and (says_nothing(name) or split_named(name)):
            doubt = f"The folder {name!r} is not named like a class, and has subfolders."
    if below:
        readings["subfolders"] = {
            path: own[:2][-1]
            for path, own in names.items()
            if len(own) > 1 or spelling(own[0]) in parents
        }
        readings["both"] = {path: " ".join(own[:2]) for path, own in names.items()}

    leftovers: Names = ()
    if not any(map(WASTE.fullmatch, tops)):
        leftovers = tuple(name for name in classes if LEFTOVERS.fullmatch(spelling(name)))
    return Folders(places, readings, doubt, True, leftovers)


def _unwrapped(names: Mapping[Path, Names]) -> dict[Path, Names]:
    """Less the folders that all share, down to the last that there is."""
    distinct = set(names.values())
    depth = 0
    while len({own[depth] for own in distinct if len(own) > depth}) == 1 and any(
        len(own) > depth + 1 for own in distinct
    ):
        depth += 1
    return {path: own[depth:] for path, own in names.items() if len(own) > depth}


def _places(inventory: Inventory) -> dict[Path, Place]:
    folders = {path: inventory.folders_of(path) for path in inventory.photos}
    inside: dict[Names, set[str]] = defaultdict(set)
    for parts in set(folders.values()):
        for depth, name in enumerate(parts):
            inside[parts[:depth]].add(name)
    steps = {parts: _reader_of(names, parts[-1:]) for parts, names in inside.items()}

    @cache
    def place(parts: Names) -> Place:
        return steps[parts[:-1]](place(parts[:-1]), parts[-1]) if parts else Place()

    return {path: place(parts) for path, parts in folders.items()}


def _reader_of(siblings: Collection[str], parent: Names) -> Callable[[Place, str], Place]:
    """How each of these folders changes the place above it. Its siblings say what it is."""
    splits = _splits_among(siblings)
    has_train = any(split == "train" for split, _ in splits.values())
    others = [name for name in siblings if name not in splits]
    are_parts = _are_parts(others) or tuple(siblings) == parent

    def enter(above: Place, folder: str) -> Place:
        name = folder_name(folder)
        is_class = not are_parts
        if folder in splits:
            split, name = splits[folder]
            above = replace(above, split=split if above.split in (None, "train") else above.split)
            is_class = True
        elif has_train:
            above = replace(above, outside=True)
        if GROUP.fullmatch(name):
            above = replace(above, group=spelling(name))
            is_class = False
        if not name:
            return above
        names = (*above.names, name) if is_class else above.names
        return replace(above, names=names, all_names=(*above.all_names, name))

    return enter


def _splits_among(siblings: Collection[str]) -> dict[str, tuple[Split, str]]:
    """The folders that are splits, each with the rest of its name: "cats_test" leaves "cats"."""
    found, kinds = {}, defaultdict(set)
    for name in siblings:
        if split := split_named(name):
            words = [w for w in words_of(name) if not (split_of_word(w) or FILLER.fullmatch(w))]
            rest = "" if all(map(str.isdigit, words)) else " ".join(words)
            found[name] = split, rest
            kinds[rest].add(split)

    def is_plainly_held_out(name: str) -> bool:
        return {word for word in words_of(name) if not FILLER.fullmatch(word)} <= HELD_OUT

    return {
        name: (split, rest)
        for name, (split, rest) in found.items()
        if len(kinds[rest]) > 1 or is_plainly_held_out(name)
    }


def _are_parts(siblings: Collection[str]) -> bool:
    """Whether they differ only as "batch_1" and "batch_2" do, or are dates, or say nothing."""
    rests: set[Names] = set()
    for name in siblings:
        words = words_of(name)
        named = [word for word in words if len(word) > 1 and not word.isdigit()]
        rest = tuple(w for w in named if not (FILLER.fullmatch(w) or PART.fullmatch(w)))
        is_numbered = len(named) < len(words) and any(map(PART.fullmatch, named))
        is_plain = says_nothing(name) and (len(siblings) > 1 or not rest)
        if DATE.fullmatch(name) or CAMERA.fullmatch(name):
            rests.add(())
        elif is_numbered or is_plain:
            rests.add((*rest, *filter(PART.fullmatch, named)))
        else:
            return False
    # "cat_images" and "dog_images" are classes, and so are "camera 1" and "disk 1".
    return len(rests) == 1


def folder_name(name: str) -> str:
    try:
        name.encode()
    except UnicodeEncodeError:
        raise FvlcError(
            f"The folder {name!a} is named in an unknown encoding. Rename it."
        ) from None
    return tidy(name)
