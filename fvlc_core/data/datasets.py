"""Reading a data set in whichever form it comes, and saying what was left out."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fvlc_core.data import tables
from fvlc_core.data.archives import unpack
from fvlc_core.data.examples import SPLIT_NAMES, SPLITS, Dataset, Example
from fvlc_core.data.folders import folder_listing, merged_folders
from fvlc_core.data.labels import Labels, read_labels
from fvlc_core.data.layouts import standard_listing
from fvlc_core.data.lookup import Files
from fvlc_core.data.photos import Photo, files_under
from fvlc_core.data.pixels import decode_each
from fvlc_core.errors import (
    FvlcError,
    ImageError,
    LabelColumnError,
    NoLabelsError,
    UnusedTableError,
    some,
)
from fvlc_core.progress import in_batches, track

BATCH = 32
# From this share of the photos in one class, plain accuracy flatters a model.
LOPSIDED = 0.7
FEW_PHOTOS = 5
NO_LABEL = "has no label, or is no photo"

log = logging.getLogger(__name__)


def read_dataset(
    data: str | os.PathLike[str],
    labels: str | os.PathLike[str] | None = None,
    label_column: str | None = None,
    zip_encoding: str | None = None,
) -> Dataset:
    """A folder or an archive: a standard set, photos with a table, or one subfolder a class."""
    folder = as_folder(Path(data).expanduser(), zip_encoding)
    if labels is None and (listed := standard_listing(folder)):
        return _read(Labels(listed))
    clutter: list[Path] = []
    files = files_under(folder, clutter)
    found = [path for path in files if path.suffix.lower() in tables.SUFFIXES]
    photos = sorted(set(files) - set(found))
    if labels is None:
        listing, reason = _listing(folder, found, photos, label_column)
    else:
        listing = read_labels(Path(labels).expanduser(), Files(photos), label_column)
        reason = NO_LABEL
    strays = sorted(set(photos) - {entry.path for entry in listing.listed})
    listing.skipped += [f"{path} {reason}." for path in strays]
    listing.skipped += [f"{path} is hidden, or a system's own." for path in sorted(clutter)]
    return _read(listing)


def as_folder(data: Path, zip_encoding: str | None = None) -> Path:
    if data.is_dir():
        return data
    if not data.is_file():
        raise FvlcError(f"{data} is not a folder or a zip. Give one that holds your photos.")
    if data.suffix.lower() in tables.SUFFIXES:
        raise FvlcError(f"{data} is a table. Give the folder that holds it and the photos.")
    with data.open("rb") as file:
        return unpack(file, str(data), zip_encoding)


def without_unreadable(dataset: Dataset) -> Dataset:
    """Decodes every photo. Training has no need to, since its encoder finds the same faults."""
    results = [
        result
        for batch in in_batches(dataset.examples, BATCH, "Checking photos", "photo")
        for result in decode_each(lambda example: example.photo.read().size, batch)
    ]
    pairs = zip(dataset.examples, results, strict=True)
    return replace(
        dataset,
        examples=[example for example, result in pairs if not isinstance(result, ImageError)],
        skipped=[*(str(r) for r in results if isinstance(r, ImageError)), *dataset.skipped],
    )


def log_report(dataset: Dataset) -> None:
    for line in (*dataset.skipped, *dataset.duplicates):
        log.warning("Skipped: %s", line)
    for line in (*dataset.notices, *cautions(dataset.examples)):
        log.warning("%s", line)


def cautions(examples: Sequence[Example]) -> list[str]:
    """What will make a model's figures say less than they seem to."""
    counts, said = Counter(example.label for example in examples), []
    if lone := [repr(label) for label, count in counts.items() if count == 1]:
        said.append(f"The results will say nothing of a class that has one photo: {some(lone)}.")
    if few := [repr(label) for label, count in counts.items() if 1 < count < FEW_PHOTOS]:
        said.append(f"These classes have too few photos to judge them by: {some(few)}.")
    for label, count in counts.most_common(1):
        if len(counts) > 1 and count >= LOPSIDED * len(examples):
            said.append(
                f"{count / len(examples):.0%} of the photos are of {label!r}, so go by the "
                "balanced accuracy."
            )
    return said


def _listing(
    folder: Path, found: Sequence[Path], photos: Sequence[Path], label_column: str | None
) -> tuple[Labels, str]:
    """The labels in a folder's tables or else its subfolders' names, and why a file has none."""
    by_folder = [entry for entry in folder_listing(folder) if entry.path not in found]
    # Beside class folders, a table may as well hold credits or sizes, so it must say "label".
    has_classes = len({e.label for e in by_folder if e.label.lower() not in SPLIT_NAMES}) > 1
    listing, problems, files = Labels(), [], Files(photos if found else ())
    for table in found:
        try:
            listing.add(read_labels(table, files, label_column, guess=not has_classes))
        except (NoLabelsError, LabelColumnError) as error:
            problems.append(error)  # Beside the classes' table, it may be one of concepts.
    if listing.listed:
        listing.skipped += map(str, problems)
        return listing, NO_LABEL
    unclear = [problem for problem in problems if isinstance(problem, LabelColumnError)]
    if unclear or (problems and (label_column or not has_classes)):
        raise [*unclear, *problems][0]
    listing = Labels(by_folder, list(map(str, problems)))
    unused = (error.columns for error in problems if isinstance(error, UnusedTableError))
    listing.unused_columns = list(dict.fromkeys(name for names in unused for name in names))
    if listing.unused_columns:
        listing.notices.append(
            "The classes are the folders' names, and not a column of the table "
            f"({some(listing.unused_columns)}). To use one, name it as the label column."
        )
    if merged := merged_folders(by_folder):
        listing.notices.append(f"These subfolders count as the class above them: {some(merged)}.")
    return listing, "is not in a class folder"


def _read(listing: Labels) -> Dataset:
    # Training photos come first, so a copy of one never counts as a test photo.
    listed = sorted(dict.fromkeys(listing.listed), key=lambda entry: SPLITS.index(entry.split))
    copies: dict[str, list[Example]] = defaultdict(list)
    skipped, notices, duplicates = list(listing.skipped), list(listing.notices), []
    for path, label, split, group in track(listed, "Reading photos", "photo"):
        try:
            photo = Photo.at(path)
        except ImageError as error:
            skipped.append(str(error))
        else:
            copies[photo.digest].append(Example(photo, label, split, group))
    examples = []
    for same in copies.values():
        # A copy's name is the original's, and more.
        first, *others = sorted(same, key=lambda e: (SPLITS.index(e.split), len(e.photo.path.name)))
        if other := next((other for other in others if other.label != first.label), None):
            duplicates.append(
                f"{first.photo.path} ({first.label}) and {other.photo.path} ({other.label}) are "
                "one photo in two classes, so neither is used."
            )
        else:
            examples.append(first)
            duplicates += [f"{o.photo.path} is a copy of {first.photo.path}." for o in others]
    sides = {e.group: e.split for e in reversed(examples) if e.group}
    if moved := sum(sides.get(e.group, e.split) != e.split for e in examples):
        notices.append(
            f"{moved:,} photos are moved to the split that the rest of their group is in."
        )
    examples = [replace(e, split=sides[e.group]) if e.group else e for e in examples]
    return Dataset(examples, skipped, duplicates, notices, listing.unused_columns)
