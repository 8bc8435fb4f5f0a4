"""The three CBMs with labelled concepts (Koh et al., ICML 2020), on frozen features.

In each, activations = sigmoid(V f(x) + v) and logits = W activations + b. So an intervention sets a
concept to 0 or 1.
"""

from collections.abc import Callable
from copy import deepcopy
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fvlc_core.concepts.cav import minimise
from fvlc_core.config import Options
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.models.layers import Head, Logistic, as_array
from fvlc_core.progress import track
from fvlc_core.training.calibration import Fitted
from fvlc_core.training.methods import Method
from fvlc_core.training.splits import Splits
from fvlc_core.training.supervision import ConceptTargets

RIDGES, HEAD_RIDGE = np.geomspace(1, 1e-3, 7), 1e-3
JOINT_STEPS = 300

# From the photos, a predictor of their concepts and its ridge, to the final predictor and the head.
type Regime = Callable[[ConceptTargets, nn.Linear, float, Options], tuple[nn.Linear, nn.Linear]]


def independent(
    train: ConceptTargets, predictor: nn.Linear, ridge: float, options: Options
) -> tuple[nn.Linear, nn.Linear]:
    """The head learns from the labels, or from the prediction where one is unknown."""
    true = torch.where(train.concepts.isnan(), predictor(train.inputs).sigmoid(), train.concepts)
    return predictor, _fit_classes(true, train.targets)


def sequential(
    train: ConceptTargets, predictor: nn.Linear, ridge: float, options: Options
) -> tuple[nn.Linear, nn.Linear]:
    """The head learns from the predicted concepts."""
    return predictor, _fit_classes(predictor(train.inputs).sigmoid(), train.targets)


def joint(
    train: ConceptTargets, _: nn.Linear, ridge: float, options: Options
) -> tuple[nn.Linear, nn.Linear]:
    """Both minimise the task loss + lambda x the mean concept loss. At 0, concepts mean nothing."""
    predictor, head = _zeros(train.inputs, train.concepts), _zeros(train.concepts, train.targets)
    weight, count = options.joint_lambda, train.concepts.shape[1]
    # From all zeros, the task loss alone would have no slope.
    start = torch.randn(head.weight.shape, generator=torch.Generator().manual_seed(options.seed))
    head.weight.copy_(0.1 * start)

    def loss() -> Tensor:
        logits = predictor(train.inputs)
        task = cross_entropy(head(logits.sigmoid()), train.targets) + _penalty(head, HEAD_RIDGE)
        concepts = weight * train.loss(logits)
        return task + (concepts + (1 + weight) * _penalty(predictor, ridge)) / count

    minimise(loss, [*predictor.parameters(), *head.parameters()], JOINT_STEPS)
    return predictor, head


def fit_cbm(regime: Regime, splits: Splits, labels: ConceptLabels, options: Options) -> Fitted:
    features = splits.train.features
    mean, std = features.mean(axis=0), features.std(axis=0).clip(min=1e-6)
    train, validation = (
        ConceptTargets.of(samples, (samples.features - mean) / std, labels, splits)
        for samples in (splits.train, splits.validation)
    )
    predictor, head = regime(train, *_fit_predictor(train, validation), options)
    layer = Logistic(as_array(predictor.weight) / std, as_array(predictor.bias), mean)
    return Fitted(labels.concepts, layer, Head(as_array(head.weight), as_array(head.bias)))


def _fit_predictor(train: ConceptTargets, validation: ConceptTargets) -> tuple[nn.Linear, float]:
    """With the ridge that predicts the validation photos' labels best."""
    predictor, fits = _zeros(train.inputs, train.concepts), []

    def loss(ridge: float) -> Tensor:
        return train.loss(predictor(train.inputs)) + _penalty(predictor, ridge)

    ridges = RIDGES[3:4] if validation.concepts.isnan().all() else RIDGES
    for ridge in track(list(ridges), "Fitting the concepts", "fit"):
        minimise(partial(loss, ridge), list(predictor.parameters()))
        fits.append((deepcopy(predictor), float(ridge)))
    return min(fits, key=lambda fit: float(validation.loss(fit[0](validation.inputs))))


def _fit_classes(concepts: Tensor, targets: Tensor) -> nn.Linear:
    head = _zeros(concepts, targets)
    minimise(
        lambda: cross_entropy(head(concepts), targets) + _penalty(head, HEAD_RIDGE),
        list(head.parameters()),
    )
    return head


def _zeros(inputs: Tensor, outputs: Tensor) -> nn.Linear:
    size = outputs.shape[1]
    return Head(inputs.new_zeros(size, inputs.shape[1]), inputs.new_zeros(size)).requires_grad_(
        False
    )


def _penalty(layer: nn.Linear, ridge: float) -> Tensor:
    return ridge / 2 * layer.weight.square().sum()


METHODS = {
    "cbm-independent": Method(
        "Independent CBM",
        "The classes are learned from the true concepts, so corrections work best.",
        partial(fit_cbm, independent),
        learns_from=("labels",),
    ),
    "cbm-sequential": Method(
        "Sequential CBM",
        "The classes are learned from the predicted concepts.",
        partial(fit_cbm, sequential),
        learns_from=("labels",),
    ),
    "cbm-joint": Method(
        "Joint CBM",
        "Concepts and classes are learned together. Lambda trades one's accuracy for the other's.",
        partial(fit_cbm, joint),
        learns_from=("labels",),
        groups=("Joint CBM",),
    ),
}
