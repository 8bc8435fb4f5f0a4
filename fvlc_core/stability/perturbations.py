"""Seeded changes to a photo, each with one strength from 0 (none) to 1."""

from collections.abc import Callable
from dataclasses import dataclass
from io import BytesIO

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from fvlc_core.arrays import Floats
from fvlc_core.data.pixels import Preprocessing, to_image, to_pixels
from fvlc_core.errors import FvlcError, unknown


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


@dataclass(frozen=True)
class Kind:
    title: str
    change: Callable[[Floats, float, Generator], Floats]
    amount: Callable[[float], float]  # From a strength to the unit that `change` takes.
    wording: str  # A format for that amount.
    on_normalised_input: bool = False


KINDS = {
    "noise": Kind("Noise", add_noise, lambda s: 0.2 * s, "noise of {:.1%} of the brightness range"),
    "blur": Kind("Blur", blur, lambda s: 0.025 * s, "a blur of {:.2%} of the width"),
    "jpeg": Kind("JPEG compression", compress, lambda s: 100 * 0.04**s, "JPEG quality {:.0f}"),
    "brightness": Kind(
        "Brightness", change_brightness, lambda s: 4**s, "{:.2f} times lighter or darker"
    ),
    "contrast": Kind("Contrast", lower_contrast, lambda s: 0.9 * s, "{:.0%} less contrast"),
    "shift": Kind("Shift", shift, lambda s: 0.25 * s, "a shift by {:.0%} of the width"),
    "rotation": Kind("Rotation", rotate, lambda s: 45 * s, "a turn of {:.0f} degrees"),
    "occlusion": Kind("Occlusion", occlude, lambda s: 0.3 * s, "{:.0%} of the photo covered"),
    "ip": Kind(
        "The paper's input noise (IP)",
        add_noise,
        lambda s: 0.002 * s,
        "noise of {:.4f} on the normalised input (the paper: 0.001)",
        on_normalised_input=True,
    ),
}

# Those that a photo can really meet.
VISIBLE_KINDS = tuple(name for name, kind in KINDS.items() if not kind.on_normalised_input)


@dataclass(frozen=True)
class Perturbation:
    kind: str
    strength: float = 0.5
    seed: int = 0

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise unknown("perturbation", self.kind, KINDS)
        if not 0 <= self.strength <= 1 or self.seed < 0:
            raise FvlcError("A perturbation's strength is from 0 to 1, and its seed is 0 or more.")

    @property
    def description(self) -> str:
        kind = KINDS[self.kind]
        return kind.wording.format(kind.amount(self.strength)) if self.strength else "no change"

    def apply(self, pixels: Floats, preprocessing: Preprocessing) -> Floats:
        if self.strength == 0:
            return pixels
        kind, rng = KINDS[self.kind], np.random.default_rng(self.seed)
        if kind.on_normalised_input:
            std = np.array(preprocessing.std, np.float32)
            return kind.change(pixels / std, kind.amount(self.strength), rng) * std
        return kind.change(pixels, kind.amount(self.strength), rng).clip(0, 1)


def draw_for(digest: str, seed: int) -> Perturbation:
    """A visible perturbation that depends on the photo alone, so that its features stay cached."""
    rng = np.random.default_rng([int(digest, 16), seed])
    strength = round(rng.uniform(0.1, 0.9), 2)
    return Perturbation(str(rng.choice(VISIBLE_KINDS)), strength, int(rng.integers(2**31)))
