"""How far explanations differ and how often answers are right, with 95% intervals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import hypot, isnan, nan, sqrt
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from fvlc_core.arrays import Floats, Indices, Mask
from fvlc_core.errors import some
from fvlc_core.models.card import Measurement, rounded, score_limit

TOP_K = 10

# TOPC when one sure answer turns into another. Few photos flip, so a small set may show none.
FLIP = sqrt(2)
# TCPC has no upper bound. A new photo may move this many times as far as any that was measured.
HEADROOM = 1.5
# Ratios of TCPCs are so skewed that Student's usual 0.975 holds the truth only nine times in ten.
RATIO_QUANTILE = 0.99

SHUFFLES, SIGNIFICANCE = 999, 0.025
# While the photos leave room for this balanced accuracy, they are too few to condemn a model.
GOOD = 0.8
VERDICTS = {
    True: "",
    False: "The model does no better than chance on these photos.",
    None: "These photos cannot tell the model from a guess.",
}


def relative_change(before: Floats, after: Floats) -> Floats:
    """|before - after| / |before|: TCPC on activations, TOPC on probabilities (Lai et al.)."""
    length = np.linalg.norm(before, axis=-1).clip(min=1e-12)
    return np.asarray(np.linalg.norm(before - after, axis=-1) / length)


def top_k_overlap(first: Floats, second: Floats, k: int = TOP_K) -> Floats:
    """V_k: the share of indices that the top k of both have in common.

    A concept that is not visible, at exactly 0, is in neither. The share is then of the longer.
    """
    k = min(k, first.shape[-1])
    tops = [np.argpartition(-values, k - 1, axis=-1)[..., :k] for values in (first, second)]
    shown = [np.take_along_axis(v, t, -1) != 0 for v, t in zip((first, second), tops, strict=True)]
    same = (tops[0][..., :, None] == tops[1][..., None, :]) & shown[1][..., None, :]
    longer = np.maximum(shown[0].sum(axis=-1), shown[1].sum(axis=-1))
    shared = (same.any(axis=-1) & shown[0]).sum(axis=-1)
    return np.asarray(np.where(longer, shared / longer.clip(min=1), 1.0))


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


class Estimate(NamedTuple):
    value: float
    low: float = nan
    high: float = nan


# By name. A plain number is a constant, or a figure for which no interval is known to hold.
type Figures = Mapping[str, Estimate | float]


@dataclass(frozen=True, eq=False)
class Estimator:
    """For one set of photos. Those of one group, such as near copies, are one trial together.

    Its methods take a value for each photo, or a row of them for each of several training runs.
    """

    groups: Indices

    def where(self, chosen: Mask) -> Estimator:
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
        self,
        key: str,
        title: str,
        photos: str,
        protocol: str,
        rows: Mapping[str, Figures],
        row_keys: Mapping[str, str] | None = None,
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
        keys = {row: key for row, key in (row_keys or {}).items() if row in rows}
        return Measurement(
            title, photos, count, protocol, figures, intervals, groups, key=key, row_keys=keys
        )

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
            hypot(score_limit(mean, float(variance), self._trials(weights), bound) - mean, luck)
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


@dataclass(frozen=True, eq=False)
class Scorer:
    """Labelled photos, against which answers are held."""

    labels: Indices
    classes: Sequence[str]
    estimator: Estimator

    @property
    def unmeasured(self) -> list[str]:
        counts = np.bincount(self.labels, minlength=len(self.classes))
        return [name for name, count in zip(self.classes, counts, strict=True) if not count]

    def accuracies(self, answers: Indices) -> Figures:
        """Balanced accuracy speaks of every class, so it takes a photo of each."""
        right = answers == self.labels
        figures = {"accuracy": self.estimator.share(right)}
        if len(np.unique(self.labels)) > 1:
            name = "mean_recall" if self.unmeasured else "balanced_accuracy"
            figures[name] = self.estimator.mean_recall(right, self.labels)
        return figures

    def measurement(
        self,
        photos: str,
        note: str,
        rows: Mapping[str, Figures],
        answers: Indices,
        row_keys: Mapping[str, str] | None = None,
    ) -> Measurement:
        """The table of accuracy. `answers` are those of the model that it gives a verdict on."""
        verdict = beats_chance(answers, self.labels, self.estimator.groups)
        sentences = ["Clean photos.", note, VERDICTS[verdict]]
        if unmeasured := self.unmeasured:
            sentences.append(
                f"No photo shows {len(unmeasured):,} of the {len(self.classes):,} classes "
                f"({some(unmeasured)}), so there is no balanced accuracy."
            )
        protocol = " ".join(filter(None, sentences))
        table = self.estimator.measurement("accuracy", "Accuracy", photos, protocol, rows, row_keys)
        return replace(table, beats_chance=verdict)


def beats_chance(answers: Indices, labels: Indices, groups: Indices) -> bool | None:
    """By a permutation test on balanced accuracy. None if the photos cannot tell."""
    if (shown := len(np.unique(labels))) < 2:
        return None
    # One photo for each class in a group, since only independent ones may be shuffled.
    _, kept = np.unique(np.column_stack([groups, labels]), axis=0, return_index=True)
    if _p_value(answers[kept], labels[kept]) <= SIGNIFICANCE:
        return True
    recall = Estimator(groups).mean_recall(answers == labels, labels)
    return False if recall.value <= 1 / shown + 1e-9 or recall.high < GOOD else None


def _p_value(answers: Indices, labels: Indices) -> float:
    rng, measured = np.random.default_rng(0), balanced_accuracy(answers, labels)
    by_luck = [balanced_accuracy(rng.permutation(answers), labels) for _ in range(SHUFFLES)]
    return (1 + sum(score >= measured - 1e-9 for score in by_luck)) / (1 + SHUFFLES)
