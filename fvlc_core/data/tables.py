"""A table as rows of text, however a spreadsheet saved it."""

import csv
from contextlib import suppress
from io import BytesIO, StringIO
from pathlib import Path
from zipfile import ZipFile

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from fvlc_core.data.names import as_text, read_file, tidy
from fvlc_core.errors import FvlcError, NoLabelsError

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", *WORKBOOKS)
DELIMITERS = "\t;,|"
MOST_MEGABYTES, MOST_CELLS = 50, 25_000_000
MOST_UNPACKED_MEGABYTES = 20 * MOST_MEGABYTES  # A workbook is a zip.


def read_sheets(path: Path) -> dict[str, list[list[str]]]:
    """By title, each sheet's rows, with no blank one, and all of one length. Text is one sheet."""
    try:
        data = read_file(path, MOST_MEGABYTES)
        sheets = (
            _workbook(data, path) if path.suffix.lower() in WORKBOOKS else {"": _text(data, path)}
        )
        return {title: _squared(rows, path) for title, rows in sheets.items()}
    except FvlcError as error:
        raise NoLabelsError(str(error)) from error


def _workbook(data: bytes, path: Path) -> dict[str, list[list[str]]]:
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


def _rows(sheet: CalamineSheet, merges: bool) -> list[list[str]]:
    rows = sheet.to_python(skip_empty_area=False)
    # A label that is merged down over several rows belongs to each.
    for (top, left), (bottom, _) in (merges and sheet.merged_cell_ranges) or ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return [list(map(_typed, row)) for row in rows if row.count("") < len(row)]


def _typed(cell: object) -> str:
    """A workbook holds 7 as 7.0."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _text(data: bytes, path: Path) -> list[list[str]]:
    text = as_text(data, path)
    lines = text[:100_000].splitlines()
    # The one on most lines. A sniffer is misled by a title above the header.
    delimiter = max(DELIMITERS, key=lambda sign: sum(sign in line for line in lines))
    try:
        rows = csv.reader(StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        return [row for row in rows if any(row)]
    except csv.Error as error:
        raise FvlcError(f"{path} cannot be read as a table: {error}.") from None


def _squared(rows: list[list[str]], path: Path) -> list[list[str]]:
    rows = [row for row in rows if any(map(tidy, row))]
    if (width := max(map(len, rows), default=0)) * len(rows) > MOST_CELLS:
        raise _too_many_cells(path)
    return [[*map(tidy, row), *[""] * (width - len(row))] for row in rows]


def _too_many_cells(path: Path) -> FvlcError:
    return FvlcError(
        f"{path} is over the limit of {MOST_CELLS:,} cells. If a stray one lies far below or "
        "beside the table, delete it."
    )
