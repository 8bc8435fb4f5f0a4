"""What people hold in Python, as photos and data sets.

Every container is walked as rows, one at a time. A row is a photo and the cells beside it. The
cells then make a table, which is read by the same rules as a table in a file.
"""

import os
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from copy import copy
from dataclasses import replace
from hashlib import sha256
from io import BytesIO
from itertools import chain
from math import isnan
from operator import length_hint
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import numpy as np
from PIL import Image

from fvlc_core.arrays import Floats
from fvlc_core.data.archives import scratch_folder, store_files
from fvlc_core.data.datasets import as_folder, assemble, inventory_of, read_dataset, settle
from fvlc_core.data.folders import Folders, Place
from fvlc_core.data.images import (
    Source,
    as_numpy,
    as_path,
    is_a,
    is_array,
    is_one_image,
    read_image,
)
from fvlc_core.data.labels import LabelSource, label_sources
from fvlc_core.data.listings import Listing, Listings
from fvlc_core.data.photos import (
    MAX_FILES,
    PHOTO_SUFFIXES,
    Dataset,
    Example,
    Listed,
    Photo,
    split_named,
)
from fvlc_core.data.tables import IMAGE, LABEL, SEVERAL, Column, Table, is_heading
from fvlc_core.data.text import Choices, check_choices, tidy
from fvlc_core.errors import FvlcError, ImageError, some
from fvlc_core.progress import track
from fvlc_core.storage import check_room

PHOTOS = (
    "Photos come as a list, a batch in one array or tensor, a torch Dataset or DataLoader, a "
    "DataFrame or a Hugging Face data set"
)
LABELLED = (
    "Labelled photos come as a folder, an archive, a tuple of (photos, labels), a list of (photo, "
    "label) pairs, a torch Dataset or DataLoader, a DataFrame or a Hugging Face data set"
)
# The title among the uploads of photos that had no file.
STORED_AS = "from Python"

# The names of numbered classes, by column. Those under `ANY_LABEL` are for any column of labels.
type Names = Mapping[str, Sequence[str]]
ANY_LABEL = ""


class Item(NamedTuple):
    """One entry of a container, as the container gives it."""

    value: Any
    names: Names
    split: str = ""


class Row(NamedTuple):
    """An item, with its photo parted from its cells."""

    name: str  # For messages.
    photo: Any
    cells: dict[Any, Any]
    is_record: bool  # If not, its only cell is a pair's label.
    names: Names
    split: str


def each_photo(images: Any) -> Iterator[Source]:
    """The photos in anything that holds some, less their labels. None is written anywhere."""
    if isinstance(images, str) or _is_photo(images):
        raise FvlcError("explain takes a list of photos: write model.explain([photo]).")
    return (row.photo for row in _rows(_items(images, PHOTOS)))


def as_photos(images: Any) -> list[Photo]:
    """Unlabelled photos, as files: a folder, an archive, or whatever `each_photo` takes."""
    if isinstance(images, str | os.PathLike):
        images = inventory_of(as_folder(as_path(images)), {}).photos
    with scratch_folder() as scratch:
        photos = (_as_file(row, scratch) for row in _limited_rows(images, PHOTOS))
        return _stored(list({photo.digest: photo for photo in photos}.values()), scratch)


def as_dataset(data: Any, **choices: Unpack[Choices]) -> Dataset:
    """Labelled photos, or their features, in any form."""
    if isinstance(data, Dataset):
        return data
    if isinstance(data, str | os.PathLike):
        return read_dataset(data, **choices)
    check_choices(choices)
    for choice in ("labels", "skip"):
        if choices.get(choice) is not None:
            raise FvlcError(f"{choice}= is for a folder or an archive. {LABELLED}.")

    features: dict[str, Floats] = {}
    with scratch_folder() as scratch:
        rows = [_kept(row, scratch, features) for row in _limited_rows(data, LABELLED)]
        dataset = _dataset(rows, choices)
        if features:
            _check_alike(features, dataset.examples)
            return replace(dataset, features=features)
        photos = _stored([example.photo for example in dataset.examples], scratch)
    pairs = zip(dataset.examples, photos, strict=True)
    return replace(dataset, examples=[replace(example, photo=photo) for example, photo in pairs])


