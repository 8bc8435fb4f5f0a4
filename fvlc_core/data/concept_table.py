"""A table of concept labels: a row for each class or photo, and a column for each concept."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from pathlib import Path

import numpy as np

from fvlc_core.arrays import Floats
from fvlc_core.data.columns import GROUP, IMAGE, LABEL, SPLIT, Table, keyed
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.examples import Example
from fvlc_core.data.grades import read_grades
from fvlc_core.data.lookup import Files
from fvlc_core.data.names import loosely, plain_name
from fvlc_core.data.tables import Rows, read_sheets
from fvlc_core.errors import FvlcError, some

COUNTS = re.compile("(class|label)?(id|index|number)|unnamed|total|sum|is(train|test|valid|val)")
# Headings of columns that may hold numbers, and yet are no concept.
NO_CONCEPT = (LABEL, IMAGE, SPLIT, GROUP, COUNTS)


def read_concept_table(
    path: Path, classes: Sequence[str], examples: Sequence[Example], encoding: str | None = None
) -> ConceptLabels:
    """A workbook's sheets are read as one, so each may hold some rows or some concepts."""
    sheets, class_of = list(read_sheets(path, encoding).values()), class_finder(classes)
    photos = {example.photo.path: example for example in examples}
    files = Files(photos)

    def tables(
        sheets: Iterable[Rows], heading: re.Pattern[str], find: Callable[[str], object], least: int
    ) -> list[Table]:
        found = (keyed(rows, str(path), heading, find, least) for rows in sheets)
        return [t for t in found if t and any(column.heading for column in t.columns)]

    def digests(table: Table) -> list[str]:
        def suits(row: int, photo: Path) -> bool:  # Photos are often numbered anew in each class.
            return any(class_of(c.cells[row]) == photos[photo].label for c in table.headed(LABEL))

        rows = files.of_rows(table, path.parent, suits)
        return [photos[paths[0]].photo.digest if paths else "" for paths in rows]

    by_photo = tables(sheets, IMAGE, files.first_named, len(classes) + 1)
    turned = ([list(column) for column in zip(*rows, strict=True)] for rows in sheets)
    found = by_photo or tables(sheets, LABEL, class_of, 2) or tables(turned, LABEL, class_of, 2)
    if not found:
        raise FvlcError(
            f"{path} needs a row of headings, and under 'class' or 'image' the names of the "
            f"photos or of the classes ({some(classes)})."
        )
    names = [name for table in found for name in table.key.cells]
    keys = [key for t in found for key in digests(t)] if by_photo else list(map(class_of, names))
    strays = [repr(name) for name, key in zip(names, keys, strict=True) if not key]
    # A row of totals would otherwise stretch every column's range.
    columns = {name: list(compress(cells, keys)) for name, cells in _stacked(found).items()}
    names, keys = list(compress(names, keys)), list(filter(None, keys))
    grades, notices = read_grades(columns, names, str(path))
    if not grades:
        raise FvlcError(f"{path} has no headed column of numbers, or of yes and no.")
    rows = _merged(names, keys, np.column_stack(list(grades.values())), path)
    headings = dict.fromkeys(column.heading for table in found for column in table.columns)
    if others := [repr(name) for name in headings if name and name not in grades]:
        notices.append(f"These columns are not taken for concepts: {some(others)}.")
    if strays:
        notices.append(f"These rows of the concept labels are not used: {some(strays)}.")
    if not by_photo:
        check_covers(rows, classes, path)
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


def _stacked(tables: Sequence[Table]) -> dict[str, list[str]]:
    parts = list(map(_concepts, tables))
    return {
        name: [
            cell
            for table, part in zip(tables, parts, strict=True)
            for cell in part.get(name, ["?"] * len(table.key.cells))
        ]
        for name in dict.fromkeys(name for part in parts for name in part)
    }


def _concepts(table: Table) -> dict[str, list[str]]:
    kept = [c for c in table.columns if c.heading and not c.is_headed(*NO_CONCEPT)]
    counts = Counter(column.heading.casefold() for column in kept)
    if twice := [repr(name) for name, count in counts.items() if count > 1]:
        raise FvlcError(f"{table.name} has more than one column headed {some(twice)}.")
    return {column.heading: column.cells for column in kept}


def _merged(names: list[str], keys: list[str], values: Floats, table: Path) -> dict[str, Floats]:
    rows: dict[str, Floats] = {}
    for name, key, row in zip(names, keys, values, strict=True):
        if key in rows and (abs(rows[key] - row) > 0).any():
            raise FvlcError(f"{table} has two rows for {name!r}, and they disagree.")
        rows[key] = np.fmax(rows.get(key, row), row)
    return rows
