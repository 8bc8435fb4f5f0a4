"""Changes that photos really meet. Each takes pixels, an amount and a random generator."""

from io import BytesIO

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw
from scipy import ndimage

from fvlc_core.arrays import Floats
from fvlc_core.data.images import to_image, to_pixels


def places_of(pixels: Floats) -> Floats:
    """Each pixel's row and column, from -0.5 to 0.5."""
    return np.asarray(np.indices(pixels.shape[:2]) / (len(pixels) - 1) - 0.5)


def resample(pixels: Floats, places: Floats) -> Floats:
    at = (places + 0.5) * (len(pixels) - 1)
    channels = np.moveaxis(pixels, 2, 0)
    return np.dstack([ndimage.map_coordinates(c, at, order=1, mode="reflect") for c in channels])


def add_noise(pixels: Floats, deviation: float, rng: Generator) -> Floats:
    return pixels + deviation * rng.standard_normal(pixels.shape, np.float32)


def blur(pixels: Floats, share: float, rng: Generator) -> Floats:
    return np.asarray(ndimage.gaussian_filter(pixels, share * len(pixels), axes=(0, 1)))


def compress(pixels: Floats, quality: float, rng: Generator) -> Floats:
    file = BytesIO()
    to_image(pixels).save(file, "JPEG", quality=round(quality))
    return to_pixels(Image.open(file))


def change_brightness(pixels: Floats, factor: float, rng: Generator) -> Floats:
    return pixels * factor if rng.random() < 0.5 else pixels / factor


def lower_contrast(pixels: Floats, loss: float, rng: Generator) -> Floats:
    return np.asarray(pixels + loss * (pixels.mean() - pixels))


def shift(pixels: Floats, share: float, rng: Generator) -> Floats:
    angle, side = rng.uniform(0, 2 * np.pi), len(pixels)
    reach = round(share * side)
    top, left = (round(reach * (1 + part)) for part in (np.sin(angle), np.cos(angle)))
    padded = np.pad(pixels, [(reach, reach), (reach, reach), (0, 0)], "reflect")
    return padded[top : top + side, left : left + side]


def rotate(pixels: Floats, degrees: float, rng: Generator) -> Floats:
    angle = degrees * rng.choice([-1, 1])
    return np.asarray(ndimage.rotate(pixels, angle, reshape=False, order=1, mode="reflect"))


def occlude(pixels: Floats, area: float, rng: Generator) -> Floats:
    side = round(len(pixels) * area**0.5)
    top, left = (rng.random(2) * (len(pixels) - side)).astype(int)
    covered = pixels.copy()
    covered[top : top + side, left : left + side] = 0.5
    return covered


def fade_colours(pixels: Floats, loss: float, rng: Generator) -> Floats:
    return np.asarray(pixels + loss * (pixels.mean(axis=2, keepdims=True) - pixels))


def posterise(pixels: Floats, levels: float, rng: Generator) -> Floats:
    steps = round(levels) - 1
    return np.asarray((pixels * steps).round() / steps)


def sharpen(pixels: Floats, gain: float, rng: Generator) -> Floats:
    return pixels + gain * (pixels - blur(pixels, 0.01, rng))


def shear(pixels: Floats, slope: float, rng: Generator) -> Floats:
    places, along = places_of(pixels), rng.integers(2)
    places[along] += rng.choice([-1, 1]) * slope * places[1 - along]
    return resample(pixels, places)


def cast_shadow(pixels: Floats, loss: float, rng: Generator) -> Floats:
    distance = _across(pixels, rng) - rng.uniform(-0.2, 0.2)
    return np.asarray(pixels * (1 - loss * (0.5 + 10 * distance).clip(0, 1))[..., None], np.float32)


def scribble(pixels: Floats, strokes: float, rng: Generator) -> Floats:
    image = to_image(pixels)
    for _ in range(max(1, round(strokes))):
        ends, colour = rng.random(4) * len(pixels), rng.integers(256, size=3)
        ImageDraw.Draw(image).line(ends.tolist(), tuple(colour.tolist()), len(pixels) // 100 + 1)
    return to_pixels(image)


def _across(pixels: Floats, rng: Generator) -> Floats:
    """Each pixel's signed distance from a random line through the centre."""
    angle, (rows, columns) = rng.uniform(0, 2 * np.pi), places_of(pixels)
    return np.asarray(rows * np.sin(angle) + columns * np.cos(angle))


def pixelate(pixels: Floats, share: float, rng: Generator) -> Floats:
    image, blocks = to_image(pixels), min(round(1 / share), len(pixels))
    small = image.resize((blocks, blocks), Image.Resampling.BOX)
    return to_pixels(small.resize(image.size, Image.Resampling.NEAREST))


def smear(pixels: Floats, share: float, rng: Generator) -> Floats:
    angle, reach = rng.uniform(0, np.pi), share * len(pixels) / 2
    path = np.outer(np.linspace(-reach, reach, 64), [np.sin(angle), np.cos(angle)]).round()
    edges = np.arange(-np.ceil(reach) - 0.5, np.ceil(reach) + 1)
    kernel = np.histogram2d(path[:, 0], path[:, 1], edges)[0] / len(path)
    return np.asarray(ndimage.convolve(pixels, kernel[..., None]))


def add_specks(pixels: Floats, share: float, rng: Generator) -> Floats:
    chance, white = rng.random((2, *pixels.shape[:2], 1))
    return np.where(chance < share, white < 0.5, pixels)


def tint(pixels: Floats, gain: float, rng: Generator) -> Floats:
    hue = rng.uniform(0, 2 * np.pi) + np.arange(3) * 2 * np.pi / 3
    return np.asarray(pixels * (1 + gain * np.cos(hue)), np.float32)


def zoom(pixels: Floats, factor: float, rng: Generator) -> Floats:
    return resample(pixels, places_of(pixels) / factor)


def ripple(pixels: Floats, share: float, rng: Generator) -> Floats:
    places, phases = places_of(pixels), rng.random((2, 1, 1))
    return resample(pixels, places + share * np.sin(2 * np.pi * (3 * places[::-1] + phases)))
