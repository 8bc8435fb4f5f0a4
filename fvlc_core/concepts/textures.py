"""Generated examples of a few textures, so that TCAV can be tried with no photos of one's own."""

from collections.abc import Callable

import numpy as np
from PIL import Image
from scipy.ndimage import zoom

from fvlc_core.arrays import Floats
from fvlc_core.data.pixels import to_image

SIDE, EXAMPLES = 224, 24


def _saw(values: Floats) -> Floats:
    return np.asarray(np.abs(values % 1 - 0.5))


# From places, in periods, to a pattern that is above zero where the second colour lies.
TEXTURES: dict[str, Callable[[Floats, Floats], Floats]] = {
    "striped": lambda x, y: _saw(x) - 0.25,
    "dotted": lambda x, y: 0.28 - np.hypot(_saw(x + np.floor(y) / 2), _saw(y)),
    "chequered": lambda x, y: 6 * (_saw(x / 2) - 0.25) * (_saw(y / 2) - 0.25),
    "zigzagged": lambda x, y: _saw(x + 1.5 * _saw(y / 1.5)) - 0.25,
}


def draw_texture(name: str) -> list[Image.Image]:
    """The same examples every time: in many colours, sizes and angles, and a little uneven."""
    rng = np.random.default_rng(list(name.encode()))
    return [_example(TEXTURES[name], rng) for _ in range(EXAMPLES)]


def _example(pattern: Callable[[Floats, Floats], Floats], rng: np.random.Generator) -> Image.Image:
    def swell() -> Floats:
        return np.asarray(zoom(rng.normal(size=(4, 4)), SIDE / 4, order=2))

    period, angle = rng.uniform(14, 48), rng.uniform(0, np.pi)
    rows, columns = np.mgrid[:SIDE, :SIDE]
    turned = (columns + 1j * rows + 3 * (swell() + 1j * swell())) * np.exp(1j * angle) / period
    share = (0.5 + period * pattern(turned.real, turned.imag)).clip(0, 1)[..., None]
    first, second = rng.permutation([rng.uniform(0, 0.45, 3), rng.uniform(0.55, 1, 3)])
    lit = (first + share * (second - first)) * (1 + 0.08 * swell()[..., None])
    return to_image(lit + rng.normal(0, 0.02, lit.shape))
