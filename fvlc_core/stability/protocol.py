"""The same-model protocol: one trained model sees each labelled photo clean, then perturbed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.special import softmax

from fvlc_core.arrays import Floats, Mask
from fvlc_core.encoders.samples import Samples
from fvlc_core.models.card import Measurement
from fvlc_core.models.layers import Head, WienerProjection, as_array, infer
from fvlc_core.models.model import Model, Reading
from fvlc_core.stability import metrics
from fvlc_core.stability.comparison import usual_concepts
from fvlc_core.stability.metrics import Estimate, Estimator, Figures, Scorer
from fvlc_core.stability.perturbations import (
    KINDS,
    SEEN,
    UNSEEN,
    Perturbation,
    draw_for,
    registered_kinds,
)

STABILITY_PHOTOS = 1000
MIN_OF_A_KIND = 10  # Fewer photos say too little.
CHEAT = "Class means (a cheat)"
BASELINE_KEYS = {"linear probe": "probe", "random concepts": "random-concepts"}
TRADE_OFF_SHRINKAGES = (0, 1, 4, 16, 64)


def groups() -> dict[str, tuple[tuple[str, ...], str]]:
    """By name, the kinds that are measured together, and words for them."""
    found = {
        "seen": (tuple(SEEN), f"the {len(SEEN)} kinds that FVLC+ is fitted on"),
        "unseen": (tuple(UNSEEN), f"{len(UNSEEN)} kinds that nothing is fitted or tuned on"),
    }
    if registered := registered_kinds():
        titles = ", ".join(KINDS[name].title for name in registered)
        found["registered"] = tuple(registered), f"the registered kinds ({titles})"
    return found


@dataclass(frozen=True, eq=False)
class Outcome:
    """One variant's activations on some photos, before and after a perturbation, and its logits."""

    before: Floats
    after: Floats
    logits: tuple[Floats, Floats]

    @classmethod
    def under(cls, head: Head, before: Floats, after: Floats) -> Outcome:
        return cls(before, after, (infer(head, before), infer(head, after)))

    @property
    def tcpc(self) -> Floats:
        # Centred on these photos, so that an offset common to all cannot flatter it.
        centre = self.before.mean(axis=0)
        return metrics.relative_change(self.before - centre, self.after - centre)

    @property
    def topc(self) -> Floats:
        return metrics.relative_change(*(softmax(side, axis=1) for side in self.logits))


@dataclass(frozen=True, eq=False)
class Trial:
    """A model's variants, and photos to measure them on."""

    variants: Mapping[str, Model]
    samples: Samples
    photos: str  # Says which they are.
    seed: int = 0

    @cached_property
    def estimator(self) -> Estimator:
        return Estimator(self.samples.groups)

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.samples.labels, self.variants["base"].classes, self.estimator)

    @cached_property
    def clean(self) -> dict[str, Floats]:
        return {name: reading.activations for name, reading in self.read(self.samples).items()}

    @cached_property
    def logits(self) -> dict[str, Floats]:
        return {
            name: model.bottleneck.logits(self.samples.features_for(model), self.clean[name])
            for name, model in self.variants.items()
        }

    def on_at_most(self, count: int) -> Trial:
        # A seed of its own, or this draw would follow any earlier one that chose the photos.
        return replace(self, samples=self.samples.drawn(count, f"trial {self.seed}"))

    def read(self, samples: Samples) -> dict[str, Reading]:
        return {
            name: model.bottleneck.read(samples.features_for(model))
            for name, model in self.variants.items()
        }

    def rejected(self, name: str) -> Mask:
        """The photos that a variant says fit no class."""
        model = self.variants[name]
        return ~model.bottleneck.fits(Reading(self.samples.features_for(model), self.clean[name]))

    def outcomes(self, after: Mapping[str, Reading]) -> dict[str, Outcome]:
        return {
            name: Outcome(
                self.clean[name],
                after[name].activations,
                (self.logits[name], model.bottleneck.logits(*after[name])),
            )
            for name, model in self.variants.items()
        }

    def draw(self, group: str) -> Callable[[str], Perturbation]:
        return partial(draw_for, seed=self.seed, among=groups()[group][0])

    def perturbed(self, group: str) -> Samples:
        return self.samples.perturbed(self.draw(group))


def measure_accuracy(
    trial: Trial, baselines: Mapping[str, Figures] | None = None, note: str = ""
) -> Measurement:
    rows = {}
    for name, model in trial.variants.items():
        probabilities = softmax(trial.logits[name], axis=1)
        rows[name] = {
            **trial.scorer.accuracies(probabilities.argmax(axis=1)),
            "concepts_per_class": model.head.concepts_per_class,
            # No interval: on few photos it is biased upward by more than it varies.
            "calibration_error": metrics.calibration_error(probabilities, trial.samples.labels),
            "no_class_fits": trial.estimator.share(trial.rejected(name)),
        }
    *_, default = trial.logits.values()
    return trial.scorer.measurement(
        trial.photos, note, {**rows, **(baselines or {})}, default.argmax(axis=1), BASELINE_KEYS
    )


