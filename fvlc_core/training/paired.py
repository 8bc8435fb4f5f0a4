"""FVLC+: a linear map that cancels the directions in which perturbations move the features."""

from dataclasses import dataclass

import numpy as np

from fvlc_core.arrays import Floats
from fvlc_core.models.bottleneck import ConceptMap, FeatureStatistics, Head
from fvlc_core.models.checkpoint import Adjustment
from fvlc_core.stability.metrics import detail, top_k_overlap
from fvlc_core.stability.samples import Samples


@dataclass(frozen=True)
class PairedSettings:
    most_pairs: int = 6000
    strengths: tuple[float, ...] = (8, 6, 4, 3, 2, 1.5, 1, 0.5, 0.25)
    # The guards: a little inside the 0.70 and 0.75 that should hold on new photos.
    least_overlap: float = 0.72
    least_detail: float = 0.78
    most_accuracy_lost: float = 0.01


def paired_map(covariance: Floats, differences: Floats, strength: float) -> Floats:
    """M = (S + mD)^-1 S: the least-squares way back from a feature plus its perturbation.

    D is the second moment of the pairs' differences. S carries a ridge that fades as pairs
    outnumber features; without it, a few pairs would wipe out whatever they happened to move.
    """
    pairs, size = differences.shape
    signal = covariance + np.trace(covariance) / pairs * np.eye(size)
    return np.linalg.solve(signal + strength * differences.T @ differences / pairs, signal)


def strongest_map(
    directions: Floats,
    statistics: FeatureStatistics,
    head: Head,
    differences: Floats,
    validation: Samples,
    settings: PairedSettings,
) -> tuple[Adjustment, float]:
    """The map of the greatest strength m that keeps the guards on validation photos, and m."""

    def accuracy(activations: Floats) -> float:
        return float(np.mean(head(activations).argmax(axis=1) == validation.labels))

    base = ConceptMap.along(directions, statistics)(validation.features)
    for strength in sorted(settings.strengths, reverse=True):
        adjustment = Adjustment(
            map=paired_map(statistics.covariance, differences, strength).astype(np.float16)
        )
        mapped = adjustment.concept_map(directions, statistics)(validation.features)
        if (
            accuracy(mapped) >= accuracy(base) - settings.most_accuracy_lost
            and top_k_overlap(base, mapped).mean() >= settings.least_overlap
            and detail(base, mapped, validation.labels) >= settings.least_detail
        ):
            return adjustment, strength
    return Adjustment(), 0.0
