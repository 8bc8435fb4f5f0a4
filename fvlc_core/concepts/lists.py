"""Concept lists as people save them, and vocabularies that give each class its own."""

import os
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TypeAlias

import numpy as np

from fvlc_core import settings
from fvlc_core.arrays import Mask
from fvlc_core.data.names import distinct, plain_name
from fvlc_core.data.text import as_text, read_file
from fvlc_core.errors import FvlcError

MOST_CONCEPTS = 20_000
MOST_MEGABYTES = 5
CLASS_VOCABULARIES = ("everyday", "cifar10", "cifar100", "birds", "skin", "scenes")
# The key in a vocabulary for the concepts that any class may take up.
ANY_CLASS = ""

Vocabulary: TypeAlias = Mapping[str, Sequence[str]]


def read_concepts(
    source: str | os.PathLike[str] | Iterable[str], encoding: str | None = None
) -> list[str]:
    """One clean entry for each concept in a list, or in a text file that has one a line."""
    if isinstance(source, Mapping):  # Its keys would pass for the concepts.
        raise FvlcError("The concepts are one list, not a list for each class.")
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        source = as_text(read_file(path, MOST_MEGABYTES), path, encoding).splitlines()
    if not 2 <= len(concepts := distinct(source)) <= MOST_CONCEPTS:
        raise FvlcError(
            f"A model takes 2 to {MOST_CONCEPTS:,} concepts, one a line, not {len(concepts):,}."
        )
    return concepts


def shipped_vocabulary(name: str) -> Vocabulary:
    return tomllib.loads((settings.assets() / "vocabulary" / f"{name}.toml").read_text("utf-8"))


@cache
def built_in() -> tuple[Vocabulary, Vocabulary]:
    """The shipped lists: by the plain name of their class, and by topic."""
    lists: dict[str, list[str]] = defaultdict(list)
    for name in CLASS_VOCABULARIES:
        for label, concepts in shipped_vocabulary(name).items():
            lists[plain_name(label)] = distinct([*lists[plain_name(label)], *concepts])
    return dict(lists), shipped_vocabulary("general")


def concepts_of(vocabulary: Vocabulary) -> list[str]:
    return read_concepts(concept for concepts in vocabulary.values() for concept in concepts)


def own_concepts(vocabulary: Vocabulary, classes: Sequence[str]) -> Mask:
    """Classes x `concepts_of(vocabulary)`: whether the concept is listed for the class."""
    places = {concept.casefold(): place for place, concept in enumerate(concepts_of(vocabulary))}
    lists = {plain_name(name): listed for name, listed in vocabulary.items() if name != ANY_CLASS}
    mask = np.zeros((len(classes), len(places)), bool)
    for row, name in zip(mask, classes, strict=True):
        listed = vocabulary.get(name, lists.get(plain_name(name), ()))
        row[[places[concept.casefold()] for concept in listed]] = True
    return mask
