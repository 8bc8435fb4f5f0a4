"""Names for the array types, and the array operations that several layers need."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

type Floats = NDArray[np.floating]
type Indices = NDArray[np.integer]
type Mask = NDArray[np.bool_]
type Tensors = dict[str, NDArray[Any]]  # What a safetensors file holds.


def top_indices(values: Floats, k: int) -> Indices:
    """Where the `k` largest values of each row are, largest first. Ties keep their order."""
    return np.argsort(-values, axis=-1, kind="stable")[..., :k]


def top_mask(values: Floats, k: int) -> Mask:
    mask = np.zeros(values.shape, bool)
    np.put_along_axis(mask, top_indices(values, k), True, axis=-1)
    return mask


def unit_rows(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12))


def pack_symmetric(matrix: Floats) -> Floats:
    """Its lower triangle, row by row."""
    return np.asarray(matrix[np.tril_indices(len(matrix))])


def unpack_symmetric(packed: Floats) -> Floats:
    size = int(np.sqrt(2 * len(packed)))
    matrix, lower = np.empty((size, size), packed.dtype), np.tril_indices(size)
    matrix[lower] = matrix.T[lower] = packed
    return matrix


def to_bytes(tensors: Tensors) -> bytes:
    # safetensors writes an array's memory as it lies, which would scramble a transposed one.
    return safetensors.numpy.save({name: np.asarray(t, order="C") for name, t in tensors.items()})


def under[Value](prefix: str, tensors: Mapping[str, Value]) -> dict[str, Value]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def part(prefix: str, tensors: Tensors) -> Tensors:
    start = f"{prefix}."
    return {name.removeprefix(start): t for name, t in tensors.items() if name.startswith(start)}


def to_levels(rows: Floats) -> Tensors:
    """A byte a feature, which rounds by about a hundredth of its standard deviation."""
    low, step = rows.min(axis=0), np.ptp(rows, axis=0) / 255
    return {"low": low, "step": step, "levels": ((rows - low) / step).round().astype(np.uint8)}


def from_levels(tensors: Tensors) -> Floats:
    return np.asarray(tensors["low"] + tensors["step"] * tensors["levels"])
