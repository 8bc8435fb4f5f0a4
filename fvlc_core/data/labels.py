"""What a table of labels says of each photo: its class, and perhaps its split and its group."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from filecmp import cmp
from pathlib import Path
from unicodedata import normalize

from fvlc_core.data.columns import LABEL, Columns, Rows, headed, read_columns
from fvlc_core.data.examples import SPLIT_NAMES, Listed, Split, split_named
from fvlc_core.data.lookup import Files, loosely
from fvlc_core.data.tables import read_sheets
from fvlc_core.errors import (
    FvlcError,
    LabelColumnError,
    NoLabelsError,
    UnusedTableError,
    some,
    unknown,
)

# A patient may have several lesions, so the wider group comes first.
GROUPS = (
    re.compile("(patient|subject|individual)id|patient"),
    re.compile("(specimen|lesion|case|group)id|group"),
)
SPLIT = re.compile("split|(sub|data)?set|partition")
MISSING = {"", "#N/A", "N/A", "n/a", "NaN", "nan", "NULL"}


@dataclass
class Labels:
    """What a table or a layout says, as `Dataset` will hold it."""

    listed: list[Listed] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    unused_columns: list[str] = field(default_factory=list)

    def add(self, other: "Labels") -> None:
        self.listed += other.listed
        self.skipped += other.skipped
        self.notices += other.notices


def read_labels(
    table: Path, files: Files, label_column: str | None = None, guess: bool = True
) -> Labels:
    """With `guess`, a table's only other column holds the classes, whatever its heading."""
    sheets, labels, problems = read_sheets(table), Labels(), []
    for title, rows in sheets.items():
        called = f"{table} (sheet {title!r})" if len(sheets) > 1 else str(table)
        split = split_named(re.split(r"[\W_]+", f"{title} {table.stem}")) or "train"
        try:
            labels.add(_read_sheet(rows, called, split, files, label_column, guess))
        except NoLabelsError as error:
            problems.append(error)
    if problems and not labels.notices:
        raise problems[0]
    return labels


def _read_sheet(
    rows: Rows, table: str, usual: Split, files: Files, label_column: str | None, guess: bool
) -> Labels:
    names, columns = read_columns(rows, files, table)
    # With no other column, the "group" of a photo can only be its class.
    alone = [heading.lower() for heading in columns] == ["group"]
    others = [heading for heading in columns if heading != label_column and not alone]
    splits, groups, notices = None, [""] * len(names), []
    for heading in headed(SPLIT, others)[:1]:
        if splits := _splits(table, columns[heading], heading):
            del columns[heading]
    for heading in [name for pattern in GROUPS for name in headed(pattern, others)][:1]:
        groups = ["" if cell in MISSING else cell for cell in columns.pop(heading)]
        notices.append(f"Photos that share a {heading!r} stay on one side of the split.")
    source, classes = _classes(table, columns, label_column, guess)
    labels = Labels(notices=[f"The classes come from {source} of {table}.", *notices])
    for place, (name, label, group) in enumerate(zip(names, classes, groups, strict=True)):
        split = splits[place] if splits else usual
        if not (paths := files.named(name, split)):
            labels.skipped += [f"{table} lists {name!r}, which is not there."] * bool(name)
        elif other := next((p for p in paths[1:] if not cmp(paths[0], p, shallow=False)), None):
            raise FvlcError(f"{table} lists {name!r}, which could be {paths[0]} or {other}.")
        elif label not in MISSING:
            split = split if splits else split_named([paths[0].parent.name]) or split
            labels.listed += [Listed(path, label, split, group) for path in paths]
    return labels


def _classes(
    table: str, columns: Columns, chosen: str | None, guess: bool
) -> tuple[str, list[str]]:
    """Where the classes come from, and each row's."""
    if chosen:
        if not (named := [name for name in columns if name.casefold() == chosen.casefold()]):
            raise NoLabelsError(str(unknown(f"column in {table} named", chosen, columns)))
    elif guess and len(columns) > 1 and (ticked := list(_ticked(columns))):
        return "the marked columns", ticked
    else:
        named = headed(LABEL, columns) or list(columns) * guess
    if not named:
        unused = f"{table} is not used, as no column of it is headed 'label'."
        raise UnusedTableError(unused, list(columns))
    if len(named) > 1:
        raise LabelColumnError(
            f"Which column of {table} holds the classes ({some(named)})? "
            "Head it 'label', or name it with --label-column.",
            list(columns),
        )
    # "Cat" and "cat" are one class, typed twice; "A" and "a" may be two letters.
    cells, spellings = columns[named[0]], dict[str, str]()
    for cell, _ in Counter(cells).most_common():
        spellings.setdefault(_spelling(cell), cell)
    return f"the column {named[0]!r}", [spellings[_spelling(cell)] for cell in cells]


def _spelling(label: str) -> str:
    return normalize("NFKC", label).casefold().rstrip(".") if len(label) > 1 else label


def _ticked(columns: Columns) -> Iterator[str]:
    """Each row's class, in a table that has a column a class and one 1 in each row."""
    rows = [[loosely(cell) for cell in row] for row in zip(*columns.values(), strict=True)]
    if all(row.count("1") == 1 and set(row) <= {"0", "1", ""} for row in rows):
        names = list(columns)
        yield from (names[row.index("1")] for row in rows)


def _splits(table: str, cells: list[str], heading: str) -> list[Split] | None:
    """None for a column that only shares the heading, such as HAM10000's `dataset`."""
    named = {cell: SPLIT_NAMES.get(cell.lower()) for cell in cells if cell}
    if not any(named.values()):
        return None
    if strange := [repr(cell) for cell, split in named.items() if not split]:
        raise FvlcError(
            f"The column {heading!r} of {table} takes train, val or test, not {strange[0]}."
        )
    return [named.get(cell) or "train" for cell in cells]
