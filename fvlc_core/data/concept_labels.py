"""Concepts that come labelled, by class or by photo: from a table, or from CUB's files."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from fvlc_core.arrays import Floats
from fvlc_core.data.datasets import read_pairs
from fvlc_core.data.listings import Files
from fvlc_core.data.photos import Example, Photo
from fvlc_core.data.tables import (
    GROUP,
    IMAGE,
    LABEL,
    SPLIT,
    Rows,
    Table,
    as_number,
    keyed,
    read_sheets,
)
from fvlc_core.data.text import loosely, plain_name
from fvlc_core.errors import FvlcError, index_of, some

MAX_CONCEPTS = 1000
MIN_CODE = 9  # Statistics programs mark an unknown value with 9, 99 or a negative number.

COUNTS = re.compile("(class|label)?(id|index|number)|unnamed|total|sum|is(train|test|valid|val)")
# Headings of columns that may hold numbers, and yet are no concept.
NO_CONCEPT = (LABEL, IMAGE, SPLIT, GROUP, COUNTS)

# CUB's two files of labels.
BY_CLASS, BY_PHOTO = "class_attribute_labels_continuous.txt", "image_attribute_labels.txt"
NOT_VISIBLE = 1  # Among the certainties.
# The ids of the 112 attributes that Koh et al. (2020) kept.
USUAL = """
2 5 7 8 11 15 16 21 22 24 26 30 31 36 37 39 41 45 46 51 52 54 55 57 58 60 64 65 70 71 73 76 81 85
91 92 94 100 102 107 111 112 117 118 120 126 127 132 133 135 146 150 152 153 154 158 159 164 165
169 173 179 180 182 184 188 189 194 195 197 199 203 204 209 210 212 213 214 219 221 222 226 236 237
239 240 241 243 244 245 250 254 255 260 261 263 269 275 278 284 290 293 294 295 299 300 305 306 309
310 311 312
"""


@dataclass(frozen=True, eq=False)
class ConceptLabels:
    concepts: Sequence[str]
    keys: Sequence[str]  # Class names, or photos' digests.
    values: Floats  # Keys x concepts, from 0 to 1, and NaN where it is not known.
    by_class: bool
    notices: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not 2 <= len(self.concepts) <= MAX_CONCEPTS:
            raise FvlcError(
                f"Concept labels take 2 to {MAX_CONCEPTS:,} concepts, not {len(self.concepts):,}."
            )

    def of(self, photos: Sequence[Photo], classes: Iterable[str]) -> Floats:
        """A row for each photo, given each one's class."""
        rows = {key: place for place, key in enumerate(self.keys)}
        keys = classes if self.by_class else (photo.digest for photo in photos)
        padded = np.vstack([self.values, np.full(len(self.concepts), np.nan)], dtype=np.float32)
        return padded[[rows.get(key, -1) for key in keys]]

    def tally(self) -> list[list[str]]:
        """Each concept, and in how many rows it is present, absent and unknown."""
        sides = self.values >= 0.5, self.values < 0.5, np.isnan(self.values)
        counts = zip(self.concepts, *(side.sum(axis=0) for side in sides), strict=True)
        return [list(map(str, row)) for row in counts]

    def only(self, concepts: Sequence[str]) -> ConceptLabels:
        known = [name.casefold() for name in self.concepts]
        places = [index_of("labelled concept", name.casefold(), known) for name in concepts]
        chosen = [self.concepts[place] for place in places]
        return replace(self, concepts=chosen, values=self.values[:, places])

    def varying(self, table: object) -> ConceptLabels:
        """Less the concepts that are the same in every row, which nothing could be learned of."""
        low, high = np.fmin.reduce(self.values), np.fmax.reduce(self.values)
        if not (constant := ~(low < high)).any():
            return self
        names = np.array(self.concepts, object)
        ticked = constant & (low == 1) & np.isnan(self.values).any(axis=0)
        if ticked.any():
            raise FvlcError(
                f"In {table}, these concepts are only ever present or unknown: "
                f"{some(list(map(repr, names[ticked])))}. Put 0 where each is absent."
            )
        said = (
            f"These concepts are the same in every row: {some(list(map(repr, names[constant])))}."
        )
        if (~constant).sum() < 2:
            raise FvlcError(f"{table} needs two or more concepts that vary. {said}")
        notices = [*self.notices, f"{said} They are left out."]
        return replace(self.only(list(names[~constant])), notices=notices)


# From a table.


def read_concept_table(
    path: Path, classes: Sequence[str], examples: Sequence[Example], encoding: str | None = None
) -> ConceptLabels:
    """A workbook's sheets are read as one, so each may hold some rows or some concepts."""
    sheets, class_of = list(read_sheets(path, encoding).values()), class_finder(classes)
    photos = {example.photo.path: example for example in examples}
    files = Files(photos)

    def tables(
        sheets: Iterable[Rows],
        heading: re.Pattern[str],
        find: Callable[[str], object],
        min_named: int,
    ) -> list[Table]:
        found = (keyed(rows, str(path), heading, find, min_named) for rows in sheets)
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
    grades, notices = _grades(columns, names, str(path))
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


