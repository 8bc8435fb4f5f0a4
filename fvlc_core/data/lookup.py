"""Finding the photo that each row of a table means."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from filecmp import cmp
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from fvlc_core.data.columns import Table
from fvlc_core.data.names import loosely
from fvlc_core.errors import FvlcError

UPLOAD_PREFIX = re.compile("^[0-9a-f]{8}-")  # Label Studio puts one before each name.


@dataclass(frozen=True, eq=False)
class Match:
    """The files whose paths end in the same `depth` parts."""

    paths: list[Path]
    depth: int = 1

    @cached_property
    def _by_folder(self) -> dict[str, "Match"]:
        # Kept, so that a thousand rows that end in one name do not each go through all its files.
        found = defaultdict(list)
        for path in self.paths:
            if len(path.parts) > self.depth:
                found[loosely(path.parts[-self.depth - 1])].append(path)
        return {folder: Match(paths, self.depth + 1) for folder, paths in found.items()}

    def within(self, folders: Sequence[str]) -> "Match":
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
