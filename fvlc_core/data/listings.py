"""Tables and lists that name photos, with each row matched to its file."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from filecmp import cmp
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

lazy import yaml

from fvlc_core.data import tables
from fvlc_core.data.folders import Inventory, Place
from fvlc_core.data.photos import Split, split_named
from fvlc_core.data.tables import (
    GROUP,
    HEADING_ROWS,
    IMAGE,
    LABEL,
    MISSING,
    Column,
    Table,
    is_heading,
    keyed,
)
from fvlc_core.data.text import ChoiceError, loosely, spelling
from fvlc_core.errors import FvlcError, unknown

UPLOAD_PREFIX = re.compile("^[0-9a-f]{8}-")  # Label Studio puts one before each name.

# Formats that often hold labels, and are not read.
UNREAD_SUFFIXES = (
    *(".xml", ".yaml", ".yml", ".mat", ".npy", ".npz", ".pkl", ".pickle", ".h5", ".hdf5", ".db"),
    *(".sqlite", ".feather", ".sav", ".dta", ".rds", ".rdata", ".numbers"),
)
SIDECAR_SUFFIXES = (".txt", ".xml", ".json", ".mat", ".cls", "")
NAMED_FOR_LABELS = re.compile("label|anno|truth|diagnos|metadata", re.IGNORECASE)
NAMED_FOR_GUESSES = re.compile("submission|predict", re.IGNORECASE)
GROUP_KEY = re.compile(f"{GROUP.pattern}|id")
WORD = re.compile(rb"[\w.-]*[a-zA-Z][\w.-]*")
BYTES_SEARCHED = 2**18


@dataclass(frozen=True, eq=False)
class Listing:
    """A sheet, with the photos that each of its rows is about."""

    path: Path
    table: Table
    split: Split | None  # The one that it is named for.
    find_photos: Callable[[], list[list[Path]]]
    is_of_groups: bool = False  # Whether each row is about a group, such as a patient.

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def holds_guesses(self) -> bool:
        return bool(NAMED_FOR_GUESSES.search(self.path.stem))

    @cached_property
    def photos(self) -> list[list[Path]]:
        """Looked up late, since an unclear row matters only in a table that is used."""
        return self.find_photos()

    def cells(self, column: Column) -> Iterator[tuple[Path, str]]:
        for paths, cell in zip(self.photos, column.cells, strict=True):
            if cell not in MISSING:
                yield from ((path, cell) for path in paths)

    def absent(self) -> list[str]:
        rows = zip(self.table.key.cells, self.photos, strict=True)
        return [
            f"{self.name} lists {key!r}, which is not there." for key, paths in rows if not paths
        ]


@dataclass
class Listings:
    found: list[Listing] = field(default_factory=list)
    chosen: list[Listing] = field(default_factory=list)  # Those that the user named.
    unread: list[str] = field(default_factory=list)  # A sentence on each file that may hold labels.
    faults: list[FvlcError] = field(default_factory=list)  # Of files that give no sign of any.


def read_listings(
    inventory: Inventory, places: Mapping[Path, Place], named: Sequence[str], encoding: str | None
) -> Listings:
    """`named` are tables, each a file or FILE:SHEET, which need not lie among the photos."""
    files = Files(inventory.photos)
    listings = Listings()
    wanted = [_located(name, inventory.root) for name in named]
    required = {path for path, _ in wanted}
    if sidecars := _sidecars(inventory):
        listings.unread.append(
            f"Each photo has a file like {min(sidecars).name}, which is not read."
        )

    sheets: dict[tuple[Path, str], tuple[str, tables.Rows]] = {}
    for path in sorted({*inventory.documents} - sidecars | required):
        name = _name_of(path, inventory.root)
        if path in required or path.suffix.lower() in (*tables.SUFFIXES, *tables.LISTS):
            try:
                read = tables.read_sheets(path, encoding)
            except FvlcError as error:
                if path in required or (isinstance(error, ChoiceError) and _mentions(path, files)):
                    raise
                if _may_hold_labels(path, files):
                    listings.unread.append(str(error))
                elif path.suffix.lower() in tables.SUFFIXES:
                    listings.faults.append(error)
                continue
            for title, rows in read.items():
                sheets[path, title] = f"{name}:{title}" if len(read) > 1 else name, rows
        elif path.suffix.lower() in UNREAD_SUFFIXES and _may_hold_labels(path, files):
            listings.unread.append(f"{name} may hold labels, in a format that is not read.")

    found = _about_photos(sheets, files, places, inventory)
    for (path, title), (name, rows) in sheets.items():
        if (path, title) not in found and _looks_like_labels(path, rows, files, len(places)):
            listings.unread.append(f"{name} may hold labels, but no column names these photos.")
    for path, title in wanted:
        titles = [own for file, own in sheets if file == path]
        if title and title not in titles:
            raise unknown(f"sheet in {path} named", title, titles)
        if not (own := [found[path, t] for t in titles if (path, t) in found and title in ("", t)]):
            raise FvlcError(f"No column of {path} names any of the photos in {inventory.root}.")
        listings.chosen += own
    listings.found = list(found.values())
    return listings


def _about_photos(
    sheets: Mapping[tuple[Path, str], tuple[str, tables.Rows]],
    files: Files,
    places: Mapping[Path, Place],
    inventory: Inventory,
) -> dict[tuple[Path, str], Listing]:
    """Those whose rows are photos, and then those whose rows are groups of them."""
    found: dict[tuple[Path, str], Listing] = {}
    cards = (path for path in inventory.documents if path.name.lower() == "readme.md")
    class_names = next(filter(None, map(_class_names, cards)), {})

    def add(path: Path, title: str, table: Table, members: dict[str, list[Path]] | None) -> None:
        for column in table.columns:
            if names := class_names.get(column.heading):
                column.cells[:] = [names.get(loosely(cell), cell) for cell in column.cells]
        split = split_named(title) or split_named(path.stem)

        def suits(row: int, photo: Path) -> bool:
            said = (split_named(column.cells[row]) for column in table.columns)
            return places[photo].split == next(filter(None, said), split)

        def find_photos() -> list[list[Path]]:
            if members is None:
                return files.of_rows(table, path.parent, suits)
            return [members.get(spelling(cell), []) for cell in table.key.cells]

        found[path, title] = Listing(path, table, split, find_photos, members is not None)

    for (path, title), (name, rows) in sheets.items():
        table = keyed(rows, name, IMAGE, files.first_named, min_named=1 if len(rows) == 2 else 2)
        if table and not _is_legend(table, len(places)) and not _is_of_groups(table):
            add(path, title, table, None)
    others = {
        sheet: (name, rows)
        for sheet, (name, rows) in sheets.items()
        if sheet not in found and _has_heading(rows, GROUP_KEY)
    }
    members = _members(list(found.values()), inventory) if others else {}
    for (path, title), (name, rows) in others.items():
        table = keyed(rows, name, GROUP_KEY, lambda c: spelling(c) in members and c, len(rows) + 1)
        if table := table or keyed(rows, name, GROUP, files.first_named, len(rows) + 1):
            by_group = spelling(table.key.cells[0]) in members or not _is_of_groups(table)
            add(path, title, table, members if by_group else None)
    return found


def _class_names(card: Path) -> dict[str, dict[str, str]]:
    """By column, the name of each numbered class, if a Hugging Face README gives them."""
    # Any other README is no fault.
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError):
        about = yaml.safe_load(card.read_text("utf-8-sig").split("---")[1])
        return {
            feature["name"]: _numbered(feature["dtype"]["class_label"]["names"])
            for feature in about["dataset_info"]["features"]
            if "class_label" in feature.get("dtype", "")
        }
    return {}


def _numbered(names: list[object] | dict[object, object]) -> dict[str, str]:
    pairs = names.items() if isinstance(names, dict) else enumerate(names)
    return {str(number): str(name) for number, name in pairs}


def _members(listings: Sequence[Listing], inventory: Inventory) -> dict[str, list[Path]]:
    """The photos under each name that a group may go by: a folder's, or a cell's."""
    members: dict[str, dict[Path, None]] = defaultdict(dict)
    for listing in listings:
        for column in listing.table.headed(GROUP):
            for path, cell in listing.cells(column):
                members[spelling(cell)][path] = None
    for path in inventory.photos:
        for folder in inventory.folders_of(path):
            members[spelling(folder)][path] = None
    return {name: list(paths) for name, paths in members.items()}


def _is_of_groups(table: Table) -> bool:
    """Patient 7 may have several photos, of which none need be 7.jpg."""
    return table.key.is_headed(GROUP)


def _is_legend(table: Table, photos: int) -> bool:
    """A list of numbered classes would pass for labels of the photos with those numbers."""
    keys = table.key.cells
    return (
        not table.key.is_headed(IMAGE)
        and all(map(str.isdigit, keys))
        and 2 * len(keys) < photos
        and any(len(set(column.cells)) == len(keys) for column in table.columns)
    )


def _looks_like_labels(path: Path, rows: tables.Rows, files: Files, photos: int) -> bool:
    if NAMED_FOR_GUESSES.search(path.stem):
        return False
    is_long = 2 * len(rows) > photos and len(set(map(tuple, rows))) > 1
    return (
        (_has_heading(rows, IMAGE) and _has_heading(rows, LABEL))
        or (is_long and bool(NAMED_FOR_LABELS.search(path.stem)))
        or (path.suffix.lower() in tables.JSON and _mentions(path, files))
    )


def _has_heading(rows: tables.Rows, pattern: re.Pattern[str]) -> bool:
    return any(is_heading(cell, pattern) for row in rows[:HEADING_ROWS] for cell in row)


def _may_hold_labels(path: Path, files: Files) -> bool:
    return bool(NAMED_FOR_LABELS.search(path.stem)) or _mentions(path, files)


def _mentions(path: Path, files: Files) -> bool:
    """Whether the names of photos stand in it, whatever its format or code page."""
    with path.open("rb") as file:
        words = set(WORD.findall(file.read(BYTES_SEARCHED)))
    return len(set(filter(None, (files.first_named(word.decode()) for word in words)))) > 1


def _sidecars(inventory: Inventory) -> set[Path]:
    """Files that each annotate the one photo whose name they share."""
    stems = {path.stem for path in inventory.photos}
    found = {
        path
        for path in inventory.documents
        if path.suffix.lower() in SIDECAR_SUFFIXES and path.stem in stems
    }
    return found if 4 * len(found) > len(inventory.photos) and len(found) > 1 else set()


def _located(name: str, root: Path) -> tuple[Path, str]:
    """A table's file and sheet. Its path is from the current folder, or else from the data's."""
    file, _, title = name.rpartition(":")
    for text, sheet in ((name, ""), (file, title)):
        for path in (Path(text).expanduser(), root / text):
            if path.is_file():
                inside = path.resolve().is_relative_to(root.resolve())
                return root / path.resolve().relative_to(root.resolve()) if inside else path, sheet
    return Path(name).expanduser(), ""


def _name_of(path: Path, root: Path) -> str:
    """A short name that `_located` finds it by."""
    if path.is_relative_to(root) and not (short := path.relative_to(root)).exists():
        return short.as_posix()
    return str(path)


# From a cell to the file that it names.


@dataclass(frozen=True, eq=False)
class Match:
    """The files whose paths end in the same `depth` parts."""

    paths: list[Path]
    depth: int = 1

    @cached_property
    def _by_folder(self) -> dict[str, Match]:
        # Kept, so that a thousand rows that end in one name do not each go through all its files.
        found = defaultdict(list)
        for path in self.paths:
            if len(path.parts) > self.depth:
                found[loosely(path.parts[-self.depth - 1])].append(path)
        return {folder: Match(paths, self.depth + 1) for folder, paths in found.items()}

    def within(self, folders: Sequence[str]) -> Match:
        """Those that lie in as many of the last of these folders as any does."""
        if folders and (deeper := self._by_folder.get(loosely(folders[-1]))):
            return deeper.within(folders[:-1])
        return self


class Files:
    """Finds a file by its path, by its name, or by its name without the extension."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._by_name: dict[str, Match] = defaultdict(lambda: Match([]))
        for path in paths:
            for name in {loosely(path.name), loosely(path.stem)}:
                self._by_name[name].paths.append(path)

    def named(self, cell: str) -> Match | None:
        *folders, name = _parts(cell)
        for spelled in _spellings(name):
            if match := self._by_name.get(loosely(spelled)):
                return match.within(folders)
        return None

    def first_named(self, cell: str) -> Path | None:
        return match.paths[0] if (match := self.named(cell)) else None

    def of_rows(
        self, table: Table, folder: Path, suits: Callable[[int, Path], bool]
    ) -> list[list[Path]]:
        """Each row's file and any exact copies under that name; none if it is not there.

        Between files of one name, the table's own `folder` decides, then a folder that the row
        names in another cell, and then which file `suits` the row of that number.
        """
        matches = [self.named(cell) for cell in table.key.cells]
        deepest: dict[Path, int] = defaultdict(int)
        for match in matches:
            if match and len(match.paths) == 1:
                deepest[match.paths[0]] = max(match.depth, deepest[match.paths[0]])

        found: list[list[Path]] = []
        for row, (cell, match) in enumerate(zip(table.key.cells, matches, strict=True)):
            parts = _parts(cell)
            # "june/1.jpg" is missing, and is not the "may/1.jpg" of another row.
            if not match or match.depth < min(len(parts), deepest[match.paths[0]]):
                found.append([])
                continue
            if len(match.paths) > 1:
                cells = (_parts(column.cells[row]) for column in table.columns)
                for hint in (folder.parts, *cells, folder.parts):
                    match = match.within(hint)
            paths = [p for p in match.paths if parts[-1] in (p.name, p.stem)] or match.paths
            if len(paths) > 1:
                paths = [path for path in paths if suits(row, path)] or paths
            if other := next((p for p in paths[1:] if not cmp(paths[0], p, shallow=False)), None):
                raise FvlcError(
                    f"{table.name} lists {cell!r}, which could be {paths[0]} or {other}."
                )
            found.append(paths)
        return found


def _parts(cell: str) -> list[str]:
    return re.split(r"[/\\]|%5[cC]|%2[fF]", cell)


def _spellings(name: str) -> Iterator[str]:
    """As it is; as it was before an upload; and for photos that were converted, with no suffix."""
    yield name
    yield (name := unquote(name.partition("?")[0]))
    yield (name := UPLOAD_PREFIX.sub("", name))
    yield re.sub(r"\.[a-zA-Z]{3,4}$", "", name)
