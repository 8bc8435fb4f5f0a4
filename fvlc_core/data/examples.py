"""Labelled photos, and the data set that they make up."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from fvlc_core.data.names import words_of
from fvlc_core.data.photos import Photo
from fvlc_core.errors import FvlcError, some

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
    if len(counts) > MOST_CLASSES:
        raise FvlcError(f"{len(counts):,} classes are over the limit of {MOST_CLASSES:,}.")
    if untrained := sorted({example.label for example in examples} - set(counts)):
        raise FvlcError(f"These classes have no training photos: {some(untrained)}.")
    return sorted(counts)
