"""CIFAR, CUB and Places365, as their authors distribute them."""

import re
from collections.abc import Iterator
from pathlib import Path

from fvlc_core import settings
from fvlc_core.data.examples import Listed, Split
from fvlc_core.errors import FvlcError
from fvlc_core.progress import track

CIFAR_FOLDERS = {"cifar-10-batches-py": "CIFAR10", "cifar-100-python": "CIFAR100"}
# For each split of Places365, its list and the names that its folder of photos goes by.
PLACES: dict[Split, tuple[str, tuple[str, ...]]] = {
    "train": (
        "places365_train_standard.txt",
        ("data_256", "data_256_standard", "data_large", "data_large_standard"),
    ),
    "test": ("places365_val.txt", ("val_256", "val_large")),  # Its test labels are not public.
}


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
    from torchvision import datasets  # Slow to import, and needed here alone.

    splits: tuple[Split, ...] = ("train", "test")
    for split in splits:
        # The batches are pickles, which torchvision opens only if their checksums are right.
        images = getattr(datasets, CIFAR_FOLDERS[root.name])(root.parent, train=split == "train")
        unpacked = settings.stored_data() / f".{root.name}" / split
        unpacked.mkdir(parents=True, exist_ok=True)
        for number in track(range(len(images)), "Unpacking", "image"):
            (image, label), path = images[number], unpacked / f"{number}.png"
            if not path.exists():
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
