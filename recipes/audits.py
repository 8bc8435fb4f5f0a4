"""The audits on the cards of everyday and birds.

`python -m recipes.audits FOLDER` runs them on the two models in another checkout's `checkpoints`.
"""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fvlc_core.cli.output import print_measurement
from fvlc_core.data.datasets import read_dataset
from fvlc_core.data.marks import read_points
from fvlc_core.data.photos import Dataset, Example
from fvlc_core.data.splits import capped, sample
from fvlc_core.evaluation.audit import Audit
from fvlc_core.evaluation.evaluate import hold_out
from fvlc_core.evaluation.places import measure_marks
from fvlc_core.models.card import Measurement
from fvlc_core.models.checkpoint import Checkpoint, read_checkpoint
from fvlc_core.models.model import Model, variants_of
from fvlc_core.stability.metrics import Estimator
from recipes.everyday_photos import drawn, labelled_photos, pooled
from recipes.new_photos import EVERYDAY_CLASSES, NAME, new_photos
from recipes.shipping import use_own_home
from recipes.sources import CUB, CUB_PARTS

TEST_PHOTOS, NEW_PER_CLASS, ALTERED, MARKED = 700, 25, 40, 60
WIDE = 16 / 9


def cub() -> Dataset:
    """All its training photos, and a seeded half of its test photos."""
    data = read_dataset(CUB.folder("data"))
    return replace(data, examples=capped(data.examples, len(data.examples), TEST_PHOTOS))


def everyday_audit(checkpoint: Checkpoint) -> Iterator[Measurement]:
    *_, model = variants_of(checkpoint).values()
    new = new_photos(EVERYDAY_CLASSES, NEW_PER_CLASS)
    yield from Audit.of(model, new, NAME, seed=0).tables(ALTERED)
    tested = drawn(pooled(labelled_photos("test")), TEST_PHOTOS)
    yield Audit.of(model, tested, "Test photos: all sources", seed=0).reasons()
    birds = sample((e.photo for e in cub().examples if e.split == "test"), ALTERED, 0)
    marks = read_points(CUB_PARTS.folder("parts"), birds)
    yield measure_marks(model, birds, marks, "CUB's test photos", seed=0)
    yield measure_edge(model, drawn(new, ALTERED))


def birds_audit(checkpoint: Checkpoint) -> Iterator[Measurement]:
    *_, model = variants_of(checkpoint).values()
    tested = hold_out(cub().examples, checkpoint)
    marks = read_points(CUB_PARTS.folder("parts"), [e.photo for e in tested.measured])
    yield from Audit.of(model, tested.measured, tested.photos, seed=0).tables(MARKED, marks=marks)


def measure_edge(model: Model, examples: list[Example]) -> Measurement:
    images = [example.photo.read() for example in examples]
    moved = [at_the_edge(image, left=number % 2 == 0) for number, image in enumerate(images)]
    held = [a.label == b.label for a, b in zip(*map(model.explain, (images, moved)), strict=True)]
    estimator = Estimator(np.arange(len(held)))
    how = (
        "Each photo is shrunk to three tenths of the width of a 16:9 frame in its mean colour, and "
        "put against the left or right edge."
    )
    rows = {model.variant: {"Answers that hold": estimator.share(held)}}
    return estimator.measurement("audit.edge", "The subject at the edge", NAME, how, rows)


def at_the_edge(image: Image.Image, left: bool) -> Image.Image:
    width, height = 1280, round(1280 / WIDE)
    frame = Image.new(
        "RGB", (width, height), image.resize((1, 1), Image.Resampling.BOX).getpixel((0, 0))
    )
    small = ImageOps.contain(image, (3 * width // 10, height))
    frame.paste(small, (0 if left else width - small.width, (height - small.height) // 2))
    return frame


def main(folder: str) -> None:
    use_own_home()
    everyday, birds = (read_checkpoint(Path(folder, name)) for name in ("everyday", "birds"))
    for measurement in (*everyday_audit(everyday), *birds_audit(birds)):
        print_measurement(measurement)


if __name__ == "__main__":
    main(*sys.argv[1:])