# From a container to its items.


def _items(data: Any, taken: str) -> Iterator[Item]:
    """`taken` says what would do, for an error."""
    if isinstance(data, Mapping) and _holds_splits(data):
        return (
            item._replace(split=str(split))
            for split, part in data.items()
            for item in _items(part, taken)
        )
    if isinstance(data, str | Mapping) or _is_photo(data) or getattr(data, "ndim", 1) == 0:
        raise FvlcError(f"{taken}, not as one {type(data).__name__}.")
    if _is_photos_and_labels(data):
        return _zipped(*data)
    if is_a(data, "pandas.DataFrame"):
        return (Item(record, {}) for record in _records(data))
    if is_a(data, "pandas.Series"):
        return _items(data.tolist(), taken)
    if is_a(data, "torch.utils.data.DataLoader"):
        if _is_indexed(data.dataset):
            return map(_getter(data.dataset), track(_sampled(data), "Reading photos", "photo"))
        return _items(data.dataset, taken)
    if _is_indexed(data):
        return map(_getter(data), track(range(len(data)), "Reading photos", "photo"))
    if isinstance(data, Iterable):
        plain, names = _untransformed(data)
        return (Item(value, names) for value in plain)
    raise FvlcError(f"{taken}, not as {type(data).__name__}.")


def _holds_splits(data: Mapping[Any, Any]) -> bool:
    return _is_hugging_faces(data) or any(split_named(str(key)) for key in data)


def _is_hugging_faces(data: Any) -> bool:
    # Not by its class, since many programs have a module of their own called "datasets".
    return hasattr(data, "cast_column")


def _is_indexed(data: Any) -> bool:
    is_stream = is_a(data, "torch.utils.data.IterableDataset")
    return isinstance(data, Sized) and hasattr(data, "__getitem__") and not is_stream


def _is_photos_and_labels(data: Any) -> bool:
    """As opposed to two photos, two pairs or two records."""

    def is_item(value: Any) -> bool:
        if isinstance(value, tuple | list) and value:
            is_labelled = _is_photo(value[0]) and not _is_photo(value[-1])
            return is_labelled or (is_array(value[0]) and value[0].ndim == 1)
        is_column = is_array(value) and tuple(value.shape[1:]) == (1,)
        return isinstance(value, Mapping) or (_is_photo(value) and not is_column)

    if not isinstance(data, tuple | list) or len(data) != 2 or all(map(is_item, data)):
        return False
    return all(isinstance(side, Sized) and not isinstance(side, str | bytes) for side in data)


def _zipped(photos: Any, labels: Any) -> Iterator[Item]:
    if isinstance(labels, Mapping) or not _is_indexed(labels):
        raise FvlcError(f"The labels are a list in the photos' order, not {type(labels).__name__}.")
    if is_a(labels, "pandas.DataFrame"):
        labels = labels.to_numpy()
    if is_a(photos, "pandas.DataFrame") and all(kind.kind == "f" for kind in photos.dtypes):
        photos = photos.to_numpy()  # Features.
    if len(photos) != len(labels):
        raise FvlcError(f"There are {len(photos):,} photos and {len(labels):,} labels.")
    # With labels to count them by, rows of features or three grey photos are not one photo.
    values = photos if is_array(photos) else (row.photo for row in _rows(_items(photos, PHOTOS)))
    return (Item(pair, {}) for pair in zip(values, labels, strict=True))


def _records(frame: Any) -> Iterator[dict[Any, Any]]:
    if frame.columns.has_duplicates:
        raise FvlcError("Two columns of the DataFrame have one heading. Rename one.")
    if levels := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(levels)
    for row in frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None):
        yield dict(zip(frame.columns, row, strict=True))


