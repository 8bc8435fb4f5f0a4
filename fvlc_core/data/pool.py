"""The freely licensed photos of all sorts that ship."""

from collections.abc import Sequence
from functools import cache
from itertools import cycle, islice

import numpy as np
from PIL import Image, ImageOps

from fvlc_core import settings
from fvlc_core.data.photos import Photo

FOLDERS = ("gallery", "photos")
CROP_SIDE = 224


@cache
def pool() -> tuple[Photo, ...]:
    paths = (path for name in FOLDERS for path in sorted(settings.assets().glob(f"{name}/*.jpg")))
    return tuple(map(Photo.at, paths))


def crops(photos: Sequence[Photo], count: int) -> list[Image.Image]:
    """Seeded squares, from each photo in turn, to stand in for more photos of the same thing."""
    rng, images, cut = np.random.default_rng(0), [photo.read() for photo in photos], []
    for image in islice(cycle(images), count):
        side = rng.uniform(0.6, 0.95) * min(image.size)
        left, top = rng.random(2) * (np.array(image.size) - side)
        square = image.resize((CROP_SIDE, CROP_SIDE), box=(left, top, left + side, top + side))
        cut.append(ImageOps.mirror(square) if rng.random() < 0.5 else square)
    return cut
