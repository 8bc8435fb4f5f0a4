"""Measure how often the intervals hold the truth: `python -m recipes.intervals`.

Each draws a few photos from a population whose true figure is known. Those of stability are the
300 demonstration photos that ship as features, as `cifar10` reads them.
"""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from fvlc_core.arrays import Floats, Indices
from fvlc_core.cli.output import print_table
from fvlc_core.encoders.samples import shipped_samples
from fvlc_core.models.model import load_variants
from fvlc_core.stability.metrics import Estimate, Estimator, top_k_overlap
from fvlc_core.stability.protocol import Outcome, Trial

COUNTS, DRAWS = (6, 12, 25, 50), 2000

# From a number of photos, to an estimate on that many and the truth.
type Simulation = Callable[[np.random.Generator, int], tuple[Estimate, float]]


def accuracy(rng: np.random.Generator, count: int, copies: int = 1) -> tuple[Estimate, float]:
    groups, truth = np.arange(count) // copies, rng.uniform(0.5, 0.99)
    return Estimator(groups).share((rng.random(count) < truth)[groups]), truth


def balanced(rng: np.random.Generator, count: int, shares: Floats) -> tuple[Estimate, float]:
    classes = np.arange(min(count, len(shares)))
    odds = shares[classes] / shares[classes].sum()
    labels = np.concatenate([classes, rng.choice(classes, count - len(classes), p=odds)])
    recalls = np.sort(rng.uniform(0.4, 1, len(classes)))[::-1]  # The rarer, the worse.
    right = rng.random(count) < recalls[labels]
    return Estimator(np.arange(count)).mean_recall(right, labels), recalls.mean()


def difference(rng: np.random.Generator, count: int) -> tuple[Estimate, float]:
    lost, gained = rng.uniform(0, 0.2, 2)
    changes = rng.choice([-1, 0, 1], count, p=[lost, 1 - lost - gained, gained])
    return Estimator(np.arange(count)).difference(changes), gained - lost


def stability() -> dict[str, Simulation]:
    variants = load_variants("cifar10")
    trial = Trial(variants, shipped_samples(variants["base"].encoder, "demo")[0], "")
    whole, size = trial.outcomes(trial.read(trial.perturbed("seen"))), len(trial.samples)

    def measured(figure: str, photos: Indices) -> Estimate:
        estimator = Estimator(np.arange(len(photos)))
        base, plus = (
            Outcome.under(
                variants[name].head, whole[name].before[photos], whole[name].after[photos]
            )
            for name in ("base", "fvlc-plus")
        )
        return figures[figure](estimator, base, plus)

    figures: dict[str, Callable[[Estimator, Outcome, Outcome], Estimate]] = {
        "TCPC": lambda e, _, plus: e.tcpc(plus.tcpc),
        "TOPC": lambda e, _, plus: e.topc(plus.topc),
        "Top-10 overlap": lambda e, _, plus: e.share(top_k_overlap(plus.before, plus.after)),
        "Times lower than base": lambda e, base, plus: e.ratio(base.tcpc, plus.tcpc),
    }
    truths = {figure: measured(figure, np.arange(size)).value for figure in figures}

    def simulate(rng: np.random.Generator, count: int, figure: str) -> tuple[Estimate, float]:
        return measured(figure, rng.integers(size, size=count)), truths[figure]

    return {figure: partial(simulate, figure=figure) for figure in figures}


COUNTED: Mapping[str, Simulation] = {
    "Accuracy": accuracy,
    "Accuracy, each photo three times": partial(accuracy, copies=3),
    "Balanced accuracy, one rare class": partial(balanced, shares=np.array([10.0, 10, 1])),
    "Balanced accuracy, 20 classes": partial(balanced, shares=np.ones(20)),
    "A difference in accuracy": difference,
}


def coverage(simulate: Simulation, count: int, draws: int) -> float:
    rng = np.random.default_rng(count)
    results = (simulate(rng, count) for _ in range(draws))
    return float(np.mean([found.low <= truth <= found.high for found, truth in results]))


def main() -> None:
    rows = (
        [name, *(f"{coverage(simulate, count, DRAWS):.0%}" for count in COUNTS)]
        for name, simulate in {**COUNTED, **stability()}.items()
    )
    print_table(["Figure", *(f"{count} photos" for count in COUNTS)], rows)


if __name__ == "__main__":
    main()
