"""Changes that nothing is ever fitted or tuned on, so they show whether steadiness carries over."""

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from fvlc_core.arrays import Floats
from fvlc_core.data.pixels import to_image, to_pixels
from fvlc_core.stability.kinds import Kind
from fvlc_core.stability.warps import places_of, resample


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


KINDS = {
    "pixelation": Kind("Pixelation", lambda s: 0.04 * s, "blocks {:.1%} wide", pixelate),
    "motion": Kind("Motion blur", lambda s: 0.1 * s, "a smear of {:.1%} of the width", smear),
    "specks": Kind("Specks", lambda s: 0.1 * s, "{:.1%} of pixels black or white", add_specks),
    "tint": Kind("Colour cast", lambda s: 0.5 * s, "colours off by up to {:.0%}", tint),
    "zoom": Kind("Zoom", lambda s: 1 + 0.6 * s, "a zoom of {:.2f} times", zoom),
    "ripples": Kind("Ripples", lambda s: 0.03 * s, "waves of {:.1%} of the width", ripple),
}
