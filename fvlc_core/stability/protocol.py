"""The same-model protocol over a set of labelled photos."""

import numpy as np
from scipy.special import softmax

from fvlc_core.models.card import Measurement
from fvlc_core.models.checkpoint import Checkpoint
from fvlc_core.stability import metrics
from fvlc_core.stability.samples import Samples

PROTOCOL = (
    "Same model. Each photo meets one seeded perturbation, of one of the eight visible kinds that "
    "FVLC+ is also fitted on, at a strength from 0.1 to 0.9."
)


def measure(checkpoint: Checkpoint, photos: str, clean: Samples, perturbed: Samples) -> Measurement:
    """Every variant's accuracy and stability, with the guards that keep stability honest."""
    base = checkpoint.bottleneck("base").concept_map(clean.features)
    figures = {}
    for name in checkpoint.variants:
        bottleneck = checkpoint.bottleneck(name)
        head = bottleneck.head
        before, after = (bottleneck.concept_map(side.features) for side in (clean, perturbed))
        answers, perturbed_answers = softmax(head(before), axis=1), softmax(head(after), axis=1)
        # Centred on these photos, so that an offset common to all cannot flatter TCPC.
        centre = before.mean(axis=0)
        values = {
            "accuracy": answers.argmax(axis=1) == clean.labels,
            "balanced_accuracy": metrics.balanced_accuracy(answers.argmax(axis=1), clean.labels),
            "concepts_per_class": head.concepts_per_class,
            "calibration_error": metrics.calibration_error(answers, clean.labels),
            "no_class_fits": ~bottleneck.fits(before),
            "perturbed_accuracy": perturbed_answers.argmax(axis=1) == clean.labels,
            "tcpc": metrics.relative_change(before - centre, after - centre),
            "topc": metrics.relative_change(answers, perturbed_answers),
            "top10_overlap": metrics.top_k_overlap(before, after),
            "top10_overlap_with_base": metrics.top_k_overlap(base, before),
            "detail": metrics.detail(base, before, clean.labels),
        }
        figures[name] = {key: round(float(np.mean(value)), 4) for key, value in values.items()}
    return Measurement(photos, len(clean), PROTOCOL, figures)
