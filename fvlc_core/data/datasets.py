"""Reading a data set in whichever form it comes, and saying what was left out.

Every source of classes, splits and groups is collected. Reading goes on if they agree, or if only
one speaks of the photos. Otherwise it stops with a `ChoiceError`, which holds the ways to go on.
"""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

lazy from torchvision import datasets

from fvlc_core import storage
from fvlc_core.data import tables
from fvlc_core.data.archives import is_pack, is_shard, open_packs, unpack
from fvlc_core.data.folders import Folders, Inventory, merged_folders, read_folders, take_inventory
from fvlc_core.data.images import decode_each
from fvlc_core.data.labels import LabelSource, folder_reading, label_sources, merged
from fvlc_core.data.listings import Listings, read_listings
from fvlc_core.data.partitions import read_groups, read_splits
from fvlc_core.data.photos import SPLITS, Dataset, Example, Listed, Photo, Split, files_under
from fvlc_core.data.text import Choices, File, as_list, check_choices, spelling
from fvlc_core.errors import FvlcError, ImageError, some
from fvlc_core.progress import in_batches, track

CIFAR_FOLDERS = {"cifar-10-batches-py": "CIFAR10", "cifar-100-python": "CIFAR100"}
# For each split of Places365, its list and the names that its folder of photos goes by.
PLACES: dict[Split, tuple[str, tuple[str, ...]]] = {
    "train": (
        "places365_train_standard.txt",
        ("data_256", "data_256_standard", "data_large", "data_large_standard"),
    ),
    "test": ("places365_val.txt", ("val_256", "val_large")),  # Its test labels are not public.
}

BATCH = 32  # Photos that are checked at once.
# From this share of the photos in one class, plain accuracy flatters a model.
LOPSIDED = 0.7
FEW_PHOTOS = 5

log = logging.getLogger(__name__)


def read_dataset(data: File, **choices: Unpack[Choices]) -> Dataset:
    """A folder or an archive: a standard set, photos with a table, or one subfolder a class."""
    check_choices(choices)
    folder = as_folder(Path(data).expanduser(), choices.get("zip_encoding"))
    if not choices.get("labels") and (listed := standard_listing(folder)):
        return _read(listed, [], [])
    inventory = inventory_of(folder, choices)
    folders = read_folders(inventory)
    named = [] if folder_reading(choices) else as_list(choices.get("labels"))
    listings = read_listings(inventory, folders.places, named, choices.get("encoding"))
    sources = label_sources(listings, folders, choices)
    listed, notices = settle(sources, listings, folders, choices)

    used = {listing.path for listing in listings.found}
    skipped = [*_unlabelled(inventory, sources, listed), *listings.unread, *inventory.skipped]
    skipped += [f"{path} is no photo." for path in inventory.documents if path not in used]
    return _read(listed, skipped, notices)


def settle(
    sources: Sequence[LabelSource], listings: Listings, folders: Folders, choices: Choices
) -> tuple[list[Listed], list[str]]:
    """Each labelled photo's class, split and group, and sentences on where they come from."""
    labels = merged(sources)
    taken = {c for s in sources if s.column for c in (s.column, *s.column.parts)}
    found = labels, folders.places, listings.found, taken
    splits, about_splits = read_splits(*found, choices.get("splits"))
    groups, about_groups = read_groups(*found, choices.get("groups"))
    listed = [Listed(p, labels[p], splits[p], groups.get(p, "")) for p in sorted(labels)]
    return listed, [*_about_labels(sources, labels, folders), *about_splits, *about_groups]


def as_folder(data: Path, zip_encoding: str | None = None) -> Path:
    if data.is_dir():
        return data
    if not data.is_file():
        raise FvlcError(f"{data} is not a folder or a zip. Give one that holds your photos.")
    if is_shard(data):
        return open_packs(data.parent, [data], zip_encoding)
    if data.suffix.lower() in tables.SUFFIXES:
        raise FvlcError(f"{data} is a table. Give the folder that holds it and the photos.")
    with data.open("rb") as file:
        return unpack(file, str(data), zip_encoding)


