"""Concepts from a ConceptNet 5 assertions file, by the relations of Post-hoc CBM."""

import gzip
import io
import logging
import zlib
from collections.abc import Container, Iterator, Sequence
from pathlib import Path

import msgspec

from fvlc_core import progress
from fvlc_core.data.text import plain_name
from fvlc_core.errors import FvlcError, some

log = logging.getLogger(__name__)

MAX_PER_CLASS = 30
RELATIONS = {"/r/HasA", "/r/HasProperty", "/r/IsA", "/r/MadeOf", "/r/PartOf"}


class _Details(msgspec.Struct):
    weight: float


def related_concepts(path: Path, classes: Sequence[str]) -> dict[str, list[str]]:
    """For each class: its parts, properties, materials and superclasses, the strongest first."""
    weights: dict[str, dict[str, float]] = {_term(name): {} for name in classes}
    for term, concept, weight in _assertions(path, weights):
        if concept != term:
            weights[term][concept] = max(weight, weights[term].get(concept, weight))
    found = {name: _strongest(weights[_term(name)]) for name in classes}
    if missing := [repr(name) for name, concepts in found.items() if not concepts]:
        named = some(missing)
        if len(missing) == len(found):
            raise FvlcError(f"{path} has no English concepts for any of the classes: {named}.")
        log.warning("ConceptNet has no concepts for %s.", named)
    return found


def _term(name: str) -> str:
    # ConceptNet spells "t-shirt" as t_shirt.
    return plain_name(name.replace("-", " "))


def _strongest(weights: dict[str, float]) -> list[str]:
    return sorted(weights, key=lambda concept: (-weights[concept], concept))[:MAX_PER_CLASS]


def _assertions(path: Path, terms: Container[str]) -> Iterator[tuple[str, str, float]]:
    """Each of the `terms` that the file describes, with a concept and its weight."""
    recognised = False
    for number, line in enumerate(_lines(path), 1):
        recognised = recognised or "\t/r/" in line
        # Most of the 34 million lines are not English at both ends, so they are never parsed.
        if line.count("\t/c/en/") != 2:
            continue
        try:
            _, relation, start, end, details = line.split("\t")
            if relation not in RELATIONS:
                continue
            # "A wheel is part of a car" is the one relation that describes its end.
            nodes = (end, start) if relation == "/r/PartOf" else (start, end)
            term, concept = (node.split("/")[3].replace("_", " ") for node in nodes)
            if term in terms:
                yield term, concept, msgspec.json.decode(details, type=_Details).weight
        except ValueError, IndexError:
            raise FvlcError(f"Line {number:,} of {path} is not a ConceptNet assertion.") from None
    if not recognised:
        raise FvlcError(f"{path} is not a file of tab-separated ConceptNet 5 assertions.")


def _lines(path: Path) -> Iterator[str]:
    try:
        with path.open("rb") as raw:
            unpacked = gzip.GzipFile(fileobj=raw) if path.suffix.lower() == ".gz" else raw
            with io.TextIOWrapper(unpacked, "utf-8-sig") as text:
                # The number of lines is unknown, so progress goes by the place in the file.
                marks = range(0, path.stat().st_size, 2**20)
                for mark in progress.track(marks, "Reading ConceptNet", "MB"):
                    while raw.tell() < mark and (lines := text.readlines(2**16)):
                        yield from lines
                yield from text
    except UnicodeDecodeError:
        raise FvlcError(f"{path} is not ConceptNet 5 assertions in UTF-8, plain or .gz.") from None
    except gzip.BadGzipFile, EOFError, zlib.error:
        raise FvlcError(f"{path} is not a complete gzip file. Download it again.") from None
    except OSError as error:
        raise FvlcError(f"The ConceptNet file {path} cannot be opened: {error.strerror}.") from None
