"""Concept activation vectors (Kim et al., ICML 2018): normals of linear classifiers."""

import numpy as np
import torch

from fvlc_core.arrays import Floats, unit_rows
from fvlc_core.concepts.logistic import concept_loss, minimise, shares

RIDGE = 1e-3


def fit_cavs(activations: Floats, labels: Floats) -> Floats:
    """A unit vector for each column of `labels`: 1 for an example, 0 against, NaN for neither.

    Each is a logistic regression in which both sides weigh the same. The activations are scaled
    to a mean square length of 1 about their mean, so the ridge means the same at any layer.
    """
    inputs, wanted = (torch.tensor(a, dtype=torch.float32) for a in (activations, labels))
    inputs -= inputs.mean(dim=0)
    inputs /= inputs.square().sum(dim=1).mean().sqrt().clamp(min=1e-12)
    balanced = (shares(wanted.nan_to_num()) + shares((1 - wanted).nan_to_num())) / 2
    weights, bias = torch.zeros(wanted.shape[1], inputs.shape[1]), torch.zeros(wanted.shape[1])

    def loss() -> torch.Tensor:
        fit = concept_loss(inputs @ weights.T + bias, wanted, balanced)
        return fit + RIDGE / 2 * weights.square().sum()

    minimise(loss, [weights, bias])
    # With nothing on one side there is no boundary, and rounding errors would point anywhere.
    varies = np.fmax.reduce(labels) > np.fmin.reduce(labels)
    return unit_rows(weights.numpy() * varies[:, None])
