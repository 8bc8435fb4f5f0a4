"""Concepts by class, from a table with a row or a column for each class, or a row for each pair."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from fvlc_core.concepts.vocabulary import ANY_CLASS, MAX_MEGABYTES, Vocabulary, read_vocabulary
from fvlc_core.data.tables import (
    HEADING_ROWS,
    LABEL,
    SUFFIXES,
    WORKBOOKS,
    Rows,
    as_number,
    is_heading,
    read_sheets,
)
from fvlc_core.data.text import as_text, plain_name, read_file, tidy
from fvlc_core.errors import FvlcError, some

CONCEPT = re.compile("(concept|attribute|feature|trait|part|propert(y|ies))(s|name|text)?")


def read_by_class(path: Path, classes: Sequence[str], encoding: str | None) -> Vocabulary | None:
    """None if the file is a plain list, with one concept a line."""
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        return None
    if suffix == ".json" and (lists := _json_lists(path, encoding)):
        return read_vocabulary(lists, classes)
    known = set(map(plain_name, classes))
    sheets = [rows for rows in read_sheets(path, encoding).values() if rows]
    found: defaultdict[str, list[str]] = defaultdict(list)
    for rows in sheets:
        for name, concepts in _entries(rows, lambda cell: plain_name(cell) in known, path):
            found[name] += concepts
    if found:
        return read_vocabulary(found, classes)
    if any(_heading_row(rows) is not None and len(rows[0]) > 1 for rows in sheets):
        raise FvlcError(f"{path} names none of the classes ({some(classes)}).")
    if suffix in WORKBOOKS:
        cells = [cell for rows in sheets for row in rows for cell in row]
        return read_vocabulary({ANY_CLASS: [c for c in cells if not _is_heading(c)]}, classes)
    return None


def _json_lists(path: Path, encoding: str | None) -> dict[str, list[str]] | None:
    """None if it holds anything else, such as a record for each pair."""
    text = as_text(read_file(path, MAX_MEGABYTES), path, encoding)
    try:
        lists = msgspec.json.decode(text, type=dict[str, list[str]])
    except msgspec.DecodeError:
        return None
    return None if all(map(_is_heading, lists)) else lists


def _entries(
    rows: Rows, is_class: Callable[[str], bool], path: Path
) -> list[tuple[str, list[str]]]:
    """A class and its concepts for each row, once the table is turned so that rows are classes."""

    def named(cells: Sequence[str]) -> int:
        return len({plain_name(cell) for cell in cells if is_class(cell)})

    rows = [list(map(str.strip, row)) for row in rows]
    columns = list(zip(*rows, strict=True))
    key = max(range(len(columns)), key=lambda n: named(columns[n]))
    top = max(range(min(len(rows), HEADING_ROWS)), key=lambda n: named(rows[n]))
    if len(columns) == 1 or not named(columns[key]):
        return []
    if named(rows[top]) > named(columns[key]):
        rows, key = [list(column[top:]) for column in columns], 0
    used = [n for n in range(len(rows[0])) if n != key]
    first = next(number for number, row in enumerate(rows) if is_class(row[key]))
    if (heading := _heading_row(rows[:first])) is None:
        body = [row for number, row in enumerate(rows) if number >= first or any(row[1:])]
    else:
        body = rows[heading + 1 :]
        used = [n for n in used if is_heading(rows[heading][n], CONCEPT)] or used
    entries = [(row[key], cells) for row in body if (cells := [row[n] for n in used if row[n]])]
    if not entries:
        raise FvlcError(f"{path} has no concept beside any class.")
    if all(as_number(cell) is not None for _, cells in entries for cell in cells):
        raise FvlcError(f"{path} holds labels, not concepts' names. Give it as --concept-labels.")
    if unowned := [repr(cells[0]) for name, cells in entries if not name]:
        raise FvlcError(f"In {path}, these concepts have no class beside them: {some(unowned)}.")
    # Where each class has one cell for all its concepts, a comma parts them too.
    is_packed = len(used) == 1 and len(entries) == len({name for name, _ in entries})
    parting = re.compile("[;|\n,]" if is_packed else "[;|\n]")
    return [
        (tidy(name), [concept for cell in cells for concept in parting.split(cell)])
        for name, cells in entries
    ]


def _heading_row(rows: Rows) -> int | None:
    """A title has one cell, and headings have more."""
    headed = (
        number
        for number, row in enumerate(rows[:HEADING_ROWS])
        if any(map(_is_heading, row)) and sum(map(bool, row)) > 1
    )
    return next(headed, None)


def _is_heading(cell: str) -> bool:
    return is_heading(cell, LABEL, CONCEPT)
