"""From the fitted parts of a model that has one variant to its calibrated checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fvlc_core.arrays import Floats
from fvlc_core.data.photos import fingerprints
from fvlc_core.models.adjustments import Adjustment
from fvlc_core.models.anonymous import rounded_down
from fvlc_core.models.bottleneck import FeatureStatistics, Head, Marks
from fvlc_core.models.card import Card
from fvlc_core.models.checkpoint import Checkpoint, Variant
from fvlc_core.options import Options, Teacher
from fvlc_core.training.calibration import fit_temperature
from fvlc_core.training.methods import settings_used
from fvlc_core.training.sparse import targets_for
from fvlc_core.training.splits import Splits

DOUBTED_SHARE, MARKED_PHOTOS = 0.05, 3000


@dataclass(frozen=True, eq=False)
class Parts:
    concepts: Sequence[str]
    taught_by: Teacher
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
        encoder=train.backbone.name,
        preprocessing=train.backbone.preprocessing.description,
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
