"""A table of concept labels: a row for each class or photo, and a column for each concept."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from fvlc_core.arrays import Floats
from fvlc_core.data.columns import HEADING_ROWS, IMAGE, LABEL, Rows, headed
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.examples import Example
from fvlc_core.data.grades import NUMBER, read_grades
from fvlc_core.data.labels import GROUPS, SPLIT
from fvlc_core.data.lookup import Files, loosely
from fvlc_core.data.names import plain_name
from fvlc_core.data.tables import read_sheets
from fvlc_core.errors import FvlcError, some

COUNTS = re.compile("(class|label)?(id|index|number)|unnamed|total|sum")
# Headings of columns that may hold numbers, and yet are no concept.
NO_CONCEPT = (LABEL, IMAGE, SPLIT, *GROUPS, COUNTS)


@dataclass(frozen=True)
class Sheet:
    names: list[str]  # Of the class or the photo in each row.
    columns: list[tuple[str, list[str]]]  # Each under its heading.

    @classmethod
    def keyed(
        cls, rows: Rows, heading: re.Pattern[str], knows: Callable[[str], bool], least: int
    ) -> "Sheet | None":
        """By the column under that heading, or else one that has `least` known names."""

        def rank(column: Sequence[str]) -> tuple[bool, int]:
            named = bool(headed(heading, column[:HEADING_ROWS]))
            # A grade can look like a class or a photo that is named by number.
            known = sum(knows(cell) for cell in set(column) if named or not NUMBER.fullmatch(cell))
            return named and known > 0, known

        ranks = [rank(column) for column in zip(*rows, strict=True)]
        if max(ranks, default=(False, 0)) < (False, least):
            return None
        key = ranks.index(max(ranks))
        above = rows[: next(place for place, row in enumerate(rows) if knows(row[key]))]
        # A title fills fewer cells than the headings do.
        headings = max(above, key=lambda row: sum(map(bool, row)), default=None)
        if not headings:
            return None
        body = [row for row in rows[rows.index(headings) :] if row != headings and row[key]]
        columns = [(name, [row[place] for row in body]) for place, name in enumerate(headings)]
        return cls(columns.pop(key)[1], columns)

    def concepts(self, table: Path) -> dict[str, list[str]]:
        kept = [
            (name, cells)
            for name, cells in self.columns
            if name and not any(headed(pattern, [name]) for pattern in NO_CONCEPT)
        ]
        counts = Counter(name.casefold() for name, _ in kept)
        if twice := [repr(name) for name, count in counts.items() if count > 1]:
            raise FvlcError(f"{table} has more than one column headed {some(twice)}.")
        return dict(kept)

    def classes(self) -> list[str]:
        listed = (cells for name, cells in self.columns if headed(LABEL, [name]))
        return next(listed, [""] * len(self.names))


def read_concept_table(
    table: Path, classes: Sequence[str], examples: Sequence[Example]
) -> ConceptLabels:
    """A workbook's sheets are read as one, so each may hold some rows or some concepts."""
    sheets, class_of = list(read_sheets(table).values()), class_finder(classes)
    photos = {example.photo.path: example for example in examples}
    files = Files(list(photos))

    def photo_of(name: str, label: str) -> str:
        found = files.named(name, "train")
        if len(found) > 1:  # Photos are often numbered anew in each class.
            found = [path for path in found if photos[path].label == class_of(label)] or found
        if len(found) > 1:
            raise FvlcError(f"{table} lists {name!r}, which could be {found[0]} or {found[1]}.")
        return photos[found[0]].photo.digest if found else ""

    def by_class(sheets: Iterable[Rows]) -> list[Sheet]:
        return [s for r in sheets if (s := Sheet.keyed(r, LABEL, lambda c: bool(class_of(c)), 2))]

    many = len(classes) + 1
    by_photo = [s for rows in sheets if (s := Sheet.keyed(rows, IMAGE, files.__contains__, many))]
    turned = ([list(column) for column in zip(*rows, strict=True)] for rows in sheets)
    if not (found := by_photo or by_class(sheets) or by_class(turned)):
        raise FvlcError(
            f"{table} needs a row of headings, and under 'class' or 'image' the names of the "
            f"photos or of the classes ({some(classes)})."
        )
    names = [name for sheet in found for name in sheet.names]
    labels = [label for sheet in found for label in sheet.classes()]
    keys = list(map(photo_of, names, labels) if by_photo else map(class_of, names))
    strays = [repr(name) for name, key in zip(names, keys, strict=True) if not key]
    # A row of totals would otherwise stretch every column's range.
    columns = {name: list(compress(cells, keys)) for name, cells in _stacked(found, table).items()}
    names, keys = list(compress(names, keys)), list(filter(None, keys))
    grades, notices = read_grades(columns, names, str(table))
    if not grades:
        raise FvlcError(f"{table} has no headed column of numbers, or of yes and no.")
    rows = _merged(names, keys, np.column_stack(list(grades.values())), table)
    headings = dict.fromkeys(name for sheet in found for name, _ in sheet.columns)
    if others := [repr(name) for name in headings if name and name not in grades]:
        notices.append(f"These columns are not taken for concepts: {some(others)}.")
    if strays:
        notices.append(f"These rows of the concept labels are not used: {some(strays)}.")
    if not by_photo:
        check_covers(rows, classes, table)
    elif unlisted := len(examples) - len(rows):
        notices.append(f"Photos with no row count as having unknown concepts: {unlisted:,}.")
    return ConceptLabels([*grades], [*rows], np.stack([*rows.values()]), not by_photo, notices)


def class_finder(classes: Sequence[str]) -> Callable[[str], str]:
    """From a name as someone typed it to the class that it means, if any."""

    def loose(name: str) -> str:
        # A spreadsheet keeps "=x" from being a formula with a leading apostrophe.
        return loosely(plain_name(name.lstrip("'")).replace("-", " "))

    exact, known = set(classes), {loose(name): name for name in classes}
    return lambda cell: cell if cell in exact else known.get(loose(cell), "")


def check_covers(listed: Iterable[str], classes: Sequence[str], table: Path) -> None:
    if lacking := sorted(set(classes) - set(listed)):
        raise FvlcError(f"{table} has no row for these classes: {some(lacking)}.")


def _stacked(sheets: Sequence[Sheet], table: Path) -> dict[str, list[str]]:
    parts = [sheet.concepts(table) for sheet in sheets]
    return {
        name: [
            cell
            for sheet, part in zip(sheets, parts, strict=True)
            for cell in part.get(name, ["?"] * len(sheet.names))
        ]
        for name in dict.fromkeys(name for part in parts for name in part)
    }


def _merged(names: list[str], keys: list[str], values: Floats, table: Path) -> dict[str, Floats]:
    rows: dict[str, Floats] = {}
    for name, key, row in zip(names, keys, values, strict=True):
        if key in rows and (abs(rows[key] - row) > 0).any():
            raise FvlcError(f"{table} has two rows for {name!r}, and they disagree.")
        rows[key] = np.fmax(rows.get(key, row), row)
    return rows
