"""Concepts as words: their sources, their lists, and their directions in a feature space."""

import logging
import os
import tomllib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import compress
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import safetensors.numpy

from fvlc_core import storage
from fvlc_core.arrays import Floats, Mask, unit_rows
from fvlc_core.data.text import as_text, distinct, plain_name, read_file
from fvlc_core.encoders.encoder import Encoder
from fvlc_core.errors import FvlcError, some, unknown
from fvlc_core.storage import write_whole

type Vocabulary = Mapping[str, Sequence[str]]  # Concepts by class.
# The key in a vocabulary for the concepts that any class may take up.
ANY_CLASS = ""

MAX_CONCEPTS = 20_000
MAX_MEGABYTES = 5
# Each concept of the first three is something that can be pointed at.
PLAIN_VOCABULARIES = ("everyday", "birds", "scenes")
CLASS_VOCABULARIES = (*PLAIN_VOCABULARIES, "cifar10", "cifar100", "skin")
CLASS_PROMPTS = (
    "a photo of a {}.",
    "a close-up photo of a {}.",
    "a photo of the {}.",
    "a photo of my {}.",
    "{}",
)
# SigLIP reads a text ten times as slowly as CLIP does, so grounded models ask it once a class.
SHORT_PROMPT = CLASS_PROMPTS[:1]
CONTEXT_PROMPT = "a photo of a {} with {}."
MAX_CONTEXTS = 2  # More made no concept truer on validation photos.
# Where a concept adds next to nothing to a class's name, this much of its own words decides.
OWN_WORDS = 0.05

_typical: WeakKeyDictionary[Encoder, Floats] = WeakKeyDictionary()

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Endpoint:
    """An OpenAI-compatible server."""

    url: str
    model: str
    key: str = field(default="", repr=False)


@dataclass(frozen=True)
class Sources:
    """Where a model's concepts are to come from. By default, they are proposed offline."""

    built_in: bool = True
    typed: Sequence[str] = ()  # For any class.
    by_class: Vocabulary = field(default_factory=dict)
    endpoint: Endpoint | None = None
    conceptnet: Path | None = None


def read_concepts(
    source: str | os.PathLike[str] | Iterable[str], encoding: str | None = None
) -> list[str]:
    """One clean entry for each concept in a list, or in a text file that has one a line."""
    if isinstance(source, Mapping):  # Its keys would pass for the concepts.
        raise FvlcError("The concepts are one list, not a list for each class.")
    if not isinstance(source, Iterable | os.PathLike):
        raise FvlcError(f"The concepts are a list or a file, not {type(source).__name__}.")
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        source = as_text(read_file(path, MAX_MEGABYTES), path, encoding).splitlines()
    if not 2 <= len(concepts := distinct(source)) <= MAX_CONCEPTS:
        raise FvlcError(
            f"A model takes 2 to {MAX_CONCEPTS:,} concepts, one a line, not {len(concepts):,}."
        )
    return concepts


def read_vocabulary(lists: Mapping[str, Iterable[str]], classes: Sequence[str]) -> Vocabulary:
    """Under the classes' own spellings. The key "" holds concepts for any class."""
    known = {plain_name(name): name for name in classes} | {name: name for name in classes}
    vocabulary: dict[str, list[str]] = {}
    for key, concepts in lists.items():
        name = ANY_CLASS if key == ANY_CLASS else known.get(key, known.get(plain_name(str(key))))
        if name is None:
            raise unknown("class", key, classes)
        if isinstance(concepts, str | Mapping) or not isinstance(concepts, Iterable):
            raise FvlcError(f'The concepts of {key!r} are a list, such as ["a hinge"].')
        vocabulary[name] = distinct([*vocabulary.get(name, ()), *concepts])
    concepts_of(vocabulary)  # Too few or too many are refused.
    unlisted = [repr(name) for name in classes if not vocabulary.get(name)]
    if unlisted and not vocabulary.get(ANY_CLASS):
        log.warning("These classes have no list, and use others' concepts: %s.", some(unlisted))
    return vocabulary


def concepts_of(vocabulary: Vocabulary) -> list[str]:
    return read_concepts(concept for concepts in vocabulary.values() for concept in concepts)


def own_concepts(vocabulary: Vocabulary, classes: Sequence[str]) -> Mask:
    """Classes x `concepts_of(vocabulary)`: whether the concept is listed for the class."""
    columns = {concept.casefold(): n for n, concept in enumerate(concepts_of(vocabulary))}
    lists = {plain_name(name): listed for name, listed in vocabulary.items() if name != ANY_CLASS}
    mask = np.zeros((len(classes), len(columns)), bool)
    for row, name in zip(mask, classes, strict=True):
        listed = vocabulary.get(name, lists.get(plain_name(name), ()))
        row[[columns[concept.casefold()] for concept in listed]] = True
    return mask


