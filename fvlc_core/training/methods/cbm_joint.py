"""A CBM whose concepts and head are learned together, both from nothing."""

from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fvlc_core.concepts.logistic import minimise
from fvlc_core.options import Options
from fvlc_core.training.cbm import HEAD_RIDGE, Linear, train_cbm
from fvlc_core.training.methods import Method
from fvlc_core.training.supervision import Supervision

STEPS = 300


def fit(train: Supervision, _: Linear, ridge: float, options: Options) -> tuple[Linear, Linear]:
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
