"""What a concept's words say about its place: "pointed ears" are ears, and are not floppy."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import msgspec
import numpy as np

from fvlc_core import storage
from fvlc_core.arrays import Floats

# The locator says where, so a colour is best read the same way at every part.
COAT = "feathers"


class _Words(msgspec.Struct):
    filler: list[str]
    parts: dict[str, list[str]]
    properties: dict[str, list[str]]
    synonyms: dict[str, str]


@dataclass(frozen=True)
class Phrase:
    text: str  # What the encoder reads.
    part: str = ""  # Where a locator finds it. With none, it is wherever its words match.
    group: str = ""  # Phrases of one group exclude one another at one place.
    rivals: tuple[str, ...] = ()  # The group's texts, if they count even where no class lists them.


def parse(concept: str, parts: Sequence[str]) -> Phrase:
    """`parts` are those that the locator knows."""
    table = _words()
    words = [w for w in re.findall(r"[\w-]+", concept.casefold()) if w not in table.filler]
    words = [table.synonyms.get(word, word) for word in words]
    named = [word for word in words if part_named(word, parts)]
    others = [word for word in words if word not in named]
    if len(named) == 1 and not others:
        return Phrase(concept, part_named(named[0], parts))
    if len(named) == len(others) == 1 and (kind := _kind_of(others[0])):
        [noun], [word] = named, others
        read_as = COAT if kind in ("colour", "pattern") else noun
        rivals = tuple(f"{rival} {read_as}" for rival in table.properties[kind])
        return Phrase(f"{word} {read_as}", part_named(noun, parts), f"{kind} of {noun}", rivals)
    if len(words) < 2:
        return Phrase(concept)
    *_, word, noun = words
    return Phrase(concept, group=f"{noun} by {'colour' if _kind_of(word) == 'colour' else 'kind'}")


def part_named(word: str, parts: Sequence[str]) -> str:
    """Which of `parts` a word names or lies on, if any."""
    listing = (part for part, words in _words().parts.items() if word in words)
    own = word, word.removesuffix("s"), f"{word}s"
    return next((part for part in (*listing, *own) if part in parts), "")


def by_part(marks: Mapping[str, Floats]) -> dict[str, Floats]:
    """One photo's points under each part that they lie on: a "left eye" is an eye, and a "crown"
    is on the head too. A name that the table lacks is a part of its own."""
    table, found = _words(), defaultdict(list)
    for name, points in marks.items():
        word = name.casefold().replace("_", " ").split()[-1]
        for part in [part for part, words in table.parts.items() if word in words] or [word]:
            found[part].append(points)
    return {part: np.concatenate(rows) for part, rows in found.items()}


def _kind_of(word: str) -> str:
    return next((kind for kind, words in _words().properties.items() if word in words), "")


@cache
def _words() -> _Words:
    text = (storage.assets() / "vocabulary" / "parts.toml").read_text("utf-8")
    return msgspec.convert(tomllib.loads(text), _Words)
