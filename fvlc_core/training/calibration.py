"""Making a variant's probabilities mean what they say."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from fvlc_core.arrays import Floats


def fit_temperature(logits: Floats, targets: Floats) -> float:
    """The temperature at which the mean confidence equals the accuracy.

    `targets` gives each photo's chance of being each class. Accuracy follows Laplace's rule,
    so that ten photos out of ten do not make a model certain.
    """
    right = targets[np.arange(len(logits)), logits.argmax(axis=1)].sum()
    accuracy = (right + 1) / (len(logits) + 2)

    def gap(log_temperature: float) -> float:
        confidence = softmax(logits / np.exp(log_temperature), axis=1).max(axis=1).mean()
        return float(abs(confidence - accuracy))

    return float(np.exp(minimize_scalar(gap, bounds=np.log([0.25, 4])).x))
