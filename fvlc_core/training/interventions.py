"""How right a model's concepts are, and how its accuracy follows under interventions."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit

from fvlc_core.arrays import Floats, Indices, Mask, top_indices
from fvlc_core.concepts.cav import concept_loss, minimise
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.encoders.samples import Samples
from fvlc_core.models.card import Measurement
from fvlc_core.models.model import Bottleneck, Model, Reading
from fvlc_core.stability.protocol import Trial
from fvlc_core.training.calibration import REFERENCE_PHOTOS
from fvlc_core.training.splits import Splits
from fvlc_core.training.supervision import truth

SHARES = (0, 0.025, 0.05, 0.1, 0.15, 0.25, 0.375, 0.5, 0.75, 1)
HOW = (
    "Accuracy by the number of concepts corrected. Each is set to its label: 0 or 1 where "
    "those are its ends, or else its 5th or 95th percentile in training."
)


@dataclass(frozen=True, eq=False)
class Oracle:
    """An expert who knows the labels of these photos. The orders never look at the labels."""

    model: Model
    samples: Samples
    labels: ConceptLabels
    splits: Splits

    @cached_property
    def truth(self) -> Floats:
        return truth(self.labels, self.samples, self.splits)

    @cached_property
    def features(self) -> Floats:
        return self.samples.features_for(self.model)

    @cached_property
    def activations(self) -> Floats:
        return self.model.bottleneck.activations(self.features)

    @cached_property
    def probabilities(self) -> Floats:
        """Where activations are no probabilities, a logistic curve a concept makes them so."""
        if self.model.bottleneck.gives_probabilities:
            return self.activations
        train = self.splits.train.drawn(REFERENCE_PHOTOS, "chances")
        seen = torch.tensor(self.model.bottleneck.activations(train.features_for(self.model)))
        wanted = torch.tensor(truth(self.labels, train, self.splits)).to(seen)
        slope, bias = seen.new_zeros(seen.shape[1]), seen.new_zeros(seen.shape[1])
        minimise(lambda: concept_loss(seen * slope + bias, wanted), [slope, bias])
        return np.asarray(expit(self.activations * slope.numpy() + bias.numpy()))

    def concepts_right(self, probabilities: Floats | None = None) -> Floats:
        """For each photo, its right concepts over the number that a photo usually has labelled."""
        known = ~np.isnan(self.truth)
        same = ((self.probabilities if probabilities is None else probabilities) >= 0.5) == (
            self.truth >= 0.5
        )
        return np.asarray((same & known).sum(axis=1) / known.sum(axis=1).mean())

    def commonest_right(self) -> Floats:
        """What always giving a concept's commonest training label would score."""
        taught = truth(self.labels, self.splits.train, self.splits)
        return self.concepts_right((taught >= 0.5).sum(axis=0) / (~np.isnan(taught)).sum(axis=0))

    def curve(self, order: str) -> dict[int, Mask]:
        """By the number of concepts corrected, the photos that are then answered rightly."""
        priority = ORDERS[order].priority(self)
        answers = corrected_answers(self.model.bottleneck, self.features, self.truth, priority)
        return {count: each == self.samples.labels for count, each in answers.items()}


def corrected_answers(
    bottleneck: Bottleneck, features: Floats, truth: Floats, priority: Floats
) -> dict[int, Indices]:
    """By the number of concepts that are set to their labels, each photo's answer."""
    activations, known = bottleneck.activations(features), ~np.isnan(truth)
    absent, present = bottleneck.calibration.absent, bottleneck.calibration.present
    corrected = np.where(known, absent + truth * (present - absent), activations)
    order = np.argsort(np.where(known, -priority, np.inf), axis=1, kind="stable")
    turns, labelled = np.argsort(order, axis=1), known.any(axis=0).sum()
    return {
        count: bottleneck.logits(features, np.where(turns < count, corrected, activations)).argmax(
            1
        )
        for count in sorted({round(share * labelled) for share in SHARES})
    }


def _at_random(oracle: Oracle) -> Floats:
    return np.random.default_rng(oracle.model.card.seed).random(oracle.activations.shape)


def _uncertainty(oracle: Oracle) -> Floats:
    return np.asarray(-np.abs(oracle.probabilities - 0.5))


def _influence(oracle: Oracle) -> Floats:
    """How far going from absent to present would move the answer's lead over the runner-up."""
    bottleneck, rows = oracle.model.bottleneck, []
    for features, activations in zip(oracle.features, oracle.activations, strict=True):
        [result] = bottleneck.explain(Reading(features[None], activations[None]))
        best, second = result.weights[top_indices(result.logits, 2)]
        rows.append(
            np.abs(best - second) * (bottleneck.calibration.present - bottleneck.calibration.absent)
        )
    return np.array(rows)


class Order(NamedTuple):
    title: str
    priority: Callable[[Oracle], Floats]  # Of each concept in each photo.


ORDERS = {
    "random": Order("Random", _at_random),
    "uncertain": Order("Most uncertain", _uncertainty),
    "influential": Order("Most influential", _influence),
}


def measure_concepts(trial: Trial, labels: ConceptLabels, splits: Splits) -> list[Measurement]:
    oracle = Oracle(trial.variants["base"], trial.samples, labels, splits)
    if np.isnan(oracle.truth).all():
        return []
    estimator, share = trial.estimator, trial.estimator.share
    right = {
        "base": {"concept_accuracy": share(oracle.concepts_right())},
        "commonest label": {"concept_accuracy": share(oracle.commonest_right())},
    }
    curves = {
        order.title: {str(count): share(answers) for count, answers in oracle.curve(key).items()}
        for key, order in ORDERS.items()
    }
    about = "Over the known labels. A grade or a probability from 0.5 up counts as present."
    keys = {"commonest label": "commonest"} | {order.title: key for key, order in ORDERS.items()}
    return [
        estimator.measurement(
            "concept-accuracy", "Concept accuracy", trial.photos, about, right, keys
        ),
        estimator.measurement("interventions", "Corrections", trial.photos, HOW, curves, keys),
    ]
