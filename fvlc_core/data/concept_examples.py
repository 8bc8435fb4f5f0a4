"""Concepts that are shown by example: a folder of photos for each."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fvlc_core.data.concept_labels import MOST_CONCEPTS
from fvlc_core.data.datasets import as_folder
from fvlc_core.data.folders import folder_name
from fvlc_core.data.inventory import take_inventory
from fvlc_core.data.names import usual_spellings
from fvlc_core.data.photos import Photo, is_clutter
from fvlc_core.data.pixels import decode_each
from fvlc_core.errors import FvlcError, ImageError

LEAST_EXAMPLES, MOST_EXAMPLES = 5, 500
POSITIVE = re.compile("pos(itives?)?", re.IGNORECASE)
NEGATIVE = re.compile(r"neg(atives?)?|random[\d\W_]*", re.IGNORECASE)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ConceptExamples:
    positives: Mapping[str, Sequence[Photo]]
    negatives: Mapping[str, Sequence[Photo]]  # Empty for a concept that came with none.

    @property
    def concepts(self) -> list[str]:
        return list(self.positives)


def read_examples(source: Path, zip_encoding: str | None = None) -> ConceptExamples:
    """One concept's photos, or a subfolder for each concept and perhaps some named "random".

    A concept's own folder may hold a "positive" and a "negative" one.
    """
    root, called = as_folder(source, zip_encoding), source.resolve().stem
    while len(inside := _subfolders(root)) == 1 and not _is_side(inside[0]):
        root, called = inside[0], folder_name(inside[0].name)
    inventory = take_inventory(root)
    for line in inventory.skipped:
        log.warning("Skipped: %s", line)
    under: dict[Path, list[Path]] = defaultdict(list)
    for path in inventory.photos:
        for folder in path.parents:
            under[folder].append(path)

    def photos(folders: Iterable[Path]) -> list[Photo]:
        return _readable([path for folder in folders for path in under[folder]])

    named = {folder: folder_name(folder.name) for folder in inside if not _is_side(folder)}
    usual, concepts = usual_spellings(named.values()), defaultdict(list)
    for folder, name in named.items():
        concepts[usual[name]].append(folder)
    if len(concepts) > MOST_CONCEPTS:
        raise FvlcError(f"{source} is over the limit of {MOST_CONCEPTS:,} concepts.")
    shared = photos(_sides([root], NEGATIVE)) if named else []
    positives, negatives = {}, {}
    for name, folders in (concepts or {called: [root]}).items():
        against = photos(_sides(folders, NEGATIVE))
        own = photos(_sides(folders, POSITIVE) or folders)
        positives[name] = [photo for photo in own if photo not in against]
        negatives[name] = against or shared
        check_count(name, len(positives[name]))
    return ConceptExamples(positives, negatives)


def check_count(concept: str, count: int, most: int = MOST_EXAMPLES) -> None:
    if not LEAST_EXAMPLES <= count <= most:
        raise FvlcError(
            f"A concept takes {LEAST_EXAMPLES} to {most:,} different example photos, and "
            f"{concept!r} has {count:,}."
        )


def _is_side(folder: Path) -> bool:
    return bool(POSITIVE.fullmatch(folder.name) or NEGATIVE.fullmatch(folder.name))


def _subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if path.is_dir() and not is_clutter(path.name))


def _sides(folders: Sequence[Path], side: re.Pattern[str]) -> list[Path]:
    return [inside for own in folders for inside in _subfolders(own) if side.fullmatch(inside.name)]


def _readable(paths: Sequence[Path]) -> list[Photo]:
    """One of each that can be read, in an order that does not depend on their names."""

    def checked(path: Path) -> Photo:
        (photo := Photo.at(path)).read()
        return photo

    photos = {}
    for result in decode_each(checked, paths):
        if isinstance(result, ImageError):
            log.warning("Skipped: %s", result)
        else:
            photos[result.digest] = result
    return [photos[digest] for digest in sorted(photos)]
