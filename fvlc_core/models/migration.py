"""A checkpoint's parts as named arrays, and back."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from fvlc_core.arrays import Floats, pack_symmetric, unpack_symmetric
from fvlc_core.models.layers import (
    FAMILIES,
    Adjustment,
    Change,
    FeatureStatistics,
    Filter,
    FixedFilter,
    Head,
)

Tensors: TypeAlias = dict[str, NDArray[Any]]


def to_bytes(tensors: Tensors) -> bytes:
    # safetensors writes an array's memory as it lies, which would scramble a transposed one.
    return safetensors.numpy.save({name: np.ascontiguousarray(t) for name, t in tensors.items()})


def under(prefix: str, tensors: Mapping[str, NDArray[Any]]) -> Tensors:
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


def from_statistics(statistics: FeatureStatistics) -> Tensors:
    return {"mean": statistics.mean, "covariance": pack_symmetric(statistics.covariance)}


def to_statistics(tensors: Tensors) -> FeatureStatistics:
    return FeatureStatistics(tensors["mean"], unpack_symmetric(tensors["covariance"]))


def from_head(head: Head) -> Tensors:
    used = head.weights != 0
    indices = np.argwhere(used).astype(np.int32)
    return {"indices": indices, "values": head.weights[used], "bias": head.bias}


def to_head(tensors: Tensors, concepts: int) -> Head:
    weights = np.zeros((len(tensors["bias"]), concepts))
    weights[tuple(tensors["indices"].T)] = tensors["values"]
    return Head(weights, tensors["bias"])


def from_adjustment(adjustment: Adjustment) -> Tensors:
    if not isinstance(adjustment, Filter):
        return {name: array for name, array in vars(adjustment).items() if array is not None}
    return {
        "basis": adjustment.basis,
        "loadings": adjustment.loadings,
        "wobble": adjustment.wobble,
        **under("components", from_statistics(adjustment.statistics)),
        "spread": adjustment.spread,
        "strengths": np.array([adjustment.light, adjustment.firm, adjustment.threshold], float),
    }


def to_adjustment(tensors: Tensors) -> Adjustment:
    for family in (*FAMILIES, FixedFilter):
        if (names := [field.name for field in fields(family)])[0] in tensors:
            return family(*(tensors[name] for name in names))
    if "basis" not in tensors:
        return Change(tensors.get("change"))
    return Filter(
        tensors["basis"],
        tensors["loadings"],
        tensors["wobble"],
        to_statistics(part("components", tensors)),
        tensors["spread"],
        *tensors["strengths"].tolist(),
    )
