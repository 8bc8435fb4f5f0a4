"""One subfolder a class, under any wrapper folders, or under `train`, `val` and `test`."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path

from fvlc_core.data.examples import SPLIT_NAMES, SPLITS, Listed, Split, split_named
from fvlc_core.data.names import tidy
from fvlc_core.data.photos import files_under, is_clutter
from fvlc_core.errors import FvlcError


def folder_listing(folder: Path) -> list[Listed]:
    return [
        Listed(path, folder_name(class_folder), _split_of(path, class_folder, split))
        for split, parent in _split_folders(_unwrap(folder))
        for class_folder in subfolders(parent)
        for path in files_under(class_folder)
    ]


def merged_folders(listed: Iterable[Listed]) -> list[str]:
    """Subfolders whose photos count as those of the class above them."""
    parents = {entry.path.parent: entry.label for entry in listed}
    return [
        f"{label}/{parent.name}"
        for parent, label in parents.items()
        if tidy(parent.name) != tidy(label) and not split_named([parent.name])
    ]


def _split_of(path: Path, class_folder: Path, given: Split) -> Split:
    """The splits may lie inside each class instead."""
    inside = split_named(path.relative_to(class_folder).parts[:-1])
    return inside if inside and given == "train" else given


def folder_name(folder: Path) -> str:
    try:
        folder.name.encode()
    except UnicodeEncodeError:
        raise FvlcError(f"{str(folder)!a} is named in an unknown encoding. Rename it.") from None
    return unicodedata.normalize("NFC", folder.name)


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_clutter(path.name))


def _unwrap(folder: Path) -> Path:
    while len(inside := subfolders(folder)) == 1 and subfolders(inside[0]):
        folder = inside[0]
    return folder


def _split_folders(root: Path) -> list[tuple[Split, Path]]:
    # A folder named "train" that holds only photos is a class: trains.
    found = [
        (split, folder)
        for split in SPLITS
        for folder in subfolders(root)
        if SPLIT_NAMES.get(folder.name.lower()) == split and subfolders(folder)
    ]
    splits = {split for split, _ in found}
    named = sum(folder.name.lower() in SPLIT_NAMES for folder in subfolders(root))
    return found if "train" in splits and named > 1 else [("train", root)]
