"""Percentile bootstrap over photos. All figures share the resamples, so ratios are paired."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fvlc_core.arrays import Floats
from fvlc_core.models.card import Measurement

RESAMPLES = 1000

# By row and name: a figure on the photos as they are and then on each resample, or a constant.
Draws: TypeAlias = Mapping[str, Mapping[str, Floats | float]]


class Bootstrap:
    def __init__(self, count: int) -> None:
        self.count = count
        times = np.random.default_rng(count).multinomial(
            count, np.full(count, 1 / count), RESAMPLES
        )
        self._times = np.vstack([np.ones(count), times], dtype=np.float32)

    def mean(self, values: NDArray[Any]) -> Floats:
        """The mean over the first axis, for the photos as they are and then for each resample."""
        return np.asarray(self._times @ values.astype(np.float32) / self.count)

    def mean_over_runs(self, runs: Sequence[NDArray[Any]]) -> Floats:
        """`mean` for several runs on the same photos, with the runs resampled as well."""
        means = self.mean(np.column_stack(runs))
        return np.asarray((means * Bootstrap(len(runs))._times).mean(axis=1))

    def measurement(self, title: str, photos: str, protocol: str, draws: Draws) -> Measurement:
        """The figures with their 95% intervals, less any that these photos leave undefined."""
        draws = {
            row: {name: d for name, d in named.items() if not np.isnan(np.ravel(d)[0])}
            for row, named in draws.items()
        }
        figures = {
            row: {name: _rounded(np.ravel(drawn)[0]) for name, drawn in named.items()}
            for row, named in draws.items()
        }
        intervals = {
            row: {name: _interval(d) for name, d in named.items() if isinstance(d, np.ndarray)}
            for row, named in draws.items()
        }
        return Measurement(title, photos, self.count, protocol, figures, intervals)


def _interval(drawn: Floats) -> tuple[float, float]:
    low, high = np.nanpercentile(drawn[1:], [2.5, 97.5])
    # Resampling biases some figures, such as the calibration error, clear of their own value.
    return _rounded(min(low, drawn[0])), _rounded(max(high, drawn[0]))


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
