"""Which photos calibrate the everyday model, which tune it, and which measure it."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path

from fvlc_core import storage
from fvlc_core.data.photos import Example, Photo, Split
from fvlc_core.data.splits import sample
from recipes.sources import CALTECH, CIFAR10, CIFAR100, GROCERY, IMAGENET, INTEL, SCENES, evenly

REFERENCE_CREDIT = tuple(source.credit for source in (CALTECH, GROCERY, SCENES))

# The label of a photo that shows none of the model's classes.
NO_CLASS = "(none)"


def calibration_photos() -> list[Photo]:
    """For the statistics and features that ship for CLIP."""
    return [
        *evenly(caltech(range(31, 1000)), 40),
        *evenly(GROCERY.files("dataset/train"), 8),
        *evenly(SCENES.files("data/train"), 40),
        *evenly(CIFAR10.files("train"), 30),
        *evenly(CIFAR100.files("train"), 20),
    ]


def reference_photos() -> list[Photo]:
    """For grounded concepts: fewer, since each costs more, and none too small to show parts."""
    return [
        *evenly(caltech(range(31, 1000)), 12),
        *evenly(GROCERY.files("dataset/train"), 4),
        *evenly(SCENES.files("data/train"), 15),
        *map(Photo.at, sorted(storage.assets().glob("photos/*.jpg"))),
    ]


def unlabelled_photos() -> list[Photo]:
    """Those that the models of class names are calibrated on."""
    return sample(reference_photos(), 500, "unlabelled")


def drawn(examples: Sequence[Example], count: int) -> list[Example]:
    """A seeded draw, so a smaller one lies within a larger."""
    chosen = set(sample((example.photo for example in examples), count, "measured"))
    return [example for example in examples if example.photo in chosen]


def pooled(sources: Mapping[str, list[Example]]) -> list[Example]:
    return [e for source in sources.values() for e in source if e.label != NO_CLASS]


def labelled_photos(split: Split) -> dict[str, list[Example]]:
    """The validation or test photos of each source, under the everyday model's class names."""
    test = split == "test"
    imagenet = IMAGENET.files()[test::2]
    photos = {
        "Caltech-101": evenly(caltech(range(11, 31) if test else range(1, 11)), 20),
        "Grocery Store": evenly(GROCERY.files("dataset/test" if test else "dataset/val"), 8),
        "Intel scenes": evenly(INTEL.files(f"datasets/seg_{'test' if test else 'train'}"), 50),
        "ImageNet sample": [Photo.at(path) for path in imagenet],
    }
    labels = tomllib.loads(Path(__file__).with_name("everyday_labels.toml").read_text("utf-8"))
    seen = {photo.digest for photo in calibration_photos()}
    return {
        source: [
            Example(photo, label, split)
            for photo in photos[source]
            if photo.digest not in seen and (label := _label(photo.path, labels[source]))
        ]
        for source in photos
    }


def _label(path: Path, names: dict[str, list[str]]) -> str | None:
    # ImageNet's class is in the file's name; elsewhere it is the nearest folder that is listed.
    for name in (path.stem.partition("_")[2], path.parent.name, path.parent.parent.name):
        if label := next((label for label in names if name in names[label]), None):
            return label
    return None


def caltech(numbers: range) -> list[Path]:
    return [
        path
        for path in CALTECH.files("101_ObjectCategories")
        if not path.parent.name.startswith(("BACKGROUND", "Faces"))
        and int(path.stem[-4:]) in numbers
    ]
