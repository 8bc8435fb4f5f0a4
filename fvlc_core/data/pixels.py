"""What an encoder sees of a photo: a square of floats from 0 to 1, rows x columns x RGB."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Protocol, TypeVar

import numpy as np
from PIL import Image

from fvlc_core.arrays import Floats
from fvlc_core.errors import ImageError

Item = TypeVar("Item")
Result = TypeVar("Result")

DECODING_THREADS = min(os.cpu_count() or 1, 8)

# Part of every cache key. Raise it when a file or an edit starts to give other pixels.
PIXELS_VERSION = 2

# Over squares of this side, noise averages out, while a small object still shows.
BLANK_SQUARE = 8
MAX_BLANK_CONTRAST = 0.04


@dataclass(frozen=True)
class Preprocessing:
    """CLIP's bicubic resize and centre crop, apart from its normalisation by `mean` and `std`."""

    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def description(self) -> dict[str, object]:
        return {"resize": "bicubic, shorter side", "crop": "centre", **asdict(self)}

    def crop_box(self, width: int, height: int) -> tuple[float, float, float, float]:
        """The part of a photo that is kept, rounded as the stock transform rounds it."""

        def span(length: int) -> tuple[float, float]:
            resized = self.size * length // min(width, height)
            start = round((resized - self.size) / 2)
            return start * length / resized, (start + self.size) * length / resized

        (left, right), (top, bottom) = span(width), span(height)
        return left, top, right, bottom

    def crop(self, image: Image.Image) -> Image.Image:
        box = self.crop_box(*image.size)
        return image.resize((self.size, self.size), Image.Resampling.BICUBIC, box)

    def pixels(self, image: Image.Image) -> Floats:
        return to_pixels(self.crop(image))


def decode_each(
    decode: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result | ImageError]:
    """Results in order, each as soon as it is ready, while threads go on with the rest."""

    def attempt(item: Item) -> Result | ImageError:
        try:
            return decode(item)
        except ImageError as error:
            return type(error)(str(error))  # Its traceback would keep the file in memory.

    with ThreadPoolExecutor(DECODING_THREADS) as pool:
        yield from pool.map(attempt, items)


def all_read(results: Iterable[Result | ImageError]) -> list[Result]:
    """Raises the first error among them."""
    read = []
    for result in results:
        if isinstance(result, ImageError):
            raise result
        read.append(result)
    return read


class Edit(Protocol):
    """A change to a photo's pixels. Its repr must identify it, for it goes into cache keys."""

    def apply(self, pixels: Floats, preprocessing: Preprocessing) -> Floats: ...


def to_pixels(image: Image.Image) -> Floats:
    return np.asarray(image, np.float32) / 255


def to_image(pixels: Floats) -> Image.Image:
    return Image.fromarray((pixels.clip(0, 1) * 255).round().astype(np.uint8))


def is_blank(pixels: Floats) -> bool:
    """Whether the picture is all one colour, but for noise."""
    means = to_pixels(to_image(pixels).reduce(BLANK_SQUARE))
    return bool(np.ptp(means, axis=(0, 1)).max() <= MAX_BLANK_CONTRAST)
