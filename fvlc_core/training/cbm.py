"""What the three CBMs with labelled concepts (Koh et al., ICML 2020) share, on frozen features.

In each, the head reads probabilities, so a correction sets a concept to 0 or 1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fvlc_core.concepts.logistic import minimise
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.models.bottleneck import Head
from fvlc_core.models.checkpoint import Checkpoint
from fvlc_core.models.families import Logistic
from fvlc_core.options import Options
from fvlc_core.progress import track
from fvlc_core.training.packaging import Parts, package
from fvlc_core.training.splits import Splits
from fvlc_core.training.supervision import Supervision, array_of

RIDGES, HEAD_RIDGE = np.geomspace(1, 1e-3, 7), 1e-3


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
Regime: TypeAlias = Callable[[Supervision, Linear, float, Options], tuple[Linear, Linear]]


def train_cbm(
    regime: Regime, splits: Splits, labels: ConceptLabels, options: Options
) -> Checkpoint:
    features = splits.train.features
    mean, std = features.mean(axis=0), features.std(axis=0).clip(min=1e-6)
    train, validation = (
        Supervision.of(samples, (samples.features - mean) / std, labels, splits)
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


def fit_predictor(train: Supervision, validation: Supervision) -> tuple[Linear, float]:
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
