"""The paper's Tables 1 to 3 from a few seeds' experiments, with its own figures beside ours."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from fvlc_core.arrays import Floats
from fvlc_core.evaluation.experiment import CLEAN, NEW_SEED, Experiment, Losses
from fvlc_core.evaluation.presets import PUBLISHED_CONDITIONS, Pairs
from fvlc_core.models.card import Measurement
from fvlc_core.stability.intervals import Estimate, Estimator, over_seeds
from fvlc_core.stability.metrics import top_k_overlap
from fvlc_core.stability.perturbations import CONDITIONS
from fvlc_core.stability.protocol import Outcome

METHODS: dict[str, Losses] = {"Base": (), "FVLC": (1, 2, 3, 4)}
L1_ALONE: Losses = (1,)
ABLATIONS = [(1, *others) for count in range(4) for others in combinations((2, 3, 4), count)]
ABLATED_UNDER = "WP1 10%"

Figures = dict[str, Estimate | float]
Protocol = Callable[[Experiment, Losses, str], Outcome]


@dataclass(frozen=True, eq=False)
class PaperTables:
    experiments: Sequence[Experiment]

    def accuracy(self) -> Measurement:
        published = self.experiments[0].preset.published
        ours: Figures = {
            "Standard (a linear probe)": self._estimator.share(
                [
                    e.probe()(e.splits.test.features).argmax(axis=1) == self._labels
                    for e in self.experiments
                ]
            ),
            "Label-free CBM": self._accuracy(METHODS["Base"], CLEAN),
            "FVLC": self._accuracy(METHODS["FVLC"], CLEAN),
        }
        theirs: Figures = {
            "Standard (a linear probe)": published.standard / 100,
            "Label-free CBM": published.label_free / 100,
        }
        for place, (method, losses) in enumerate(METHODS.items()):
            ours |= {f"{c}, {method}": self._accuracy(losses, c) for c in CONDITIONS}
            listed = _by_condition(published.accuracy, place)
            theirs |= {f"{c}, {method}": value / 100 for c, value in listed.items()}
        heads = [experiment.model((), CLEAN).head for experiment in self.experiments]
        protocol = (
            "Each model is trained and tested under the perturbation. The filters kept "
            f"{np.mean([head.weights.shape[1] for head in heads]):.0f} concepts, and a class uses "
            f"{np.mean([head.concepts_per_class for head in heads]):.0f}."
        )
        return self._table("Table 1: accuracy", protocol, {"Measured": ours, "Published": theirs})

    def stability(self, metric: str) -> Measurement:
        rows: dict[str, Figures] = {}
        for method, losses in METHODS.items():
            rows[f"{method}, same model"] = {
                c: self._metric(metric, Experiment.same_model, losses, c) for c in CONDITIONS
            }
        for method, losses in {**METHODS, "L1 alone": L1_ALONE}.items():
            rows[f"{method}, retrained"] = {
                c: self._metric(metric, Experiment.retrained, losses, c)
                for c in (*CONDITIONS, NEW_SEED)
            }
        published = getattr(self.experiments[0].preset.published, metric)
        for place, method in enumerate(METHODS):
            rows[f"{method}, published"] = dict(_by_condition(published, place))
        protocol = (
            "Same model: one trained model meets the perturbation. Retrained: it is compared with "
            "itself trained again, with a new seed, under the perturbation. The controls are a new "
            "seed with no perturbation, and FVLC with L1 alone."
        )
        if self.experiments[0].projected:
            protocol += (
                " A fitted projection never reads the words, so same-model WP is 0 by construction."
            )
        return self._table(f"Table 2: {metric.upper()}", protocol, rows)

    def ablation(self) -> Measurement:
        rows: dict[str, Figures] = {
            " + ".join(f"L{number}" for number in losses): {
                "Accuracy": self._accuracy(losses, CLEAN),
                "Top-10 overlap with base": self._overlap_with_base(losses),
                **{
                    f"{metric.upper()}, {name}": self._metric(metric, protocol, losses, condition)
                    for name, protocol, condition in (
                        (f"retrained, {ABLATED_UNDER}", Experiment.retrained, ABLATED_UNDER),
                        ("same model, IP", Experiment.same_model, "IP"),
                    )
                    for metric in ("tcpc", "topc")
                },
            }
            for losses in ABLATIONS
        }
        protocol = "FVLC with L2, L3 and L4 switched on and off. The paper finds all three best."
        return self._table("Table 3: the losses", protocol, rows)

    @property
    def _labels(self) -> Floats:
        return np.asarray(self.experiments[0].splits.test.labels)

    @cached_property
    def _estimator(self) -> Estimator:
        return Estimator(self.experiments[0].splits.test.groups)

    def _accuracy(self, losses: Losses, condition: str) -> Estimate:
        outcomes = (experiment.retrained(losses, condition) for experiment in self.experiments)
        return self._estimator.share([o.logits[1].argmax(axis=1) == self._labels for o in outcomes])

    def _overlap_with_base(self, losses: Losses) -> Estimate:
        sides = (
            [e.retrained(used, CLEAN).before for used in ((), losses)] for e in self.experiments
        )
        return self._estimator.share([top_k_overlap(base, other) for base, other in sides])

    def _metric(self, metric: str, protocol: Protocol, losses: Losses, condition: str) -> Estimate:
        by_seed = [getattr(protocol(e, losses, condition), metric) for e in self.experiments]
        return self._estimator.tcpc(by_seed) if metric == "tcpc" else self._estimator.topc(by_seed)

    def _table(self, title: str, protocol: str, rows: Mapping[str, Figures]) -> Measurement:
        protocol = f"{protocol} {over_seeds(len(self.experiments))}"
        return self._estimator.measurement(title, "Test photos", protocol, rows)


def _by_condition(pairs: Pairs, place: int) -> dict[str, float]:
    return {name: pair[place] for name, pair in zip(PUBLISHED_CONDITIONS, pairs, strict=True)}
