"""Figures over photos, with 95% intervals that hold for a handful of photos too."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import hypot, isnan, nan, sqrt
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from fvlc_core.arrays import Floats, Indices, Mask
from fvlc_core.models.card import Measurement, rounded
from fvlc_core.models.wilson import score_limit

# TOPC when one sure answer turns into another. Few photos flip, so a small set may show none.
FLIP = sqrt(2)
# TCPC has no upper bound. A new photo may move this many times as far as any that was measured.
HEADROOM = 1.5
# Ratios of TCPCs are so skewed that Student's usual 0.975 holds the truth only nine times in ten.
RATIO_QUANTILE = 0.99


class Estimate(NamedTuple):
    value: float
    low: float = nan
    high: float = nan


# By name. A plain number is a constant, or a figure for which no interval is known to hold.
Figures: TypeAlias = Mapping[str, Estimate | float]


@dataclass(frozen=True, eq=False)
class Estimator:
    """For one set of photos. Those of one group, such as near copies, are one trial together.

    Its methods take a value for each photo, or a row of them for each of several training runs.
    """

    groups: Indices

    def where(self, chosen: Mask) -> "Estimator":
        return Estimator(self.groups[chosen])

    def share(self, values: ArrayLike) -> Estimate:
        """The mean of values from 0 to 1. For rights and wrongs, the interval is Wilson's."""
        return self._mean(values, 0, 1)

    def difference(self, values: ArrayLike) -> Estimate:
        """Between two shares on the same photos, from each photo's own difference."""
        return self._mean(values, -1, 1)

    def tcpc(self, values: ArrayLike) -> Estimate:
        return self._mean(values, 0, HEADROOM * np.asarray(values).max())

    def topc(self, values: ArrayLike) -> Estimate:
        return self._mean(values, 0, max(FLIP, np.asarray(values).max()))

    def mean(self, values: ArrayLike) -> Estimate:
        """Of values that have no known bounds."""
        lowest, highest = np.asarray(values).min(), np.asarray(values).max()
        margin = (HEADROOM - 1) * (highest - lowest)
        return self._mean(values, lowest - margin, highest + margin)

    def mean_recall(self, right: Mask, labels: Indices) -> Estimate:
        """The mean over the classes in `labels` of the share that is right.

        Pooling the photos understates the doubt about a rare class. Adding up each class's own
        doubt (Zou and Donner 2008) understates it when all are rare. Each side takes the wider.
        """
        classes = [labels == label for label in np.unique(labels)]
        recalls, lows, highs = np.array([self.where(c).share(right[c]) for c in classes]).T
        pooled = self._mean(right, 0, 1, weights=1 / np.bincount(labels)[labels])
        low = pooled.value - hypot(*(recalls - lows)) / len(classes)
        high = pooled.value + hypot(*(highs - recalls)) / len(classes)
        return Estimate(pooled.value, min(low, pooled.low), max(high, pooled.high))

    def ratio(self, top: Floats, bottom: Floats) -> Estimate:
        """Of two positive means on the same photos, by the jackknife on its logarithm."""
        if not bottom.sum():
            return Estimate(nan)
        value = float(top.sum() / bottom.sum())
        tops, bottoms = (side.sum() - self._totals(side) for side in (top, bottom))
        trials = self._trials(np.ones(len(top)))
        if trials < 2 or min(tops.min(), bottoms.min()) <= 1e-9:  # It rests on one group.
            return Estimate(value)
        error = np.log(tops / bottoms).std() * sqrt(len(tops) - 1)
        factor = np.exp(stdtrit(trials - 1, RATIO_QUANTILE) * error)
        return Estimate(value, value / factor, value * factor)

    def measurement(
        self, title: str, photos: str, protocol: str, rows: Mapping[str, Figures]
    ) -> Measurement:
        """The figures with their intervals, less any that these photos leave undefined."""
        figures: dict[str, dict[str, float]] = {row: {} for row in rows}
        intervals: dict[str, dict[str, tuple[float, float]]] = {row: {} for row in rows}
        for row, named in rows.items():
            for name, figure in named.items():
                value, low, high = figure if isinstance(figure, Estimate) else Estimate(figure)
                if not isnan(value):
                    figures[row][name] = rounded(value)
                if rounded(low) < rounded(high):
                    intervals[row][name] = rounded(low), rounded(high)
        count, groups = len(self.groups), len(np.unique(self.groups))
        if groups < count:
            protocol += f" The intervals allow for the photos coming in {groups:,} groups."
        return Measurement(title, photos, count, protocol, figures, intervals, groups)

    def _mean(
        self, values: ArrayLike, lowest: float, highest: float, weights: Floats | None = None
    ) -> Estimate:
        runs = np.atleast_2d(np.asarray(values, float))
        weights = np.ones(len(self.groups)) if weights is None else weights
        by_run, by_photo = np.average(runs, axis=1, weights=weights), runs.mean(axis=0)
        mean = float(by_run.mean())
        variance = np.square(self._totals(weights * (by_photo - mean)) / weights.sum()).sum()
        luck = 0.0  # That of training.
        if len(runs) > 1:
            luck = stdtrit(len(runs) - 1, 0.975) * by_run.std(ddof=1) / sqrt(len(runs))
        below, above = (
            hypot(score_limit(mean, variance, self._trials(weights), bound) - mean, luck)
            for bound in (lowest, highest)
        )
        return Estimate(mean, max(lowest, mean - below), min(highest, mean + above))

    def _totals(self, values: Floats) -> Floats:
        """For each group."""
        return np.asarray(np.bincount(np.unique_inverse(self.groups).inverse_indices, values))

    def _trials(self, weights: Floats) -> float:
        """How many equal and independent ones the groups are worth (Kish 1965)."""
        return float(weights.sum() ** 2 / np.square(self._totals(weights)).sum())


def over_seeds(count: int) -> str:
    """For the caption of a table of several runs."""
    if count == 1:
        return "One seed, so the intervals do not allow for the luck of training."
    return f"Means of {count} seeds; the intervals allow for both photos and seeds."
