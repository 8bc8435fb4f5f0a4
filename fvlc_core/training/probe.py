"""A linear probe: how accurate the same features can be with no concepts in between."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fvlc_core.arrays import Floats
from fvlc_core.concepts.logistic import minimise
from fvlc_core.models.bottleneck import Head
from fvlc_core.progress import track
from fvlc_core.stability.metrics import balanced_accuracy
from fvlc_core.stability.samples import Samples
from fvlc_core.training.sparse import targets_for

RIDGES = np.geomspace(1, 1e-4, 9)


def fit_probe(
    train: Samples,
    validation: Samples,
    classes: int,
    balanced: bool = False,
    on_top_of: Callable[[Floats], Floats] = lambda features: np.zeros(()),
) -> Head:
    """Logistic regression on the features, with the ridge that does best on `validation`.

    Its logits are added to those that `on_top_of` gives for the same features.
    """
    features = train.features
    mean, std = features.mean(axis=0), features.std(axis=0).clip(min=1e-6)
    inputs, targets, offsets = (
        torch.tensor(array, dtype=torch.float32, device=train.backbone.device)
        for array in (
            (features - mean) / std,
            targets_for(train.labels, classes, balanced),
            on_top_of(features),
        )
    )
    weights, bias = inputs.new_zeros(classes, len(mean)), inputs.new_zeros(classes)

    def loss(ridge: float) -> Tensor:
        fit = cross_entropy(inputs @ weights.T + bias + offsets, targets)
        return fit + ridge / 2 * weights.square().sum()

    heads = []
    for ridge in track(list(RIDGES), "Fitting a linear probe", "fit"):
        minimise(partial(loss, ridge), [weights, bias])  # Each fit starts from the last.
        scaled = weights.cpu().numpy() / std
        heads.append(Head(scaled, bias.cpu().numpy() - scaled @ mean))

    def score(head: Head) -> float:
        features, labels = validation.features, validation.labels
        predicted = (head(features) + on_top_of(features)).argmax(axis=1)
        return float(
            balanced_accuracy(predicted, labels) if balanced else (predicted == labels).mean()
        )

    return max(heads, key=score)
