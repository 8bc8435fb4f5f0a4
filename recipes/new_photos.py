"""Photos from two sources that nothing in this project is fitted or tuned on."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from fvlc_core.data.photos import Example, Photo
from fvlc_core.data.splits import sample
from fvlc_core.models.card import Measurement
from fvlc_core.models.checkpoint import Checkpoint
from fvlc_core.stability.protocol import groups, measure_stability
from recipes.shipping import trial_on
from recipes.sources import COREL, VOC

NAME = "Photos from new sources (VOC and Corel)"

# Corel numbers its photos by the hundred. Its other classes are themes, not things.
COREL_CLASSES = {1: "beach", 3: "bus", 5: "elephant", 7: "horse", 8: "mountain"}
COREL_DRAWINGS = 4
EVERYDAY_CLASSES = {
    name: name for name in ("beach", "bus", "car", "cat", "elephant", "horse", "mountain", "train")
}


def measure_on_new_photos(
    checkpoint: Checkpoint, classes: Mapping[str, str], per_class: int
) -> list[Measurement]:
    trial = trial_on(checkpoint, new_photos(classes, per_class), NAME)
    return [measure_stability(trial, group) for group in groups()]


def new_photos(classes: Mapping[str, str], per_class: int) -> list[Example]:
    """`classes` gives a model's own name for each class of these sources that it knows."""
    paths = _voc()
    for path in COREL.files("src/cbir/corelDB"):
        paths[COREL_CLASSES.get(int(path.stem) // 100, "")].append(path)
    return [
        Example(photo, label, "test")
        for name, label in classes.items()
        for photo in sample(map(Photo.at, paths[name]), per_class, seed=0)
    ]


def new_photos_of_every_theme(per_theme: int) -> list[Photo]:
    """Also of Corel's people, buildings, flowers and food, which have no one right class."""
    paths = _voc()
    for path in COREL.files("src/cbir/corelDB"):
        if (hundred := int(path.stem) // 100) != COREL_DRAWINGS:
            paths[str(hundred)].append(path)
    return [p for theme in paths.values() for p in sample(map(Photo.at, theme), per_theme, seed=0)]


def _voc() -> dict[str, list[Path]]:
    """By class, the photos whose marked objects are all of that class."""
    marked: dict[Path, set[str]] = {}
    for line in VOC.folder("HandledText/annotations.txt").read_text().splitlines():
        if line.endswith(".jpg"):
            objects = marked[VOC.folder("JPEGImages") / line] = set()
        elif line[:1].isalpha():
            objects.add(line.split()[0])
    paths = defaultdict(list)
    for path, objects in marked.items():
        if len(objects) == 1:
            paths[objects.pop()].append(path)
    return paths
