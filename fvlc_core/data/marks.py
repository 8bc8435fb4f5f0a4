"""Where parts or concepts lie in some photos: a table of points, CUB's own files, or masks."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from fvlc_core.arrays import Floats
from fvlc_core.data.datasets import read_pairs
from fvlc_core.data.images import full_size, read_image
from fvlc_core.data.listings import Files
from fvlc_core.data.photos import PHOTO_SUFFIXES, Photo, files_under
from fvlc_core.data.tables import IMAGE, Column, Table, as_number, keyed, read_sheets
from fvlc_core.data.text import tidy
from fvlc_core.errors import FvlcError

# By a photo's digest, then by name: rows of (x, y), as shares of its width and its height.
# A name that a marked photo has no row for does not show in it.
type Marks = Mapping[str, Mapping[str, Floats]]
type Point = tuple[Photo, str, float, float]  # In pixels. NaN where the part does not show.

CUB_POINTS = "part_locs.txt"
MASK_SIDE = 28
NAME, X, Y, VISIBLE = map(re.compile, ("(part|concept)(name)?", "x", "y", "(is)?visible"))


def read_points(source: Path, photos: Sequence[Photo], encoding: str | None = None) -> Marks:
    """From a table with the columns image, part, x and y, or from CUB's `parts` folder."""
    cub = (source, source / CUB_POINTS, source / "parts" / CUB_POINTS)
    if file := next((path for path in cub if path.name == CUB_POINTS and path.is_file()), None):
        points = list(_cub_points(file, photos))
    elif source.is_dir():
        raise FvlcError(f"{source} holds no {CUB_POINTS}. Name the table of points itself.")
    else:
        points = list(_table_points(source, photos, encoding))
    if not points:
        raise FvlcError(f"{source} marks none of these photos.")

    sizes = {photo: full_size(photo.path) for photo in {photo for photo, *_ in points}}
    in_shares = all(not (x > 1 or y > 1) for *_, x, y in points)
    rows: dict[str, dict[str, list[Floats]]] = {photo.digest: defaultdict(list) for photo in sizes}
    for photo, name, x, y in points:
        share = np.array([x, y]) / (1 if in_shares else sizes[photo])
        if share.min() < -0.05 or share.max() > 1.05:
            width, height = sizes[photo]
            raise FvlcError(
                f"In {source}, {name!r} is at ({x:g}, {y:g}), outside {photo.path.name}, which is "
                f"{width} x {height}. Give pixels of that file, or shares from 0 to 1."
            )
        if not np.isnan(share).any():
            rows[photo.digest][name].append(share.clip(0, 1))
    return {digest: {n: np.array(at) for n, at in named.items()} for digest, named in rows.items()}


def _table_points(path: Path, photos: Sequence[Photo], encoding: str | None) -> Iterator[Point]:
    by_path = {photo.path: photo for photo in photos}
    files = Files(by_path)
    for rows in read_sheets(path, encoding).values():
        if not (table := keyed(rows, str(path), IMAGE, files.first_named, 1)):
            continue
        names, across, down = (_column(table, heading) for heading in (NAME, X, Y))
        hidden = [as_number(cell) == 0 for column in table.headed(VISIBLE) for cell in column.cells]
        for row, paths in enumerate(files.of_rows(table, path.parent, lambda row, file: False)):
            if not paths or not (name := tidy(names.cells[row])):
                continue
            x, y = (as_number(column.cells[row]) for column in (across, down))
            if x is None or y is None:
                raise FvlcError(
                    f"In {path}, the x or y of {name!r} in {paths[0].name} is no number."
                )
            yield by_path[paths[0]], name, np.nan if hidden and hidden[row] else x, y


def _column(table: Table, heading: re.Pattern[str]) -> Column:
    if len(columns := table.headed(heading)) != 1:
        raise FvlcError(f"{table.name} needs one column each headed image, part, x and y.")
    return columns[0]


def _cub_points(file: Path, photos: Sequence[Photo]) -> Iterator[Point]:
    """CUB's list of images lies above its `parts` folder, or else above the photos."""
    folders = [*file.resolve().parents[:2], *photos[0].path.parents]
    if not (listing := next((f for f in folders if (f / "images.txt").is_file()), None)):
        raise FvlcError(f"{file} needs CUB's images.txt, in the folder above it.")
    by_name = {photo.path.name: photo for photo in photos}
    try:
        listed = {
            id: by_name.get(Path(p).name) for id, p in read_pairs(listing / "images.txt").items()
        }
        parts = read_pairs(file.with_name("parts.txt"))
        for id, part, x, y, visible in map(str.split, file.read_text().splitlines()):
            if photo := listed.get(id):
                yield photo, parts[part], float(x) if int(visible) else np.nan, float(y)
    except (OSError, ValueError, KeyError) as error:
        raise FvlcError(f"{file} or parts.txt beside it is damaged. Unpack CUB again.") from error


def read_masks(folder: Path, photos: Sequence[Photo]) -> Marks:
    """A subfolder for each part or concept, with a picture named after each photo that shows it.

    What is not black in a picture is marked, as a grid of points.
    """
    by_path = {photo.path: photo for photo in photos}
    files, marks = Files(by_path), defaultdict[str, dict[str, Floats]](dict)
    for path in files_under(folder) if folder.is_dir() else ():
        name, *inside = path.relative_to(folder).with_suffix("").parts
        if not inside or path.suffix.lower() not in PHOTO_SUFFIXES:
            continue
        if not (match := files.named("/".join(inside))):
            continue
        if len(match.paths) > 1:
            raise FvlcError(f"{path} could be the mask of {match.paths[0]} or of {match.paths[1]}.")
        levels = np.asarray(read_image(path)).max(axis=-1)
        marked = Image.fromarray((levels > levels.max() / 8).astype(np.float32))
        shares = np.asarray(marked.resize((MASK_SIDE, MASK_SIDE), Image.Resampling.BOX))
        cells, own = np.argwhere(shares > shares.max() / 2), marks[by_path[match.paths[0]].digest]
        if len(cells):
            own[tidy(name)] = (cells[:, ::-1] + 0.5) / MASK_SIDE
    if not marks:
        raise FvlcError(
            f"{folder} needs a subfolder for each part, of masks named like the photos."
        )
    return dict(marks)
