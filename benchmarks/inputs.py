"""Photos to time with. They are drawn anew in each run, so no cache and no tuning knows them."""

import shutil
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fvlc_core.concepts.vocabulary import shipped_vocabulary
from fvlc_core.data.photos import pool
from tests.chromium import phone_photo

SMALL, LARGE = 50, 500
CLASSES, TESTED_SHARE = 5, 0.2
TWELVE_MEGAPIXELS = (4032, 3024)

rng = np.random.default_rng()


@cache
def _sources() -> list[Image.Image]:
    return [photo.read() for photo in pool()]


def new_image(label: int = 0) -> Image.Image:
    """A part of one of the shipped photos that stand for a class."""
    sources = _sources()[label::CLASSES]
    source, (x, y) = sources[rng.integers(len(sources))], rng.random(2)
    turned = source.rotate(rng.uniform(-5, 5), Image.Resampling.BILINEAR)
    return ImageOps.fit(turned, (640, 480), bleed=rng.uniform(0.05, 0.2), centering=(x, y))


def new_photo(label: int = 0) -> bytes:
    new_image(label).save(file := BytesIO(), "JPEG", quality=90)
    return file.getvalue()


def new_phone_photo(size: tuple[int, int] = TWELVE_MEGAPIXELS) -> bytes:
    data: bytes = phone_photo(new_image(), size)
    return data


@dataclass(frozen=True)
class Inputs:
    """A data set of `count` photos, with concepts in each form that grow with it."""

    folder: Path
    count: int

    @classmethod
    def write(cls, folder: Path, count: int) -> Inputs:
        inputs = cls(folder, count)
        labels = inputs.names[:CLASSES]
        for number in range(count):
            split = "test" if number < TESTED_SHARE * count else "train"
            _write(
                inputs.data / split / labels[number % CLASSES] / f"{number}.jpg", number % CLASSES
            )
        for number in range(count // 5):
            _write(inputs.examples / f"{number}.jpg", 0)
        (folder / "concepts.txt").write_text("\n".join(inputs.concepts), "utf-8")
        rows = [["class", *inputs.concepts[: count // 5]]]
        rows += [[label, *map(str, rng.integers(2, size=count // 5))] for label in labels]
        inputs.table.write_text("\n".join("\t".join(row) for row in rows), "utf-8")
        shutil.make_archive(str(folder / "photos"), "zip", inputs.data)
        return inputs

    @property
    def data(self) -> Path:
        return self.folder / "photos"

    @property
    def photos(self) -> list[Path]:
        return sorted(self.data.rglob("*.jpg"))

    @property
    def examples(self) -> Path:
        return self.folder / "examples"

    @property
    def table(self) -> Path:
        return self.folder / "concepts.tsv"

    @property
    def names(self) -> list[str]:
        return list(shipped_vocabulary("cifar100"))[: self.count // 10]

    @property
    def concepts(self) -> list[str]:
        listed = (name for names in shipped_vocabulary("scenes").values() for name in names)
        return list(dict.fromkeys(listed))[: self.count]


def _write(path: Path, label: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(new_photo(label))