def _sampled(loader: Any) -> Sequence[int]:
    """The indices that a DataLoader may give, unshuffled. Its sampler may hold others out."""
    if loader.batch_size is None and loader.batch_sampler is not None:
        return list(dict.fromkeys(chain.from_iterable(loader.batch_sampler)))
    if hasattr(loader.sampler, "replacement"):  # It draws at random from them all.
        return range(len(loader.dataset))
    return list(dict.fromkeys(map(int, getattr(loader.sampler, "indices", loader.sampler))))


def _getter(data: Any) -> Callable[[int], Item]:
    """From an index to its item, through torch's wrappers."""
    if is_a(data, "torch.utils.data.Subset"):
        whole = _getter(data.dataset)
        return lambda index: whole(int(data.indices[index]))
    if is_a(data, "torch.utils.data.ConcatDataset"):
        parts, starts = list(map(_getter, data.datasets)), [0, *data.cumulative_sizes]

        def get(index: int) -> Item:
            part = bisect(starts, index := index % len(data)) - 1
            return parts[part](index - starts[part])

        return get
    plain, names = _untransformed(data)
    return lambda index: Item(plain[index], names)


def _untransformed(data: Any) -> tuple[Any, Names]:
    """A view of a data set that gives its photos as they are stored, and its classes' names."""
    if _is_hugging_faces(data):
        data, names = data.with_format(None), {}
        for column, feature in (data.features or {}).items():
            if type(feature).__name__ == "Image":
                data = data.cast_column(column, type(feature)(decode=False))
            elif known := getattr(getattr(feature, "feature", feature), "names", None):
                names[column] = known
        return data, names
    if is_a(data, "torchvision.datasets.VisionDataset"):
        data = copy(data)
        data.transform = lambda photo: photo
        # A subclass's own __getitem__ may need the pixels.
        if hasattr(data, "loader") and data.__getitem__.__module__.startswith("torchvision."):
            load = data.loader
            data.loader = lambda path: path if _is_photo_name(path) else load(path)
    classes = getattr(data, "classes", None)
    # After a change to the labels, their names may no longer hold.
    if getattr(data, "target_transform", None) or not isinstance(classes, Sequence | np.ndarray):
        return data, {}
    known = [name[0] if isinstance(name, tuple) else name for name in classes]  # ImageNet's are.
    return data, {ANY_LABEL: known} if all(isinstance(name, str) for name in known) else {}


# From items to rows.


def _rows(items: Iterable[Item]) -> Iterator[Row]:
    column = None
    for number, (value, names, split) in enumerate(items):
        photo, cells = value, {}
        if is_record := isinstance(value, Mapping) and not _is_encoded(value):
            cells = dict(value)
            if column not in cells:
                column = _photo_column(cells)
            if (photo := cells.pop(column)) is None:
                photo = b""  # A blank cell is a photo that cannot be read, and no wrong type.
        elif isinstance(value, tuple | list) and len(value) > 1:
            photo, cells = value[0], {"label": value[1]}
        if _is_encoded(photo):
            photo = photo["bytes"] or photo["path"] or b""
        name = str(photo) if isinstance(photo, str | os.PathLike) else f"Row {number}"
        yield Row(name, photo, cells, is_record, names, split)


def _limited_rows(data: Any, taken: str) -> Iterator[Row]:
    for count, row in enumerate(_rows(_items(data, taken)), 1):
        if max(count, length_hint(data)) > MAX_FILES:  # A stream may never end.
            raise FvlcError(f"The data is over the limit of {MAX_FILES:,} photos.")
        yield row


