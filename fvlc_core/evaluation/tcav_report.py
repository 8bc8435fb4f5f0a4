"""TCAV as users call it: a model, concepts by example and photos of classes in, a report out."""

import os
from collections import defaultdict
from collections.abc import Sequence
from math import isnan
from pathlib import Path
from typing import Unpack

from fvlc_core.concepts.tcav import RUNS, Scores, score_concept
from fvlc_core.data.choices import Choices
from fvlc_core.data.concept_examples import read_examples
from fvlc_core.data.datasets import log_report, read_dataset, without_unreadable
from fvlc_core.data.draws import sample
from fvlc_core.data.examples import SPLITS
from fvlc_core.data.photos import Photo
from fvlc_core.data.pool import pool
from fvlc_core.encoders.catalogue import TIMM, load_classifier
from fvlc_core.errors import FvlcError
from fvlc_core.evaluation.held_out import in_classes
from fvlc_core.evaluation.inside import Inside, as_classifier, usual_layer
from fvlc_core.evaluation.report import Report
from fvlc_core.models.card import Measurement
from fvlc_core.models.model import Model, load

PER_CLASS = 50


def tcav(
    model: Model | str | os.PathLike[str],
    concepts: str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    layer: str | None = None,
    runs: int = RUNS,
    seed: int = 0,
    device: str = "auto",
    **choices: Unpack[Choices],
) -> Report:
    """One table for each concept, with a row for each class of `data`.

    `model` may be "timm:NAME", a plain ImageNet classifier. `concepts` is a folder of one
    concept's examples, or of such folders; those named "random" replace the shipped random photos.
    """
    if isinstance(model, str) and model.startswith(TIMM):
        classifier = load_classifier(model, device)
    else:
        classifier = as_classifier(model if isinstance(model, Model) else load(model, None, device))
    inside = Inside(classifier, layer or usual_layer(classifier))
    examples = read_examples(Path(concepts).expanduser(), choices.get("zip_encoding"))
    photos = _class_photos(data, classifier.classes, choices)
    gradients = {label: inside.gradients(shown, label) for label, shown in photos.items()}
    against = {name: tuple(others or pool()) for name, others in examples.negatives.items()}
    random = {others: inside.activations(others) for others in set(against.values())}
    measurements = []
    for name, shown in examples.positives.items():
        scores = score_concept(
            inside.activations(shown), random[against[name]], gradients, runs, seed
        )
        protocol = (
            f"Layer {inside.layer}, seed {seed}. {runs} CAVs of {len(shown)} examples against "
            f"draws from {len(against[name])} random photos. Spreads are standard deviations."
        )
        figures = {label: _figures(score) for label, score in scores.items()}
        count = sum(map(len, photos.values()))
        measurements.append(Measurement(f"TCAV: {name}", "Photos", count, protocol, figures))
    return Report(f"TCAV at {inside.layer}.", tuple(measurements))


def _class_photos(
    data: str | os.PathLike[str], classes: Sequence[str], choices: Choices
) -> dict[str, list[Photo]]:
    """From the last split that the data has."""
    log_report(dataset := without_unreadable(read_dataset(data, **choices)))
    if not dataset.examples:
        raise FvlcError(f"{data} needs a subfolder of photos for each class to test.")
    examples, by_class = in_classes(dataset.examples, classes), defaultdict(list)
    last = max((example.split for example in examples), key=SPLITS.index)
    for example in examples:
        if example.split == last:
            by_class[example.label].append(example.photo)
    return {label: sample(by_class[label], PER_CLASS, "tcav") for label in sorted(by_class)}


def _figures(scores: Scores) -> dict[str, float]:
    figures = {
        "tcav": scores.concept.mean(),
        "tcav_spread": scores.concept.std(ddof=1).round(9),
        "random": scores.random.mean(),
        "random_spread": scores.random.std(ddof=1).round(9),
        "p_value": scores.p_value,
        "significant": scores.significant,
        "t_test": scores.t_test,
    }
    return {name: float(f"{value:.4g}") for name, value in figures.items() if not isnan(value)}