def _grades(
    columns: Mapping[str, Sequence[str]], rows: Sequence[str], table: str
) -> tuple[dict[str, Floats], list[str]]:
    """The columns that hold a concept, and a sentence for each thing that was assumed."""
    read = {name: _grade_column(name, cells, rows, table) for name, cells in columns.items()}
    grades = {name: values for name, values in read.items() if not np.isnan(values).all()}
    notices = []
    if not any((values <= 0).any() or np.nanmax(values) != 1 for values in grades.values()):
        notices.append("The table only ticks what is present, so an empty cell means absent.")
        for name, values in grades.items():
            values[[not cell for cell in columns[name]]] = 0
    scaled = []
    for name, values in grades.items():
        low, high = np.nanmin(values), np.nanmax(values)
        if low < 0 or high > 1:
            grades[name] = (values - low) / (high - low) if low < high else values.clip(0, 1)
            scaled.append(f"{name!r} ({low:g} to {high:g})")
    if scaled:
        notices.append(f"The lowest grade means absent, and the highest present: {some(scaled)}.")
    return grades, notices


def _grade_column(name: str, cells: Sequence[str], rows: Sequence[str], table: str) -> Floats:
    """All NaN for a column of other text, such as notes."""
    meanings = {cell: as_number(cell) for cell in set(cells)}
    odd = [place for place, cell in enumerate(cells) if meanings[cell] is None]
    values = np.array([meanings[cell] for cell in cells], float)
    known = values[~np.isnan(values)]
    if len(odd) > len(known):
        return np.full(len(cells), np.nan)
    if odd:
        raise FvlcError(
            f"In {table}, {name!r} is {cells[odd[0]]!r} for {rows[odd[0]]!r}. Give a number, yes "
            "or no, or leave the cell empty."
        )
    codes = [code for code in set(known) if code < 0 or code >= MIN_CODE]
    if len(codes) == 1 and set(known) == {0, 1, *codes}:
        raise FvlcError(
            f"In {table}, {name!r} holds 0, 1 and {codes[0]:g}, which could be a grade or mean "
            "unknown. Use 0 for absent and 1 for present, and leave an unknown cell empty."
        )
    return values


def _merged(names: list[str], keys: list[str], values: Floats, table: Path) -> dict[str, Floats]:
    rows: dict[str, Floats] = {}
    for name, key, row in zip(names, keys, values, strict=True):
        if key in rows and (abs(rows[key] - row) > 0).any():
            raise FvlcError(f"{table} has two rows for {name!r}, and they disagree.")
        rows[key] = np.fmax(rows.get(key, row), row)
    return rows


# From CUB's files.


def attribute_file(path: Path) -> Path | None:
    """One of CUB's two files of labels, if `path` is it or a folder of CUB that holds one."""
    if not path.is_dir():
        return path if path.name in (BY_CLASS, BY_PHOTO) and path.is_file() else None
    places = (path, path / "attributes", path / "CUB_200_2011" / "attributes")
    files = (place / name for name in (BY_CLASS, BY_PHOTO) for place in places)
    return next((file for file in files if file.is_file()), None)


def read_attributes(
    file: Path, classes: Sequence[str], examples: Sequence[Example], chosen: Sequence[str] = ()
) -> ConceptLabels:
    """The usual 112 attributes, unless others are `chosen`."""
    try:
        names = {id: _readable(name) for id, name in _beside(file, "attributes.txt").items()}
        keys, values = (
            _by_class(file, classes) if file.name == BY_CLASS else _by_photo(file, examples)
        )
        if values.shape[1] != len(names):
            raise ValueError("The names do not fit the labels.")
    except (ValueError, IndexError) as error:
        raise FvlcError(f"{file} or a list beside it is damaged. Unpack CUB again.") from error
    labels = ConceptLabels(list(names.values()), keys, values, file.name == BY_CLASS)
    usual = [names[id] for id in USUAL.split() if id in names]
    return labels.only([_readable(name) for name in chosen] or usual)


def _by_class(file: Path, classes: Sequence[str]) -> tuple[list[str], Floats]:
    """A class has an attribute if at least half of those who looked said so."""
    keys = list(map(class_finder(classes), _beside(file, "classes.txt").values()))
    check_covers(keys, classes, file)
    used = [place for place, key in enumerate(keys) if key]
    shares = np.loadtxt(file, ndmin=2, encoding="utf-8-sig")[used]
    return [keys[place] for place in used], (shares >= 50).astype(np.float32)


def _by_photo(file: Path, examples: Sequence[Example]) -> tuple[list[str], Floats]:
    ids = {Path(path).name: int(id) for id, path in _beside(file, "images.txt").items()}
    if not (photos := [e.photo for e in examples if e.photo.path.name in ids]):
        raise FvlcError(f"{file} is about none of these photos.")
    # Some of its lines have a column too many.
    photo, attribute, present, certainty = np.loadtxt(file, int, usecols=range(4), ndmin=2).T
    values = np.full((max(ids.values()), attribute.max()), np.nan, np.float32)
    values[photo - 1, attribute - 1] = np.where(certainty == NOT_VISIBLE, np.nan, present)
    return [p.digest for p in photos], values[[ids[p.path.name] - 1 for p in photos]]


def _beside(file: Path, name: str) -> dict[str, str]:
    # The archive puts the attributes' names two folders above their labels.
    for folder in file.resolve().parents[:3]:
        if (folder / name).is_file():
            return read_pairs(folder / name)
    raise FvlcError(f"{file} needs CUB's {name}, beside it or in a folder above.")


def _readable(name: str) -> str:
    """ "has_wing_color::brown" is "wing color: brown"."""
    return name.removeprefix("has_").replace("::", ": ").replace("_", " ")