def measure_stability(trial: Trial, group: str) -> Measurement:
    outcomes = trial.outcomes(trial.read(trial.perturbed(group)))
    return summarise(
        trial, f"stability.{group}", f"Stability: {group} kinds", protocol_of(group), outcomes
    )


def summarise(
    trial: Trial,
    key: str,
    title: str,
    protocol: str,
    outcomes: Mapping[str, Outcome],
    row_keys: Mapping[str, str] | None = None,
) -> Measurement:
    """Stability, always beside the guards that keep it honest."""
    labels, estimator, base = trial.samples.labels, trial.estimator, trial.clean["base"]
    tcpc = {name: outcome.tcpc for name, outcome in outcomes.items()}
    rows: dict[str, dict[str, Estimate | float]] = {
        name: {
            "tcpc": estimator.tcpc(tcpc[name]),
            **{
                f"times_steadier_than_{rival}": estimator.ratio(tcpc[rival], tcpc[name])
                for rival in ("base", "fvlc")
                if rival in tcpc
            },
            "topc": estimator.topc(outcome.topc),
            "top10_overlap": estimator.share(metrics.top_k_overlap(outcome.before, outcome.after)),
            "perturbed_accuracy": estimator.share(outcome.logits[1].argmax(axis=1) == labels),
            "accuracy": estimator.share(outcome.logits[0].argmax(axis=1) == labels),
            "top10_overlap_with_base": estimator.share(metrics.top_k_overlap(base, outcome.before)),
            "detail": metrics.detail(base, outcome.before, labels),  # Biased, so no interval.
        }
        for name, outcome in outcomes.items()
    }
    rows["base"]["top10_overlap_with_base"] = 1  # On any photos.
    if len(rows) == 1:  # Base alone has nothing to be held against.
        for figure in ("times_steadier_than_base", "top10_overlap_with_base", "detail"):
            del rows["base"][figure]
    return estimator.measurement(key, title, trial.photos, protocol, rows, row_keys)


def measure_kinds(trial: Trial) -> Measurement:
    rows: dict[str, dict[str, Estimate]] = {name: {} for name in trial.variants}
    for group, (kinds, _) in groups().items():
        perturbed = trial.perturbed(group)
        met = np.array([trial.draw(group)(photo.digest).kind for photo in perturbed.photos])
        for name, outcome in trial.outcomes(trial.read(perturbed)).items():
            tcpc = outcome.tcpc
            for kind in [kind for kind in kinds if (met == kind).sum() >= MIN_OF_A_KIND]:
                estimate = trial.estimator.where(met == kind).tcpc(tcpc[met == kind])
                rows[name][f"{KINDS[kind].title} ({group})"] = estimate
    protocol = (
        "Same model. The photos are shared out among the kinds, at strengths of 0.1 to 0.9. A kind "
        f"that fewer than {MIN_OF_A_KIND} met is left out."
    )
    return trial.estimator.measurement(
        "stability.kinds", "TCPC by kind", trial.photos, protocol, rows
    )


def measure_trade_off(trial: Trial) -> Measurement:
    """The variants, FVLC+'s filter at one strength for all concepts, and a way to cheat."""
    perturbed = trial.perturbed("seen")
    outcomes = trial.outcomes(trial.read(perturbed))
    base, (*_, last) = trial.variants["base"], trial.variants.values()
    row_keys = {CHEAT: "cheat"}
    if isinstance(plus := last.concept_layer, WienerProjection):
        sides = [s.features_for(last) @ as_array(plus.basis).T for s in (trial.samples, perturbed)]
        for shrinkage in TRADE_OFF_SHRINKAGES:
            layer = plus.single(shrinkage)
            before, after = (infer(layer, components) for components in sides)
            row = f"One filter, m = {shrinkage}"
            outcomes[row] = Outcome.under(base.head, before, after)
            row_keys[row] = "filter"
    outcomes[CHEAT] = class_means(outcomes["base"], base.head)
    title = "Stability against similarity"
    return summarise(trial, "trade-off", title, protocol_of("seen"), outcomes, row_keys)


def class_means(outcome: Outcome, head: Head) -> Outcome:
    """Gives each photo the mean concepts of its predicted class: steady, and says nothing."""
    before, after = (logits.argmax(axis=1) for logits in outcome.logits)
    means = usual_concepts(outcome.before, outcome.logits[0])
    return Outcome.under(head, means[before], means[after])


def protocol_of(group: str) -> str:
    return (
        f"Same model. Each photo meets one seeded perturbation, of one of {groups()[group][1]}, "
        "at a strength from 0.1 to 0.9."
    )