def _photo_column(record: Mapping[Any, Any]) -> Any:
    """One that is headed so comes first, then photos themselves, and then paths that exist."""
    ranks = {}
    for column, value in record.items():
        is_headed = is_heading(str(column), IMAGE)
        if _is_photo(value) or (is_headed and (value is None or is_array(value))):
            is_path = isinstance(value, str | os.PathLike)
            is_there = _is_file(value) if is_path else value is not None
            ranks[column] = is_headed, is_there, not is_path
    if not ranks:
        raise FvlcError(
            f"None of the columns ({some(list(map(str, record)))}) holds photos, or their paths "
            "from the current folder."
        )
    best = [column for column, rank in ranks.items() if rank == max(ranks.values())]
    if len({str(record[column]) if _is_file(record[column]) else column for column in best}) > 1:
        raise FvlcError(f"Several columns hold photos: {some(list(map(str, best)))}. Keep one.")
    return best[0]


def _is_photo(value: Any) -> bool:
    if isinstance(value, str):
        return _is_photo_name(value) or _is_file(value)
    if is_array(value):
        return is_one_image(value.shape)
    return isinstance(value, os.PathLike | bytes | Image.Image) or _is_encoded(value)


def _is_photo_name(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in PHOTO_SUFFIXES


def _is_file(value: Any) -> bool:
    # Path's own is_file would raise for a caption that is too long for a name.
    return isinstance(value, str | os.PathLike) and os.path.isfile(as_path(value))  # noqa: PTH113


def _is_encoded(value: Any) -> bool:
    """Whether it is a photo as Hugging Face stores one."""
    return isinstance(value, Mapping) and value.keys() == {"bytes", "path"}


# From rows to a data set.


def _kept(row: Row, scratch: Path, features: dict[str, Floats]) -> Row:
    """The row less its pixels. Its cells are text, and its photo a `Photo` or an `ImageError`."""
    if not row.is_record:
        _check_label(row)
    cells = {}
    for column, value in row.cells.items():
        usual = row.names.get(ANY_LABEL, ()) if is_heading(str(column), LABEL) else ()
        cells[tidy(str(column))] = _cell(value, row.names.get(column, usual))
    try:
        is_features = is_array(row.photo) and row.photo.ndim == 1
        photo = _as_features(row, features) if is_features else _as_file(row, scratch)
    except ImageError as error:
        return row._replace(photo=ImageError(str(error)), cells=cells)  # With no traceback.
    return row._replace(photo=photo, cells=cells)


def _check_label(row: Row) -> None:
    if not row.cells:
        raise FvlcError(f"{row.name} comes with no label. {LABELLED}.")
    if not isinstance(label := _plain(row.cells["label"]), str | int | None):
        shown = f"an array of shape {tuple(label.shape)}" if is_array(label) else f"{label!r:.60}"
        raise FvlcError(f"{row.name} is labelled {shown}. A label is one name or whole number.")


def _plain(value: Any) -> Any:
    """One of Python's own values, where it is one value: 7.0 is 7, and a missing one is None."""
    if isinstance(value, np.generic) or (is_array(value) and tuple(value.shape) in ((), (1,))):
        value = value.item()
    if is_a(value, "pandas.api.typing.NAType") or (isinstance(value, float) and isnan(value)):
        return None
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _cell(value: Any, names: Sequence[str]) -> str:
    """Blank for what no table would hold, such as a mask."""
    value = _plain(value)
    if isinstance(value, list | tuple) and all(isinstance(part, str | int) for part in value):
        return SEVERAL.join(_cell(part, names) for part in value)
    if isinstance(value, int) and names:
        if value >= len(names):
            raise FvlcError(f"A label is {value}, and the data names only {len(names):,} classes.")
        return tidy(names[value]) if value >= 0 else ""  # Hugging Face hides a test label as -1.
    return tidy(str(value)) if isinstance(value, str | int | float | os.PathLike) else ""


def _dataset(rows: Sequence[Row], choices: Choices) -> Dataset:
    # As in a table's file, records that name one file are about one photo.
    keys = [Path(row.name if row.is_record else f"Row {number}") for number, row in enumerate(rows)]
    listed, notices = _settled(rows, keys, choices)
    by_key, found, skipped = dict(zip(keys, rows, strict=True)), [], []
    for key, label, split, group in listed:
        row = by_key.pop(key)
        if isinstance(row.photo, ImageError):
            skipped.append(str(row.photo))
        else:
            found.append((row.name, Example(row.photo, label, split, group)))
    if not found:
        cause = f"can be read. {skipped[0]}" if skipped else f"has a label. {LABELLED}."
        raise FvlcError(f"None of the {len(rows):,} photos {cause}")
    if by_key:
        names = [row.name for row in by_key.values()]
        skipped.append(f"{len(names):,} photos have no label: {some(names)}.")
    # In a folder's order, so that the model does not depend on the container's.
    found.sort(key=lambda entry: (entry[1].photo.path, entry[1].photo.digest))
    return assemble(found, skipped, notices)


def _settled(
    rows: Sequence[Row], keys: Sequence[Path], choices: Choices
) -> tuple[list[Listed], list[str]]:
    headings = dict.fromkeys(heading for row in rows for heading in row.cells)
    columns = [Column(h, h, [row.cells.get(h, "") for row in rows]) for h in headings]
    if any(row.split for row in rows):
        columns.append(Column("split", "split name", [row.split for row in rows]))
    table = Table("the data", Column("image", "image", list(map(str, keys))), columns)
    listings = Listings([Listing(Path(), table, None, lambda: [[key] for key in keys])])
    folders = Folders(dict.fromkeys(keys, Place()), {})
    if choices.get("label_column") or any(row.is_record for row in rows):
        sources = label_sources(listings, folders, choices)
    else:  # A pair's label is one class, whatever signs it holds.
        pairs = zip(keys, rows, strict=True)
        labels = {key: row.cells["label"] for key, row in pairs if row.cells["label"]}
        sources = [LabelSource("pairs", "", labels, column=columns[0] if columns else None)]
    return settle(sources, listings, folders, choices)


def _as_features(row: Row, features: dict[str, Floats]) -> Photo:
    values = as_numpy(row.photo)
    if values.dtype.kind not in "buif" or not (np.abs(values) <= np.finfo(np.float32).max).all():
        raise FvlcError(f"{row.name} holds features that are not finite numbers.")
    values = values.astype(np.float32)
    features[digest := sha256(values.tobytes()).hexdigest()] = values
    return Photo(Path(), digest)


def _check_alike(features: Mapping[str, Floats], examples: Sequence[Example]) -> None:
    if len({len(row) for row in features.values()}) > 1 or any(e.photo.path.name for e in examples):
        raise FvlcError("Give only photos, or only rows of features that are all of one length.")


def _as_file(row: Row, scratch: Path) -> Photo:
    """Its own file if it has one. If not, one in `scratch` that is named by its content."""
    if isinstance(photo := row.photo, str | os.PathLike):
        return Photo.at(as_path(photo))
    if isinstance(photo, bytes):
        data, suffix = photo, ".jpg"  # Its content says what it really is.
        if not data:
            raise ImageError(f"{row.name} has no photo.")
    else:
        image = read_image(photo, row.name)
        with suppress(ImageError):
            # An image keeps its file's name even after it is drawn on.
            if _is_file(file := getattr(photo, "filename", "")) and read_image(file) == image:
                return Photo.at(as_path(file))
        image.save(encoded := BytesIO(), "PNG")
        data, suffix = encoded.getvalue(), ".png"
    digest = sha256(data).hexdigest()
    check_room(len(data))
    (path := scratch / f"{digest}{suffix}").write_bytes(data)
    return Photo(path, digest)


def _stored(photos: Sequence[Photo], scratch: Path) -> list[Photo]:
    """With those in `scratch` moved among the uploads, where the owner can see and delete them."""
    if not (files := {photo.path for photo in photos if photo.path.parent == scratch}):
        return list(photos)
    folder = store_files(files, STORED_AS)
    return [replace(p, path=folder / p.path.name) if p.path in files else p for p in photos]