def inventory_of(folder: Path, choices: Choices) -> Inventory:
    """Its files, or if its photos are packed in archives or shards, the files of those."""
    skip = as_list(choices.get("skip"))
    inventory = take_inventory(folder, skip)
    if len(inventory.photos) < FEW_PHOTOS and any(map(is_pack, inventory.documents)):
        opened = open_packs(folder, files_under(folder), choices.get("zip_encoding"))
        return take_inventory(opened, skip)
    return inventory


def _unlabelled(
    inventory: Inventory, sources: Sequence[LabelSource], listed: Sequence[Listed]
) -> list[str]:
    labelled = {entry.path for entry in listed}
    listings = dict.fromkeys(source.listing for source in sources if source.listing)
    reason = "has no label" if listings else "is not in a class folder"
    absent = [line for listing in listings for line in listing.absent()]
    return [*absent, *(f"{path} {reason}." for path in inventory.photos if path not in labelled)]


def _about_labels(
    sources: Sequence[LabelSource], labels: Mapping[Path, str], folders: Folders
) -> list[str]:
    notices = [
        f"The classes come from {s.about}." for s in sources if s.about and s.name != "folders"
    ]
    pairs = {(own, labels[path]) for source in sources for path, own in source.labels.items()}
    if respelled := [
        f"{a!r} as {b!r}" for a, b in sorted(pairs) if a != b and spelling(a) == spelling(b)
    ]:
        notices.append(f"One class is spelled in several ways, so these count: {some(respelled)}.")
    if not sources[0].listing and (below := merged_folders(folders.places, labels)):
        notices.append(f"These subfolders count as the class above them: {some(below)}.")
    return notices


def _read(listed: Sequence[Listed], skipped: list[str], notices: list[str]) -> Dataset:
    found = []
    for path, label, split, group in track(listed, "Reading photos", "photo"):
        try:
            found.append((str(path), Example(Photo.at(path), label, split, group)))
        except ImageError as error:
            skipped.append(str(error))
    return assemble(found, skipped, notices)


def assemble(
    found: Sequence[tuple[str, Example]], skipped: Sequence[str], notices: Sequence[str]
) -> Dataset:
    """Each photo once, and each group in one split. Each comes with its name for messages."""
    # Training photos come first, so a copy of one never counts as a test photo.
    copies: dict[str, list[tuple[str, Example]]] = defaultdict(list)
    for name, example in sorted(found, key=lambda entry: SPLITS.index(entry[1].split)):
        copies[example.photo.digest].append((name, example))

    examples, duplicates = [], []
    for same in copies.values():
        # A copy's name is the original's, and more.
        same.sort(key=lambda entry: (SPLITS.index(entry[1].split), len(entry[1].photo.path.name)))
        (name, first), *others = same
        if rivals := [f"{other} ({e.label})" for other, e in others if e.label != first.label]:
            duplicates.append(
                f"{name} ({first.label}) and {rivals[0]} are one photo in two classes, so neither "
                "is used."
            )
        else:
            examples.append(first)
            duplicates += [f"{other} is a copy of {name}." for other, _ in others]

    sides = {e.group: e.split for e in reversed(examples) if e.group}
    if moved := sum(sides.get(e.group, e.split) != e.split for e in examples):
        said = f"{moved:,} photos are moved to the split that the rest of their group is in."
        notices = [*notices, said]
    examples = [replace(e, split=sides[e.group]) if e.group else e for e in examples]
    return Dataset(examples, skipped, duplicates, notices)


# What to tell the user before training.


def without_unreadable(dataset: Dataset) -> Dataset:
    """Decodes every photo. Training has no need to, since its encoder finds the same faults."""
    results = [
        result
        for batch in in_batches(dataset.examples, BATCH, "Checking photos", "photo")
        for result in decode_each(lambda example: example.photo.read().size, batch)
    ]
    pairs = zip(dataset.examples, results, strict=True)
    return replace(
        dataset,
        examples=[example for example, result in pairs if not isinstance(result, ImageError)],
        skipped=[*(str(r) for r in results if isinstance(r, ImageError)), *dataset.skipped],
    )


