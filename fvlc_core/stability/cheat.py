"""A way to score well on stability while explaining nothing: show the answer's usual concepts."""

from dataclasses import replace

import numpy as np

from fvlc_core.arrays import Floats
from fvlc_core.stability.comparison import Comparison


def usual_concepts(activations: Floats, logits: Floats) -> Floats:
    """For each class, the mean activations of the photos that get it as their answer."""
    answers, means = logits.argmax(axis=1), np.tile(activations.mean(axis=0), (logits.shape[1], 1))
    for answer in np.unique(answers):
        means[answer] = activations[answers == answer].mean(axis=0)
    return means


def cheated(comparison: Comparison, usual: Floats) -> Comparison:
    before, after = (
        replace(side, activations=usual[side.class_index])
        for side in (comparison.before, comparison.after)
    )
    return replace(comparison, before=before, after=after)
