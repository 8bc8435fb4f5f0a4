"""Moving a photo's pixels about."""

import numpy as np
from scipy import ndimage

from fvlc_core.arrays import Floats


def places_of(pixels: Floats) -> Floats:
    """Each pixel's row and column, from -0.5 to 0.5."""
    return np.asarray(np.indices(pixels.shape[:2]) / (len(pixels) - 1) - 0.5)


def resample(pixels: Floats, places: Floats) -> Floats:
    at = (places + 0.5) * (len(pixels) - 1)
    channels = np.moveaxis(pixels, 2, 0)
    return np.dstack([ndimage.map_coordinates(c, at, order=1, mode="reflect") for c in channels])
