"""A CBM whose head learns from the predicted concepts."""

from functools import partial

from fvlc_core.options import Options
from fvlc_core.training.cbm import Linear, fit_classes, train_cbm
from fvlc_core.training.methods import Method
from fvlc_core.training.supervision import Supervision


def fit(
    train: Supervision, predictor: Linear, ridge: float, options: Options
) -> tuple[Linear, Linear]:
    return predictor, fit_classes(predictor(train.inputs).sigmoid(), train.targets)


METHOD = Method(
    "Sequential CBM",
    "The classes are learned from the predicted concepts.",
    partial(train_cbm, fit),
    learns_from=("labels",),
)
