"""CUB-200-2011's attribute files, as its authors distribute them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fvlc_core.arrays import Floats
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.concept_table import check_covers, class_finder
from fvlc_core.data.examples import Example
from fvlc_core.data.layouts import read_pairs
from fvlc_core.errors import FvlcError

BY_CLASS, BY_PHOTO = "class_attribute_labels_continuous.txt", "image_attribute_labels.txt"
NOT_VISIBLE = 1  # Among the certainties.
# The ids of the 112 attributes that Koh et al. (2020) kept.
USUAL = """
2 5 7 8 11 15 16 21 22 24 26 30 31 36 37 39 41 45 46 51 52 54 55 57 58 60 64 65 70 71 73 76 81 85
91 92 94 100 102 107 111 112 117 118 120 126 127 132 133 135 146 150 152 153 154 158 159 164 165
169 173 179 180 182 184 188 189 194 195 197 199 203 204 209 210 212 213 214 219 221 222 226 236 237
239 240 241 243 244 245 250 254 255 260 261 263 269 275 278 284 290 293 294 295 299 300 305 306 309
310 311 312
"""


def attribute_file(path: Path) -> Path | None:
    """One of CUB's two files of labels, if `path` is it or a folder of CUB that holds one."""
    if not path.is_dir():
        return path if path.name in (BY_CLASS, BY_PHOTO) and path.is_file() else None
    places = (path, path / "attributes", path / "CUB_200_2011" / "attributes")
    files = (place / name for name in (BY_CLASS, BY_PHOTO) for place in places)
    return next((file for file in files if file.is_file()), None)


def read_attributes(
    file: Path, classes: Sequence[str], examples: Sequence[Example], chosen: Sequence[str] = ()
) -> ConceptLabels:
    """The usual 112 attributes, unless others are `chosen`."""
    try:
        names = {id: _readable(name) for id, name in _beside(file, "attributes.txt").items()}
        keys, values = (
            _by_class(file, classes) if file.name == BY_CLASS else _by_photo(file, examples)
        )
        if values.shape[1] != len(names):
            raise ValueError("The names do not fit the labels.")
    except (ValueError, IndexError) as error:
        raise FvlcError(f"{file} or a list beside it is damaged. Unpack CUB again.") from error
    labels = ConceptLabels(list(names.values()), keys, values, file.name == BY_CLASS)
    usual = [names[id] for id in USUAL.split() if id in names]
    return labels.only([_readable(name) for name in chosen] or usual)


def _by_class(file: Path, classes: Sequence[str]) -> tuple[list[str], Floats]:
    """A class has an attribute if at least half of those who looked said so."""
    keys = list(map(class_finder(classes), _beside(file, "classes.txt").values()))
    check_covers(keys, classes, file)
    used = [place for place, key in enumerate(keys) if key]
    shares = np.loadtxt(file, ndmin=2, encoding="utf-8-sig")[used]
    return [keys[place] for place in used], (shares >= 50).astype(np.float32)


def _by_photo(file: Path, examples: Sequence[Example]) -> tuple[list[str], Floats]:
    ids = {Path(path).name: int(id) for id, path in _beside(file, "images.txt").items()}
    if not (photos := [e.photo for e in examples if e.photo.path.name in ids]):
        raise FvlcError(f"{file} is about none of these photos.")
    # Some of its lines have a column too many.
    photo, attribute, present, certainty = np.loadtxt(file, int, usecols=range(4), ndmin=2).T
    values = np.full((max(ids.values()), attribute.max()), np.nan, np.float32)
    values[photo - 1, attribute - 1] = np.where(certainty == NOT_VISIBLE, np.nan, present)
    return [p.digest for p in photos], values[[ids[p.path.name] - 1 for p in photos]]


def _beside(file: Path, name: str) -> dict[str, str]:
    # The archive puts the attributes' names two folders above their labels.
    for folder in file.resolve().parents[:3]:
        if (folder / name).is_file():
            return read_pairs(folder / name)
    raise FvlcError(f"{file} needs CUB's {name}, beside it or in a folder above.")


def _readable(name: str) -> str:
    """ "has_wing_color::brown" is "wing color: brown"."""
    return name.removeprefix("has_").replace("::", ": ").replace("_", " ")
