"""A file of labels as rows of text, whichever program saved it."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BytesIO, StringIO
from pathlib import Path
from typing import Any, TypeAlias
from zipfile import ZipFile

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from fvlc_core.data import hub
from fvlc_core.data.names import tidy
from fvlc_core.data.text import as_text, read_file
from fvlc_core.errors import FvlcError

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON = (".json", ".jsonl", ".ndjson")
LISTS = (".txt", ".lst", ".list", "")  # Their columns may be parted by spaces alone.
SUFFIXES = (".csv", ".tsv", ".tab", *WORKBOOKS, *JSON, *hub.SUFFIXES)
DELIMITERS = "\t;,|"
MOST_MEGABYTES, MOST_CELLS = 50, 25_000_000
MOST_UNPACKED_MEGABYTES = 20 * MOST_MEGABYTES  # A workbook is a zip.
SEVERAL = "|"  # Joins the values of a cell that has more than one.
# A file's name, which may hold spaces, or else one word; then the rest.
LISTED = re.compile(r"(.{1,1000}?\.[a-zA-Z]{3,4}|\S+)\s+(\S.*)")
NON_BLANK = re.compile(r"\S")
# Where a labelling tool keeps what nobody has confirmed.
UNCONFIRMED = ("predictions", "prediction", "drafts")

Rows: TypeAlias = list[list[str]]


def read_sheets(path: Path, encoding: str | None = None) -> dict[str, Rows]:
    """By title, each sheet's rows, with no blank one, and all of one length. Text is one sheet."""
    data, suffix = read_file(path, MOST_MEGABYTES), path.suffix.lower()
    if suffix in WORKBOOKS:
        sheets = _workbook(data, path)
    elif suffix in hub.SUFFIXES:
        sheets = {"": _from_records(hub.read_records(path), path)}
    elif suffix in JSON:
        sheets = {"": _json(as_text(data, path, encoding), path)}
    else:
        sheets = {"": _delimited(as_text(data, path, encoding), path)}
    return {title: _squared(rows, path) for title, rows in sheets.items()}


def _workbook(data: bytes, path: Path) -> dict[str, Rows]:
    if _unpacked_size(data) > MOST_UNPACKED_MEGABYTES * 2**20:
        raise FvlcError(f"{path} unpacks past the limit of {MOST_UNPACKED_MEGABYTES:,} MB.")
    try:
        book, merges = CalamineWorkbook.from_filelike(BytesIO(data)), path.suffix.lower() != ".ods"
        sheets, cells = {}, 0
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
            bottom, right = sheet.end or (0, 0)
            if (cells := cells + (bottom + 1) * (right + 1)) > MOST_CELLS:
                raise _too_many_cells(path)
            sheets[name] = _rows(sheet, merges)
        return sheets
    except CalamineError as error:
        if "Cell limit" in str(error):
            raise _too_many_cells(path) from error
        raise FvlcError(f"{path} is damaged or locked, so it cannot be read.") from error


def _unpacked_size(data: bytes) -> int:
    with suppress(Exception), ZipFile(BytesIO(data)) as zipped:  # Calamine names any damage.
        return sum(member.file_size for member in zipped.infolist())
    return len(data)


def _rows(sheet: CalamineSheet, merges: bool) -> Rows:
    rows = sheet.to_python(skip_empty_area=False)
    # A label that is merged down over several rows belongs to each.
    for (top, left), (bottom, _) in (merges and sheet.merged_cell_ranges) or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return [list(map(_typed, row)) for row in rows if row.count("") < len(row)]


def _typed(cell: object) -> str:
    """A workbook holds 7 as 7.0."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _delimited(text: str, path: Path) -> Rows:
    lines = [line for line in text[:100_000].splitlines() if line.strip()]
    # The one on most lines. A sniffer is misled by a title above the header.
    counts = {sign: sum(sign in line for line in lines) for sign in DELIMITERS}
    delimiter = max(counts, key=counts.__getitem__)
    if path.suffix.lower() in LISTS and 2 * counts[delimiter] < len(lines):
        return [_spaced(line.strip()) for line in text.splitlines()]
    try:
        rows = csv.reader(StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        return [row for row in rows if any(row)]
    except csv.Error as error:
        raise FvlcError(f"{path} cannot be read as a table: {error}.") from None


def _spaced(line: str) -> list[str]:
    if not (parts := LISTED.fullmatch(line)):
        return [line]
    name, rest = parts.groups()
    return [name, *rest.split()] if re.fullmatch(r"[-\d.\s]+", rest) else [name, rest]


def _json(text: str, path: Path) -> Rows:
    """One value, or one after another, whichever its suffix promises."""
    values, decoder, end = [], json.JSONDecoder(), 0
    try:
        while start := NON_BLANK.search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            values.append(value)
        is_whole = len(values) == 1 and (path.suffix.lower() == ".json" or type(values[0]) is list)
        return _from_records(_records(values[0]) if is_whole else values, path)
    except json.JSONDecodeError as error:
        raise FvlcError(f"{path} is not valid JSON, at line {error.lineno:,}.") from error
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise FvlcError(f"{path} is JSON of a kind that is not read.") from error


def _records(content: Any) -> Iterable[Any]:
    """From a list of records, from COCO's format, or from a mapping of files or of classes."""
    if not isinstance(content, dict):
        return list(content)
    if content.keys() >= {"images", "annotations", "categories"}:
        return _coco(content)
    # Beside the records, such a file has only a version or a description.
    if len(parts := [v for v in content.values() if isinstance(v, list | dict)]) == 1:
        return _records(parts[0])
    return [
        {"key": key, **value} if isinstance(value, dict) else [key, value]
        for key, values in content.items()
        for value in (values if isinstance(values, list) else [values])
    ]


def _coco(content: dict[str, Any]) -> list[dict[str, Any]]:
    names, labels = {c["id"]: c["name"] for c in content["categories"]}, defaultdict(list)
    for annotation in content["annotations"]:
        labels[annotation["image_id"]].append(names[annotation["category_id"]])
    return [image | {"label": labels[image["id"]]} for image in content["images"]]


def _from_records(records: Iterable[Any], path: Path) -> Rows:
    """A value goes under its own key, however deep it lies."""
    rows, places = [], dict[str, int]()
    for record in records:
        if isinstance(record, list):
            record = {f"column {place}": value for place, value in enumerate(record, 1)}
        cells: dict[int, dict[str, None]] = defaultdict(dict)
        for key, value in _leaves(record, ""):
            cells[places.setdefault(key, len(places))][value] = None
        rows.append([SEVERAL.join(cells.get(place, ())) for place in range(len(places))])
        if len(rows) * len(places) > MOST_CELLS:
            raise _too_many_cells(path)
    return [list(places), *rows]


def _leaves(value: object, key: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            if name not in UNCONFIRMED:
                yield from _leaves(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(inner, key)
    elif value is not None:
        yield key, _typed(value)


def _squared(rows: Rows, path: Path) -> Rows:
    rows = [row for row in rows if any(map(tidy, row))]
    if (width := max(map(len, rows), default=0)) * len(rows) > MOST_CELLS:
        raise _too_many_cells(path)
    return [[*map(tidy, row), *[""] * (width - len(row))] for row in rows]


def _too_many_cells(path: Path) -> FvlcError:
    return FvlcError(
        f"{path} is over the limit of {MOST_CELLS:,} cells. If a stray one lies far below or "
        "beside the table, delete it."
    )
