"""Measuring a newly trained model, and looking at what it made of its photos."""

from collections import Counter

import msgspec
import numpy as np
from scipy.special import softmax

from fvlc_core.arrays import top_indices
from fvlc_core.models.card import Measurement
from fvlc_core.models.model import Model
from fvlc_core.models.review import Mistake, Review, Shown
from fvlc_core.models.validation import Validation
from fvlc_core.stability import protocol
from fvlc_core.stability.samples import Samples
from fvlc_core.training.splits import Splits
from fvlc_core.training.stock import StoredSamples, gallery

MISTAKES, TOP_PHOTOS, RANKED_PHOTOS = 12, 6, 3000


def measure(trial: protocol.Trial, splits: Splits, perturbed: int) -> tuple[Measurement, ...]:
    some = trial.on_at_most(perturbed)
    stability = [protocol.measure_stability(some, "seen")]
    if len(trial.variants) > 1:
        stability.append(protocol.measure_trade_off(some))
    if splits.labelled:
        note = "The model was neither fitted nor tuned on them." if splits.test else ""
        return protocol.measure_accuracy(trial, note=note), *stability
    return tuple(map(_without_accuracy, stability))


def review(trial: protocol.Trial, splits: Splits) -> Review:
    """Answers are the most stable variant's. Concepts are base's, which need one view."""
    base, (*_, model) = trial.variants["base"], trial.variants.values()
    ranked, among = splits.train.drawn(RANKED_PHOTOS, "review"), "its training photos"
    if isinstance(ranked, StoredSamples):
        ranked, among = gallery(base.encoder), "the gallery, since it has no photos of its own"
    activations = base.bottleneck.concept_map(ranked.features)
    top = top_indices(activations.T, TOP_PHOTOS)
    used, places = np.unique(top, return_inverse=True)
    confusion, mistakes = _answers(trial, model) if splits.labelled else ([], [])
    return Review(
        measured_on=trial.photos,
        confusion=confusion,
        mistakes=mistakes,
        ranked_among=among,
        clearest=int((activations.max(axis=0) * base.bottleneck.head.weights.max(axis=0)).argmax()),
        photos=[Shown.of(ranked.photos[index]) for index in used],
        top_photos=[row.tolist() for row in np.reshape(places, (len(top), -1))],
    )


def validation_of(samples: Samples) -> Validation:
    return Validation(samples.features, samples.labels, samples.photos, samples.groups)


def _answers(
    trial: protocol.Trial, model: Model
) -> tuple[list[tuple[int, int, int]], list[Mistake]]:
    labels, activations = trial.samples.labels, trial.clean[model.variant]
    probabilities = softmax(trial.logits[model.variant], axis=1)
    answers, sureness = probabilities.argmax(axis=1), probabilities.max(axis=1)
    features = trial.samples.read(model.views)
    counts = Counter(zip(labels.tolist(), answers.tolist(), strict=True))
    mistakes = [
        Mistake(
            Shown.of(trial.samples.photos[index]),
            model.classes[labels[index]],
            model.classes[answers[index]],
            float(sureness[index]),
            tuple(model.result(features[index], activations[index]).top_concepts(3)),
        )
        for index in [i for i in np.argsort(-sureness) if answers[i] != labels[i]][:MISTAKES]
    ]
    return [(label, answer, count) for (label, answer), count in counts.items()], mistakes


def _without_accuracy(measurement: Measurement) -> Measurement:
    """With no labels, it would only be agreement with zero-shot CLIP."""
    changes = {
        field: {
            subject: {name: value for name, value in figures.items() if "accuracy" not in name}
            for subject, figures in getattr(measurement, field).items()
        }
        for field in ("figures", "intervals")
    }
    return msgspec.structs.replace(measurement, **changes)
