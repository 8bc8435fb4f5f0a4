"""Which photos calibrate the everyday model, which tune it, and which measure it."""

import tomllib
from pathlib import Path

from fvlc_core.data.photos import Example, Photo, Split
from recipes.sources import CALTECH, CIFAR10, CIFAR100, GROCERY, IMAGENET, INTEL, SCENES, evenly

CALIBRATION_SOURCES = (CALTECH, GROCERY, SCENES, CIFAR10, CIFAR100)

# The label of a photo that shows none of the model's classes.
NO_CLASS = "(none)"


def calibration_photos() -> list[Photo]:
    return [
        *evenly(_caltech(range(31, 1000)), 40),
        *evenly(GROCERY.files("dataset/train"), 8),
        *evenly(SCENES.files("data/train"), 40),
        *evenly(CIFAR10.files("train"), 30),
        *evenly(CIFAR100.files("train"), 20),
    ]


def labelled_photos(split: Split) -> dict[str, list[Example]]:
    """The validation or test photos of each source, under the everyday model's class names."""
    test = split == "test"
    imagenet = IMAGENET.files()[test::2]
    photos = {
        "Caltech-101": evenly(_caltech(range(11, 31) if test else range(1, 11)), 20),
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


def _caltech(numbers: range) -> list[Path]:
    return [
        path
        for path in CALTECH.files("101_ObjectCategories")
        if not path.parent.name.startswith(("BACKGROUND", "Faces"))
        and int(path.stem[-4:]) in numbers
    ]
