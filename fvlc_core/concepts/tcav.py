"""TCAV (Kim et al., ICML 2018): the share of a class's photos whose logit rises along a CAV."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import scipy
import torch

from fvlc_core.arrays import Floats, Indices, unit_rows
from fvlc_core.concepts.cavs import fit_cavs
from fvlc_core.errors import FvlcError

RUNS, MOST_RUNS, SHUFFLES, ALPHA = 20, 500, 199, 0.05
LEAST_RANDOM = 10


@dataclass(frozen=True, eq=False)
class Scores:
    concept: Floats  # One for each draw of random photos that the examples were set against.
    random: Floats  # Likewise, with other random photos in place of the examples.
    p_value: float  # Of the permutation test.

    @property
    def significant(self) -> bool:
        return self.p_value <= ALPHA  # Never for NaN.

    @property
    def t_test(self) -> float:
        """The paper's p-value. All runs share their examples, so it is far too often small."""
        with warnings.catch_warnings(action="ignore"):  # It is NaN if all scores are alike.
            return float(scipy.stats.ttest_ind(self.concept, self.random, equal_var=False).pvalue)


def tcav_scores(gradients: Floats, cavs: Floats) -> Floats:
    """One for each CAV."""
    return np.asarray((gradients @ cavs.T > 0).mean(axis=0))


def score_concept(
    examples: Floats,
    random: Floats,
    gradients: Mapping[str, Floats],
    runs: int = RUNS,
    seed: int = 0,
) -> dict[str, Scores]:
    """From a layer's activations for two sets of photos, and its gradients for each class's.

    The permutation test sets the examples against all the random photos, and asks how often
    shuffling the two sets gives a CAV that the gradients follow, or oppose, as closely.
    """
    if len(random) < LEAST_RANDOM or not 2 <= runs <= MOST_RUNS or seed < 0:
        raise FvlcError(
            f"TCAV takes {LEAST_RANDOM} or more random photos, 2 to {MOST_RUNS} runs, and a seed "
            "of 0 or more."
        )
    rng, count, size = np.random.default_rng(seed), len(examples), len(examples) + len(random)
    drawn, own = min(count, len(random) // 2), np.arange(count)

    def sides(positive: Indices, negative: Indices) -> Floats:
        labels = np.full(size, np.nan)
        labels[positive], labels[negative] = 1, 0
        return labels

    orders = [count + rng.permutation(len(random)) for _ in range(runs)]
    whole = sides(own, np.arange(count, size))
    labels = [
        *(sides(own, order[:drawn]) for order in orders),
        *(sides(order[-drawn:], order[:drawn]) for order in orders),
        whole,
        *(rng.permutation(whole) for _ in range(SHUFFLES)),
    ]
    # A CAV lies among the photos that it is fitted on, which are far fewer than a layer's numbers.
    basis, coordinates = torch.linalg.qr(torch.tensor(np.concatenate([examples, random]).T))
    cavs = fit_cavs(coordinates.T.numpy(), np.column_stack(labels))
    real, baseline, shuffled = np.split(cavs, [runs, 2 * runs])

    def scored(rows: Floats) -> Scores:
        rows = unit_rows(rows) @ basis.numpy()
        closeness = np.abs(rows.mean(axis=0) @ shuffled.T)
        # With no gradient at all, as for a class that has no weights, there is nothing to test.
        p_value = (closeness >= closeness[0]).mean() if closeness.any() else np.nan
        return Scores(tcav_scores(rows, real), tcav_scores(rows, baseline), float(p_value))

    return {label: scored(rows) for label, rows in gradients.items()}