def shipped_vocabulary(name: str) -> Vocabulary:
    return tomllib.loads((storage.assets() / "vocabulary" / f"{name}.toml").read_text("utf-8"))


@cache
def built_in(plain: bool = False) -> tuple[Vocabulary, Vocabulary]:
    """The shipped lists: by the plain name of their class, and by topic."""
    lists: dict[str, list[str]] = defaultdict(list)
    for name in PLAIN_VOCABULARIES if plain else CLASS_VOCABULARIES:
        for label, concepts in shipped_vocabulary(name).items():
            lists[plain_name(label)] = distinct([*lists[plain_name(label)], *concepts])
    return dict(lists), shipped_vocabulary("general")


@cache
def reference_concepts() -> Sequence[str]:
    """A fixed spread of concepts of all sorts."""
    return shipped_vocabulary("reference")["concepts"]


@cache
def retired_concepts() -> Vocabulary:
    """By shipped model, the concepts that version 0.1.0 had and this one lacks."""
    return shipped_vocabulary("retired")


def names_for(label: str) -> list[str]:
    """A class's name, and any others by which photos of it are usually captioned."""
    return [label, *_other_names().get(plain_name(label), ())]


@cache
def _other_names() -> Vocabulary:
    return shipped_vocabulary("other_names")


def embed_classes(
    encoder: Encoder, classes: Sequence[str], prompts: Sequence[str] = CLASS_PROMPTS
) -> Floats:
    """The vectors that zero-shot CLIP classifies with."""
    texts = [prompt.format(plain_name(name)) for name in classes for prompt in prompts]
    return unit_rows(
        encoder.text.encode(texts).reshape(len(classes), len(prompts), -1).mean(axis=1)
    )


def embed_concepts(encoder: Encoder, concepts: Sequence[str]) -> Floats:
    """Text embeddings less that of a typical concept, in the precision that they are stored in.

    All of CLIP's texts share one large direction, which would make every concept rise and fall
    together. It is taken from a fixed list, so a concept means the same beside any others.
    """
    known = shipped.directions if (shipped := _shipped(encoder.name)) else {}
    if new := [concept for concept in concepts if concept not in known]:
        directions = encoder.text.encode(new) - typical_concept(encoder)
        known = known | dict(zip(new, directions, strict=True))
    return np.array([known[concept] for concept in concepts], np.float16)


def embed_in_context(encoder: Encoder, contexts: Mapping[str, Sequence[str]]) -> Floats:
    """For each concept, the direction of what it adds to the names of some classes that have it.

    "A bridle" alone matches any horse. What "a horse with a bridle" has beyond "a horse" does not.
    A concept with no class keeps the direction of its own words.
    """
    directions = OWN_WORDS * unit_rows(embed_concepts(encoder, list(contexts)).astype(np.float32))
    pairs = [
        (row, name, CONTEXT_PROMPT.format(plain_name(name), concept))
        for row, (concept, classes) in enumerate(contexts.items())
        for name in classes[:MAX_CONTEXTS]
    ]
    if pairs := list(compress(pairs, encoder.text.fits([text for *_, text in pairs]))):
        rows, classes, texts = zip(*pairs, strict=True)
        both, alone = encoder.text.encode(texts), embed_classes(encoder, classes, SHORT_PROMPT)
        added = both - (both * alone).sum(axis=1, keepdims=True) * alone
        np.add.at(directions, list(rows), added / np.bincount(rows)[list(rows), None])
    return unit_rows(directions)


def typical_concept(encoder: Encoder) -> Floats:
    """What `embed_concepts` takes away."""
    if encoder not in _typical:
        shipped = _shipped(encoder.name)
        _typical[encoder] = shipped.typical if shipped else _mean_of_references(encoder)
    return _typical[encoder]


def _mean_of_references(encoder: Encoder) -> Floats:
    return np.asarray(encoder.text.encode(reference_concepts()).mean(axis=0))


def ship_embeddings(encoder: Encoder, concepts: Sequence[str]) -> None:
    typical = _mean_of_references(encoder)
    tensors = {
        "typical": typical,
        "directions": (encoder.text.encode(concepts) - typical).astype(np.float16),
        "concepts": np.frombuffer("\n".join(concepts).encode(), np.uint8),
    }
    write_whole(storage.shipped_for(encoder.name, "embeddings"), safetensors.numpy.save(tensors))


class _Embeddings(NamedTuple):
    typical: Floats
    directions: dict[str, Floats]  # Of the built-in vocabulary, by text.


@cache
def _shipped(encoder: str) -> _Embeddings | None:
    if not (file := storage.shipped_for(encoder, "embeddings")).is_file():
        return None
    stored = safetensors.numpy.load_file(file)
    concepts = stored["concepts"].tobytes().decode().split("\n")
    return _Embeddings(stored["typical"], dict(zip(concepts, stored["directions"], strict=True)))
