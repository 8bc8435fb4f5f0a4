"""Names for the array types, and the array operations that several layers need."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating]
Indices: TypeAlias = NDArray[np.integer]
Mask: TypeAlias = NDArray[np.bool_]


def top_indices(values: Floats, k: int) -> Indices:
    """Where the `k` largest values of each row are, largest first. Ties keep their order."""
    return np.argsort(-values, axis=-1, kind="stable")[..., :k]


def unit_rows(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12))


def project(values: Floats, weights: Floats) -> Floats:
    """`values @ weights.T`, for one photo's values or for rows of them."""
    # A matrix product wakes BLAS's threads, which then spin on the cores that the encoder needs.
    return np.asarray(np.vecdot(values, weights) if values.ndim == 1 else values @ weights.T)
