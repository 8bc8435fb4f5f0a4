"""Labelled photos, and the data set that they make up."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from fvlc_core.data.photos import Photo
from fvlc_core.errors import FvlcError, some

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}
MOST_CLASSES = 1000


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
    examples: Sequence[Example]
    # Each of these holds sentences.
    skipped: Sequence[str] = ()
    duplicates: Sequence[str] = ()
    notices: Sequence[str] = ()
    # Of a table beside the class folders. One of them may be what was meant.
    unused_columns: Sequence[str] = ()


def split_named(words: Sequence[str]) -> Split | None:
    return next((SPLIT_NAMES[word] for word in map(str.lower, words) if word in SPLIT_NAMES), None)


def training_classes(examples: Sequence[Example]) -> list[str]:
    """The classes in order, once it is clear that they can be learned."""
    counts = Counter(example.label for example in examples if example.split == "train")
    if len(counts) < 2:
        raise FvlcError(
            "Training needs at least two classes: a subfolder of photos for each, or a table of "
            f"labels. Found: {', '.join(counts) or 'none'}."
        )
    if len(counts) > MOST_CLASSES:
        raise FvlcError(f"{len(counts):,} classes are over the limit of {MOST_CLASSES:,}.")
    if untrained := sorted({example.label for example in examples} - set(counts)):
        raise FvlcError(f"These classes have no training photos: {some(untrained)}.")
    return sorted(counts)
