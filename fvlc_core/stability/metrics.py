"""How far two explanations differ. Rows are photos."""

import numpy as np

from fvlc_core.arrays import Floats, Indices

TOP_K = 10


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


def detail(base: Floats, other: Floats, labels: Indices) -> float:
    """The mean per-concept correlation, once each class's mean is removed.

    It exposes a map that is stable only because it gives every photo its class's concepts.
    It is NaN where no class has two photos.
    """
    first, second = base.copy(), other.copy()
    for label in np.unique(labels):
        for values in (first, second):
            values[labels == label] -= values[labels == label].mean(axis=0)
    varies = first.var(axis=0) > 1e-9  # A labelled concept may be absent from every photo.
    if not varies.any():
        return np.nan
    spreads = (first.std(axis=0) * second.std(axis=0)).clip(min=1e-9)
    return float(((first * second).mean(axis=0) / spreads)[varies].mean())


def balanced_accuracy(predicted: Indices, labels: Indices) -> float:
    """Over the classes in `labels`."""
    return float(np.average(predicted == labels, weights=1 / np.bincount(labels)[labels]))


def calibration_error(probabilities: Floats, labels: Indices, bins: int = 15) -> float:
    """Expected calibration error of the top class, over bins of equal width (Guo et al. 2017)."""
    confidence = probabilities.max(axis=1)
    gaps = confidence - (probabilities.argmax(axis=1) == labels)
    which = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(which, gaps)).sum() / len(labels))