def log_report(dataset: Dataset) -> None:
    for line in (*dataset.skipped, *dataset.duplicates):
        log.warning("Skipped: %s", line)
    for line in (*dataset.notices, *cautions(dataset.examples)):
        log.warning("%s", line)


def cautions(examples: Sequence[Example]) -> list[str]:
    """What will make a model's figures say less than they seem to."""
    counts = Counter(example.label for example in examples)
    said = []
    if lone := [repr(label) for label, count in counts.items() if count == 1]:
        said.append(f"The results will say nothing of a class that has one photo: {some(lone)}.")
    if few := [repr(label) for label, count in counts.items() if 1 < count < FEW_PHOTOS]:
        said.append(f"These classes have too few photos to judge them by: {some(few)}.")
    for label, count in counts.most_common(1):
        if len(counts) > 1 and count >= LOPSIDED * len(examples):
            said.append(
                f"{count / len(examples):.0%} of the photos are of {label!r}, so go by the "
                "balanced accuracy."
            )
    return said


# Standard sets, as their makers distribute them.


def standard_listing(folder: Path) -> list[Listed]:
    """The photos of a standard set in or just under `folder`; none if it holds no such set."""
    for root in (folder.resolve(), *sorted(folder.iterdir())):
        if (entries := _entries(root)) is None:
            continue
        damaged = FvlcError(f"The data set in {root} is damaged or incomplete. Unpack it again.")
        try:
            listed = list(entries)
        except (KeyError, ValueError, RuntimeError) as error:
            raise damaged from error
        if not listed:
            raise damaged
        return listed
    return []


def _entries(root: Path) -> Iterator[Listed] | None:
    if root.name in CIFAR_FOLDERS:
        return _cifar(root)
    if (root / "train_test_split.txt").is_file() and (root / "images.txt").is_file():
        return _cub(root)
    return _places(root) if (root / "categories_places365.txt").is_file() else None


def _cifar(root: Path) -> Iterator[Listed]:
    """Its batches are unpacked into files once, since everything else reads photos from files."""

    splits: tuple[Split, ...] = ("train", "test")
    for split in splits:
        # The batches are pickles, which torchvision opens only if their checksums are right.
        images = getattr(datasets, CIFAR_FOLDERS[root.name])(root.parent, train=split == "train")
        unpacked = storage.stored_data() / f".{root.name}" / split
        unpacked.mkdir(parents=True, exist_ok=True)
        for number in track(range(len(images)), "Unpacking", "image"):
            image, label = images[number]
            if not (path := unpacked / f"{number}.png").exists():
                image.save(path.with_suffix(".partial"), "PNG")
                path.with_suffix(".partial").replace(path)
            yield Listed(path, images.classes[label], split)


def _cub(root: Path) -> Iterator[Listed]:
    training = read_pairs(root / "train_test_split.txt")
    for number, name in read_pairs(root / "images.txt").items():
        path = root / "images" / name
        # A copy with some of the classes still lists them all.
        if path.parent.is_dir():
            label = re.sub(r"^\d+\.", "", path.parent.name).replace("_", " ")
            yield Listed(path, label, "train" if training[number] == "1" else "test")


def _places(root: Path) -> Iterator[Listed]:
    # A category is written "/b/bakery/shop".
    categories = read_pairs(root / "categories_places365.txt")
    labels = {number: re.sub("[_/]", " ", name[3:]) for name, number in categories.items()}
    for split, (index, names) in PLACES.items():
        for folder in [root / name for name in names if (root / name).is_dir()][:1]:
            for name, number in read_pairs(root / index).items():
                yield Listed(folder / name.lstrip("/"), labels[number], split)


def read_pairs(path: Path) -> dict[str, str]:
    lines = path.read_text("utf-8-sig").strip().splitlines()
    return dict(line.strip().split(maxsplit=1) for line in lines if line.strip())
