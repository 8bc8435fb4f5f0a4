"""Tables as people save them: the cells of a file, and what its headings and cells mean."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO, StringIO
from math import nan
from pathlib import Path
from typing import Any
from unicodedata import normalize
from zipfile import ZipFile

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook
lazy import pyarrow as arrow
lazy from pyarrow import parquet

from fvlc_core.data.text import as_text, read_file, tidy
from fvlc_core.errors import FvlcError

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON = (".json", ".jsonl", ".ndjson")
LISTS = (".txt", ".lst", ".list", "")  # Their columns may be parted by spaces alone.
SHARDS = (".parquet", ".arrow")
SUFFIXES = (".csv", ".tsv", ".tab", *WORKBOOKS, *JSON, *SHARDS)
DELIMITERS = "\t;,|"
ROWS_AT_ONCE = 64
MAX_MEGABYTES = 50
MAX_CELLS = 25_000_000
MAX_UNPACKED_MEGABYTES = 20 * MAX_MEGABYTES  # A workbook is a zip.
SEVERAL = "|"  # Joins the values of a cell that has more than one.
# A file's name, which may hold spaces, or else one word; then the rest.
LISTED = re.compile(r"(.{1,1000}?\.[a-zA-Z]{3,4}|\S+)\s+(\S.*)")
NON_BLANK = re.compile(r"\S")
# Where a labelling tool keeps what nobody has confirmed.
UNCONFIRMED = ("predictions", "prediction", "drafts")

type Rows = list[list[str]]

# What a cell may say.
PRESENT = ("yes", "y", "true", "t", "present", "x", "✓", "✔", "+", "wahr", "vrai", "ja", "是", "有")
ABSENT = ("no", "n", "false", "f", "absent", "none", "✗", "✘", "falsch", "faux", "nein", "否", "无")
UNKNOWN = ("", "?", "na", "n/a", "#n/a", "nan", "null", "unknown", "-", "\u2013", "—", ".")
WORDS = dict.fromkeys(PRESENT, 1.0) | dict.fromkeys(ABSENT, 0.0) | dict.fromkeys(UNKNOWN, nan)
MISSING = {"", "#N/A", "N/A", "n/a", "NaN", "nan", "NULL"}  # Fewer, since "none" may be a class.
NUMBER = re.compile(r"([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d{1,2})?) ?(%?)")

# Headings, once they are in lower case and hold only letters.
IMAGE = re.compile("(image|img|photo|picture|file|path|f)(file|name|filename|path|id|no|url)?")
ID = re.compile("id|name|number|key")
LABEL = re.compile(
    "(class|label|categor(y|ies)|species|breed|diagnosis|dx|target|choice)(e?s|name)?"
)
SPLIT = re.compile("(data|dataset|traintest)?split|(sub|data)?set|partition|usage")
SUBJECTS = "patient|subject|participant|individual|specimen|lesion|case|study|video|clip|slide"
GROUP = re.compile(
    f"({SUBJECTS}|group|person|animal|plant|object|observation|sequence|seq|burst|series)"
    "(id|uid|no|nr|number|code)|patient|participant|individual|specimen|group"
)
HEADING_ROWS = 10  # The headings may lie this far down, under a title.


@dataclass(frozen=True, eq=False)
class Column:
    heading: str
    name: str  # Its heading or, if that is blank or taken, its number.
    cells: list[str]
    parts: Sequence[Column] = ()  # The columns that it sums up, if it is not the table's own.

    def is_headed(self, *patterns: re.Pattern[str]) -> bool:
        return is_heading(self.heading, *patterns)


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    key: Column  # The photo, the class or the patient of each row.
    columns: list[Column]

    def headed(self, *patterns: re.Pattern[str]) -> list[Column]:
        return [column for column in self.columns if column.is_headed(*patterns)]


# From a file to rows of cells.


def read_sheets(path: Path, encoding: str | None = None) -> dict[str, Rows]:
    """By title, each sheet's rows, with no blank one, and all of one length. Text is one sheet."""
    data, suffix = read_file(path, MAX_MEGABYTES), path.suffix.lower()
    if suffix in WORKBOOKS:
        sheets = _workbook(data, path)
    elif suffix in SHARDS:
        sheets = {"": _from_records(read_records(path), path)}
    elif suffix in JSON:
        sheets = {"": _json(as_text(data, path, encoding), path)}
    else:
        sheets = {"": _delimited(as_text(data, path, encoding), path)}
    return {title: _squared(rows, path) for title, rows in sheets.items()}


def _workbook(data: bytes, path: Path) -> dict[str, Rows]:
    if _unpacked_size(data) > MAX_UNPACKED_MEGABYTES * 2**20:
        raise FvlcError(f"{path} unpacks past the limit of {MAX_UNPACKED_MEGABYTES:,} MB.")
    try:
        book, merges = CalamineWorkbook.from_filelike(BytesIO(data)), path.suffix.lower() != ".ods"
        sheets, cells = {}, 0
        for name in book.sheet_names:
            sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
            bottom, right = sheet.end or (0, 0)
            if (cells := cells + (bottom + 1) * (right + 1)) > MAX_CELLS:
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


