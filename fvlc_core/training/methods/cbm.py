"""A CBM whose concepts and head are learned together, both from nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fvlc_core.concepts.cav import minimise
from fvlc_core.config import Options
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.models.checkpoint import Checkpoint
from fvlc_core.models.layers import Head, Logistic
from fvlc_core.progress import track
from fvlc_core.training.calibration import Parts, package
from fvlc_core.training.methods import Method
from fvlc_core.training.splits import ConceptTargets, Splits, array_of

RIDGES, HEAD_RIDGE = np.geomspace(1, 1e-3, 7), 1e-3

STEPS = 300


@dataclass(frozen=True, eq=False)
class Linear:
    weights: Tensor
    bias: Tensor

    @classmethod
    def between(cls, inputs: Tensor, outputs: Tensor) -> "Linear":
        size = outputs.shape[1]
        return cls(inputs.new_zeros(size, inputs.shape[1]), inputs.new_zeros(size))

    def __call__(self, inputs: Tensor) -> Tensor:
        return torch.addmm(self.bias, inputs, self.weights.T)

    def penalty(self, ridge: float) -> Tensor:
        return ridge / 2 * self.weights.square().sum()


# From the photos, a predictor of their concepts and its ridge, to the final predictor and the head.
Regime: TypeAlias = Callable[[ConceptTargets, Linear, float, Options], tuple[Linear, Linear]]


def train_cbm(
    regime: Regime, splits: Splits, labels: ConceptLabels, options: Options
) -> Checkpoint:
    features = splits.train.features
    mean, std = features.mean(axis=0), features.std(axis=0).clip(min=1e-6)
    train, validation = (
        ConceptTargets.of(samples, (samples.features - mean) / std, labels, splits)
        for samples in (splits.train, splits.validation)
    )
    predictor, head = regime(train, *fit_predictor(train, validation), options)
    parts = Parts(
        labels.concepts,
        "labels",
        (array_of(predictor.weights) / std).astype(np.float32),
        Logistic(array_of(predictor.bias)),
        Head(array_of(head.weights), array_of(head.bias)),
        gives_probabilities=True,
    )
    return package(parts, splits, options)


def fit_predictor(train: ConceptTargets, validation: ConceptTargets) -> tuple[Linear, float]:
    """With the ridge that predicts the validation photos' labels best."""
    predictor, fits = Linear.between(train.inputs, train.concepts), []

    def loss(ridge: float) -> Tensor:
        return train.loss(predictor(train.inputs)) + predictor.penalty(ridge)

    ridges = RIDGES[3:4] if validation.concepts.isnan().all() else RIDGES
    for ridge in track(list(ridges), "Fitting the concepts", "fit"):
        minimise(partial(loss, ridge), [predictor.weights, predictor.bias])
        fits.append((Linear(predictor.weights.clone(), predictor.bias.clone()), float(ridge)))
    return min(fits, key=lambda fit: float(validation.loss(fit[0](validation.inputs))))


def fit_classes(concepts: Tensor, targets: Tensor) -> Linear:
    head = Linear.between(concepts, targets)
    minimise(
        lambda: cross_entropy(head(concepts), targets) + head.penalty(HEAD_RIDGE),
        [head.weights, head.bias],
    )
    return head


def fit(
    train: ConceptTargets, predictor: Linear, ridge: float, options: Options
) -> tuple[Linear, Linear]:
    true = torch.where(train.concepts.isnan(), predictor(train.inputs).sigmoid(), train.concepts)
    return predictor, fit_classes(true, train.targets)


METHOD = Method(
    "Independent CBM",
    "The classes are learned from the true concepts, so corrections work best.",
    partial(train_cbm, fit),
    learns_from=("labels",),
)


def fit(
    train: ConceptTargets, predictor: Linear, ridge: float, options: Options
) -> tuple[Linear, Linear]:
    return predictor, fit_classes(predictor(train.inputs).sigmoid(), train.targets)


METHOD = Method(
    "Sequential CBM",
    "The classes are learned from the predicted concepts.",
    partial(train_cbm, fit),
    learns_from=("labels",),
)


def fit(train: ConceptTargets, _: Linear, ridge: float, options: Options) -> tuple[Linear, Linear]:
    """The task loss + lambda x the mean concept loss. At 0, the concepts mean nothing."""
    predictor, weight = Linear.between(train.inputs, train.concepts), options.joint_lambda
    head, count = Linear.between(train.concepts, train.targets), train.concepts.shape[1]
    # From all zeros, the task loss alone would have no slope.
    start = torch.randn(head.weights.shape, generator=torch.Generator().manual_seed(options.seed))
    head.weights.copy_(0.1 * start)

    def loss() -> Tensor:
        logits = predictor(train.inputs)
        task = cross_entropy(head(logits.sigmoid()), train.targets) + head.penalty(HEAD_RIDGE)
        concepts = weight * train.loss(logits)
        return task + (concepts + (1 + weight) * predictor.penalty(ridge)) / count

    minimise(loss, [predictor.weights, predictor.bias, head.weights, head.bias], STEPS)
    return predictor, head


METHOD = Method(
    "Joint CBM",
    "Concepts and classes are learned together. Lambda trades one's accuracy for the other's.",
    partial(train_cbm, fit),
    learns_from=("labels",),
    groups=("Joint CBM",),
)
