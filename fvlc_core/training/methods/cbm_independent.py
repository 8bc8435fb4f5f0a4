"""A CBM whose head learns from the labels, or from the prediction where one is unknown."""

from functools import partial

import torch

from fvlc_core.options import Options
from fvlc_core.training.cbm import Linear, fit_classes, train_cbm
from fvlc_core.training.methods import Method
from fvlc_core.training.supervision import Supervision


def fit(
    train: Supervision, predictor: Linear, ridge: float, options: Options
) -> tuple[Linear, Linear]:
    true = torch.where(train.concepts.isnan(), predictor(train.inputs).sigmoid(), train.concepts)
    return predictor, fit_classes(true, train.targets)


METHOD = Method(
    "Independent CBM",
    "The classes are learned from the true concepts, so corrections work best.",
    partial(train_cbm, fit),
    learns_from=("labels",),
)