def read_records(path: Path) -> Iterator[dict[str, Any]]:
    """Each row of a Parquet or Arrow file, with Hugging Face's numbered classes by name."""
    try:
        with path.open("rb") as file:
            if path.suffix.lower() == ".arrow":
                schema = (batches := arrow.ipc.open_stream(file)).schema
            else:
                table = parquet.ParquetFile(file)
                schema, batches = table.schema_arrow, table.iter_batches(ROWS_AT_ONCE)
            about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
            features = about.get("info", {}).get("features", {})
            names = {
                column: dict(enumerate(feature["names"]))
                for column, feature in features.items()
                if "names" in feature
            }
            for batch in batches:
                for row in batch.to_pylist():
                    yield row | {column: names[column].get(row[column]) for column in names}
    except (arrow.ArrowException, OSError, ValueError) as error:
        raise FvlcError(f"{path} is damaged, so it cannot be read.") from error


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
        if len(rows) * len(places) > MAX_CELLS:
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
    if (width := max(map(len, rows), default=0)) * len(rows) > MAX_CELLS:
        raise _too_many_cells(path)
    return [[*map(tidy, row), *[""] * (width - len(row))] for row in rows]


def _too_many_cells(path: Path) -> FvlcError:
    return FvlcError(
        f"{path} is over the limit of {MAX_CELLS:,} cells. If a stray one lies far below or "
        "beside the table, delete it."
    )


# What the headings and the cells mean.


def as_boolean(cell: str) -> bool | None:
    value = as_number(cell)
    return bool(value) if value in (0, 1) else None


def as_number(cell: str) -> float | None:
    """Yes is 1, no is 0 and unknown is NaN. None for any other words."""
    plain = normalize("NFKC", cell).casefold().lstrip("'").replace("\u2212", "-")
    if number := NUMBER.fullmatch(plain):
        return float(number[1].replace(",", ".")) / (100 if number[2] else 1)
    return WORDS.get(plain)


def is_heading(cell: str, *patterns: re.Pattern[str]) -> bool:
    letters = re.sub("[^a-z]", "", cell.lower())
    return any(pattern.fullmatch(letters) for pattern in patterns)


def keyed(
    rows: Rows, name: str, heading: re.Pattern[str], find: Callable[[str], object], min_named: int
) -> Table | None:
    """The table whose key is the column of things that `find` finds, if the sheet has one.

    Without that `heading`, the column must name at least `min_named` different things.
    """

    def meant(cell: str) -> object:
        # A photo may itself be called "image".
        return None if cell.isalpha() and is_heading(cell, heading, ID) else find(cell)

    ranked = []
    for place, cells in enumerate(zip(*rows, strict=True)):
        is_named, is_label, is_id = (
            any(is_heading(cell, pattern) for cell in cells[:HEADING_ROWS] if not meant(cell))
            for pattern in (heading, LABEL, ID)
        )
        distinct = set(cells)
        # Any column of numbers would match things that are named by number.
        if not (is_named or is_id or (place == 0 and len(distinct) > len(cells) / 2)):
            distinct = {cell for cell in distinct if not NUMBER.fullmatch(cell)}
        count = len(set(filter(None, map(meant, distinct))))
        if count >= (1 if is_named else min_named):
            ranked.append(((is_named, not is_label, count, is_id), place))
    if not ranked:
        return None

    best = max(rank for rank, _ in ranked)
    key, *rivals = (place for rank, place in ranked if rank == best)
    start = next(number for number, row in enumerate(rows) if meant(row[key]))
    for row in rows[start:]:
        if any(meant(row[rival]) not in (None, meant(row[key])) for rival in rivals):
            raise FvlcError(f"Several columns of {name} could name its rows. Head one 'image'.")
    return _headed_table(rows, name, key, start)


def _headed_table(rows: Rows, name: str, key: int, start: int) -> Table:
    def likelihood(row: Sequence[str]) -> tuple[bool, int]:
        filled = sum(map(bool, row))  # A title fills fewer cells than the headings do.
        return filled > 1 and any(is_heading(cell, IMAGE, LABEL) for cell in row), filled

    headings = max(rows[:start], key=likelihood, default=[""] * len(rows[0]))
    first = rows.index(headings) if start else 0
    body = [row for row in rows[first:] if row != headings and row[key]]
    columns = [
        Column(
            heading,
            heading if heading and heading not in headings[:place] else f"column {place + 1}",
            [row[place] for row in body],
        )
        for place, heading in enumerate(headings)
    ]
    return Table(name, columns.pop(key), columns)
