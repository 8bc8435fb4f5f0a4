"""A sheet's rows as a table: the column that says what each row is about, and the others."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fvlc_core.data.grades import NUMBER
from fvlc_core.data.tables import Rows
from fvlc_core.errors import FvlcError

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
HEADING_ROWS = 10
MISSING = {"", "#N/A", "N/A", "n/a", "NaN", "nan", "NULL"}


@dataclass(frozen=True, eq=False)
class Column:
    heading: str
    name: str  # Its heading or, if that is blank or taken, its number.
    cells: list[str]
    parts: Sequence["Column"] = ()  # The columns that it sums up, if it is not the table's own.

    def is_headed(self, *patterns: re.Pattern[str]) -> bool:
        return is_heading(self.heading, *patterns)


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    key: Column  # The photo, the class or the patient of each row.
    columns: list[Column]

    def headed(self, *patterns: re.Pattern[str]) -> list[Column]:
        return [column for column in self.columns if column.is_headed(*patterns)]


def is_heading(cell: str, *patterns: re.Pattern[str]) -> bool:
    letters = re.sub("[^a-z]", "", cell.lower())
    return any(pattern.fullmatch(letters) for pattern in patterns)


def keyed(
    rows: Rows, name: str, heading: re.Pattern[str], find: Callable[[str], object], least: int
) -> Table | None:
    """The table whose key is the column of things that `find` finds, if the sheet has one.

    Without that `heading`, the column must name at least so many different things.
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
        if count >= (1 if is_named else least):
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
