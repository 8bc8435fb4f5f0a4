"""How far two explanations differ. Rows are photos."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fvlc_core.arrays import Floats, Indices, Mask

TOP_K = 10

# Averages over photos. A bootstrap passes its own, and so gets a figure for each resample.
Mean: TypeAlias = Callable[[NDArray[Any]], Floats]


def relative_change(before: Floats, after: Floats) -> Floats:
    """|before - after| / |before|: TCPC on activations, TOPC on probabilities (Lai et al.)."""
    length = np.linalg.norm(before, axis=-1).clip(min=1e-12)
    return np.asarray(np.linalg.norm(before - after, axis=-1) / length)


def top_k_overlap(first: Floats, second: Floats, k: int = TOP_K) -> Floats:
    """V_k: the share of indices that the top k of both have in common."""
    k = min(k, first.shape[-1])
    tops = [np.argpartition(-values, k - 1, axis=-1)[..., :k] for values in (first, second)]
    same = tops[0][..., :, None] == tops[1][..., None, :]
    return np.asarray(same.any(axis=-1).mean(axis=-1))


def plain_mean(values: NDArray[Any]) -> Floats:
    return np.asarray(values.mean(axis=0))


def mean_within(values: NDArray[Any], members: Mask, mean: Mean = plain_mean) -> Floats:
    """The mean over the photos that `members` marks, or over each of its columns' photos."""
    with np.errstate(invalid="ignore"):  # A resample can miss them all.
        return np.asarray(mean((members.T * values).T) / mean(members))


def detail(base: Floats, other: Floats, labels: Indices, mean: Mean = plain_mean) -> Floats:
    """The mean per-concept correlation, once each class's mean is removed.

    It exposes a map that is stable only because it gives every photo its class's concepts.
    It is NaN where no class has two photos.
    """
    first, second = base.copy(), other.copy()
    for label in np.unique(labels):
        for values in (first, second):
            values[labels == label] -= values[labels == label].mean(axis=0)
    spread = mean(first**2)
    correlations = mean(first * second) / np.sqrt(spread * mean(second**2)).clip(min=1e-9)
    varies = spread > 1e-9  # A labelled concept may be absent from every photo.
    with np.errstate(invalid="ignore"):
        return np.asarray((correlations * varies).sum(axis=-1) / varies.sum(axis=-1))


def balanced_accuracy(predicted: Indices, labels: Indices, mean: Mean = plain_mean) -> Floats:
    members = labels[:, None] == np.unique(labels)
    return np.asarray(np.nanmean(mean_within(predicted == labels, members, mean), axis=-1))


def calibration_error(
    probabilities: Floats, labels: Indices, bins: int = 15, mean: Mean = plain_mean
) -> Floats:
    """Expected calibration error of the top class, over bins of equal width (Guo et al. 2017)."""
    confidence = probabilities.max(axis=1)
    gaps = confidence - (probabilities.argmax(axis=1) == labels)
    which = np.minimum((confidence * bins).astype(int), bins - 1)
    return np.asarray(np.abs(mean(np.eye(bins)[which] * gaps[:, None])).sum(axis=-1))
