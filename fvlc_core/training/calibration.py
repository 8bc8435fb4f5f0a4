"""From the fitted parts of a model that has one variant to its calibrated checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from fvlc_core.arrays import Floats, Indices
from fvlc_core.config import Options, Supervision
from fvlc_core.data.photos import fingerprints
from fvlc_core.models.card import Card
from fvlc_core.models.checkpoint import Checkpoint, Variant
from fvlc_core.models.exchange import rounded_down
from fvlc_core.models.layers import Adjustment, ConceptMap, FeatureStatistics, Head, Marks
from fvlc_core.stability.metrics import beats_chance
from fvlc_core.training.methods import settings_used
from fvlc_core.training.solvers import targets_for
from fvlc_core.training.splits import Splits

PHOTOS_AT_ONCE = 1000
# Only logits that are all but equal reach an end of this range.
MIN_TEMPERATURE, MAX_TEMPERATURE = 1e-4, 1e8
# Confidence is 1 / classes only where the logits are all equal, and no concept would count.
OVER_A_GUESS = 1.02

DOUBTED_SHARE, MARKED_PHOTOS = 0.05, 3000


def fit_temperature(logits: Floats, targets: Floats, groups: Indices) -> float:
    """The temperature at which the mean confidence equals the accuracy to expect on new photos.

    `targets` gives each photo's chance of being each class.
    """
    accuracy = _expected_accuracy(logits.argmax(axis=1), targets, groups)

    def gap(log_temperature: float) -> float:
        confidence = softmax(logits / np.exp(log_temperature), axis=1).max(axis=1).mean()
        return float(confidence - accuracy)

    coldest, hottest = np.log([MIN_TEMPERATURE, MAX_TEMPERATURE])
    if gap(coldest) <= 0:  # Its classes tie, at any temperature.
        return 1.0
    return float(np.exp(brentq(gap, coldest, hottest)))


def _expected_accuracy(answers: Indices, targets: Floats, groups: Indices) -> float:
    """By Laplace's rule, so that ten photos out of ten do not make a model certain."""
    accuracy = (targets[np.arange(len(answers)), answers].sum() + 1) / (len(answers) + 2)
    if beats_chance(answers, targets.argmax(axis=1), groups) is False:
        # What it got right beyond the same answers in any order was luck.
        accuracy = min(accuracy, targets.mean(axis=0)[answers].mean())
    return float(max(accuracy, OVER_A_GUESS / targets.shape[1]))


def typical_support(head: Head, lessons: Floats, concept_map: ConceptMap) -> Floats:
    """For each class, the support in the photos that taught it, but no more than most classes'.

    It is low for a class whose concepts stand out little even there, such as "person".
    """
    # In parts, since every concept of every photo at once could take gigabytes.
    parts = map(concept_map, np.array_split(lessons, 1 + len(lessons) // PHOTOS_AT_ONCE))
    measured = [(head.support(taught), head(taught).argmax(axis=1)) for taught in parts]
    support, answers = map(np.concatenate, zip(*measured, strict=True))
    typical = np.full(len(head.bias), np.median(support))
    for answer in np.unique(answers):
        typical[answer] = np.median(support[answers == answer])
    return np.asarray(np.minimum(typical, np.median(typical)).clip(min=1e-3))


def support_ratio(head: Head, base: Floats, variant: Floats) -> Floats:
    """For each class, how a variant scales its support, from both's activations on some photos.

    A filter draws alike concepts together, so a fruit's own stand out less among other fruits'.
    """
    answers, classes = head(variant).argmax(axis=1), len(head.bias)
    logs = np.log(head.support(variant).clip(min=0.05) / head.support(base).clip(min=0.05))
    agreed = answers == head(base).argmax(axis=1)
    # As if each class had one more photo, and an ordinary one.
    sums = np.bincount(answers, agreed * (logs - np.median(logs)), classes)
    return np.asarray(np.exp(sums / (np.bincount(answers, agreed, classes) + 1)))


def fit_least_support(
    head: Head, typical: Floats, held_out: Floats, doubted_share: float
) -> Floats:
    """For each class, the support below which it does not fit: a share of `held_out` is doubted."""
    relative = head.support(held_out) / typical[head(held_out).argmax(axis=1)]
    # Weibull's quantile is unbiased for a new photo, where NumPy's default would doubt more.
    return rounded_down(typical * np.quantile(relative, doubted_share, method="weibull"))


@dataclass(frozen=True, eq=False)
class Parts:
    concepts: Sequence[str]
    taught_by: Supervision
    directions: Floats
    adjustment: Adjustment
    head: Head
    gives_probabilities: bool = False


def package(parts: Parts, splits: Splits, options: Options) -> Checkpoint:
    train, validation, classes = splits.train, splits.validation, len(splits.classes)
    statistics = FeatureStatistics.of(train.features)
    concept_map = parts.adjustment.concept_map(parts.directions, statistics)
    usual = concept_map(train.drawn(MARKED_PHOTOS, options.seed).features)
    variant = Variant(parts.adjustment, Marks.percentiles(usual), 1, np.zeros(classes))
    if parts.gives_probabilities:
        ends = np.outer([0.0, 0, 1, 1], np.ones(len(parts.concepts)))
        variant = replace(variant, percentiles=ends, usual=usual.mean(axis=0))
    card = Card(
        description=f"{classes} classes, learned from {len(train):,} photos.",
        method=options.method,
        taught_by=parts.taught_by,
        support="lead",
        encoder=train.encoder.name,
        preprocessing=train.encoder.preprocessing.description,
        variants=("base",),
        seed=options.seed,
        settings={**settings_used(options), "balanced": True},
        classes=tuple(splits.classes),
        concepts=tuple(parts.concepts),
    )
    seen = [fingerprints(samples.photos) for samples in (train, validation)]

    def built(variant: Variant) -> Checkpoint:
        return Checkpoint(card, parts.directions, statistics, parts.head, {"base": variant}, *seen)

    bottleneck = built(variant).bottleneck("base")
    logits = bottleneck.logits(validation.features)
    targets = targets_for(validation.labels, classes)
    temperature = fit_temperature(logits, targets, validation.groups)
    support = bottleneck.support(bottleneck.read(validation.features), logits / temperature)
    least = np.full(classes, np.quantile(support, DOUBTED_SHARE, method="weibull"))
    return built(replace(variant, temperature=temperature, least_support=rounded_down(least)))
