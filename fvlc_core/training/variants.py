"""From a fitted base model to a checkpoint with its variants."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property

import numpy as np

from fvlc_core.arrays import Floats
from fvlc_core.data.photos import fingerprints
from fvlc_core.models.adjustments import Adjustment, Change, Filter
from fvlc_core.models.bottleneck import ConceptMap, FeatureStatistics, Head, Marks
from fvlc_core.models.card import Card
from fvlc_core.models.checkpoint import Checkpoint, Variant
from fvlc_core.options import OBJECTIVES, Options
from fvlc_core.progress import track
from fvlc_core.stability.attacks import Pgd
from fvlc_core.stability.samples import Samples
from fvlc_core.training.calibration import (
    fit_least_support,
    fit_temperature,
    support_ratio,
    typical_support,
)
from fvlc_core.training.fvlc import FvlcLosses, FvlcSettings, fit_change
from fvlc_core.training.paired import Guard, PairedSettings, split_features, steadiest
from fvlc_core.training.pairs import PairStatistics, encode_pairs, shipped_statistics
from fvlc_core.training.sparse import ElasticNet
from fvlc_core.training.splits import Splits
from fvlc_core.training.stock import StoredSamples

# Fewer validation photos say too little, so training photos make up the number.
LEAST_GUARD_PHOTOS = 200
RANKING_PAIRS = 300

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingSettings:
    seed: int = 0
    head: ElasticNet = ElasticNet()
    balanced: bool = False  # Whether each class weighs the same, however few its photos.
    borrowed: int = 0  # How many of the concepts highest in its photos any class may also use.
    only_if_needed: bool = False  # Whether it borrows fewer, if the validation photos allow.
    fvlc: FvlcSettings = FvlcSettings()
    paired: PairedSettings = PairedSettings()
    # The share of validation photos, those with the least support, that are said to fit no class.
    doubted_share: float = 0.05


@dataclass(frozen=True, eq=False)
class BaseModel:
    classes: Sequence[str]
    concepts: Sequence[str]
    directions: Floats
    statistics: FeatureStatistics
    head: Head
    lessons: Floats  # The features that the head was fitted on.
    validation_targets: Floats  # Each validation photo's chance of being each class.

    @cached_property
    def activations(self) -> ConceptMap:
        return ConceptMap.along(self.directions, self.statistics)


def fit_variants(
    base: BaseModel, train: Samples, validation: Samples, settings: TrainingSettings
) -> Checkpoint:
    """The head stays frozen: a variant changes the concept map, and is calibrated alone."""
    encoder, paired = train.backbone, train.drawn(settings.paired.most_photos, settings.seed)
    losses = FvlcLosses(base.directions, base.statistics, base.head, settings.fvlc, encoder.device)
    change = fit_change(losses, train.features - base.statistics.mean, settings.seed)
    adjustments: dict[str, Adjustment] = {
        "base": Change(),
        "fvlc": Change(change.astype(np.float16)),
    }
    if plus := _fit_plus(base, paired, validation, settings):
        adjustments["fvlc-plus"] = plus
    card = Card(
        description=f"{len(base.classes)} classes, learned from {len(train):,} photos.",
        method="label-free",
        encoder=encoder.name,
        preprocessing=encoder.preprocessing.description,
        variants=tuple(adjustments),
        seed=settings.seed,
        settings=asdict(settings),
        classes=tuple(base.classes),
        concepts=tuple(base.concepts),
    )
    variants = {
        name: _calibrated(adjustments[name], base, paired, validation, settings)
        for name in track(card.variants, "Calibrating", "variant")
    }
    seen = (fingerprints(samples.photos) for samples in (train, validation))
    return Checkpoint(card, base.directions, base.statistics, base.head, variants, *seen)


def _fit_plus(
    base: BaseModel, paired: Samples, validation: Samples, settings: TrainingSettings
) -> Filter | None:
    # Where fine texture is what matters, the softened view alone can break the guards.
    for views in (2, 1):
        found = _fit_filter(base, paired, validation, views, settings)
        if found and (views > 1 or found.firm > 0):  # One view, unfiltered, is base itself.
            return found
    log.warning("No filter kept the base model's answers, so this model has no FVLC+.")
    return None


def _fit_filter(
    base: BaseModel, paired: Samples, validation: Samples, views: int, settings: TrainingSettings
) -> Filter | None:
    encoder, options = paired.backbone, settings.paired
    clean, copies = encode_pairs(paired, options.copies, settings.seed, views)
    statistics = PairStatistics.of(clean, copies)
    if shipped := shipped_statistics(encoder.name):
        share = options.shipped_weight / (options.shipped_weight + len(paired))
        statistics = statistics.mixed_with(shipped, share)
    unfiltered = split_features(statistics, clean, encoder.size, options)
    if views == 1:  # Then the statistics of all the training photos apply, not only of a sample.
        unfiltered = replace(unfiltered, statistics=base.statistics.along(unfiltered.basis))
    ranking, guard = paired.mask(RANKING_PAIRS, "ranking"), _guard(base, paired, validation, views)
    guard = replace(guard, balanced=settings.balanced)
    return steadiest(
        unfiltered, base.directions, (clean[ranking], copies[0][ranking]), guard, options
    )


def _guard(base: BaseModel, paired: Samples, validation: Samples, views: int) -> Guard:
    extra = paired.mask(max(0, LEAST_GUARD_PHOTOS - len(validation)), "guard")
    plain, read = (np.concatenate([validation.read(v), paired.read(v)[extra]]) for v in (1, views))
    labels = np.concatenate([base.validation_targets.argmax(axis=1), paired.labels[extra]])
    return Guard(read, base.activations(plain), labels, base.head)


def _calibrated(
    adjustment: Adjustment,
    base: BaseModel,
    paired: Samples,
    validation: Samples,
    settings: TrainingSettings,
) -> Variant:
    concept_map = adjustment.concept_map(base.directions, base.statistics)
    held_out, usual = (concept_map(s.read(adjustment.views)) for s in (validation, paired))
    temperature = fit_temperature(base.head(held_out), base.validation_targets, validation.groups)
    head = base.head.at_temperature(temperature)
    ratio = support_ratio(head, base.activations(paired.features), usual)
    typical = typical_support(head, base.lessons, base.activations) * ratio
    least_support = fit_least_support(head, typical, held_out, settings.doubted_share)
    return Variant(
        adjustment, Marks.percentiles(usual).astype(np.float32), temperature, least_support
    )


def settings_for(options: Options, splits: Splits) -> TrainingSettings:
    lambdas = options.lambda1, options.lambda2, options.lambda3, options.lambda4
    used, stored = OBJECTIVES[options.objective], isinstance(splits.train, StoredSamples)
    settings = TrainingSettings(
        options.seed,
        # Half ridge, which spreads a class's weight over several concepts that people can check.
        ElasticNet(options.sparsity, alpha=0.5, most_steps=500),
        balanced=True,
        borrowed=options.most_borrowed,
        only_if_needed=True,
        fvlc=FvlcSettings(
            tuple(weight * (number in used) for number, weight in enumerate(lambdas, 1)),
            options.k1,
            options.k2,
            Pgd(options.delta_radius, options.attack_steps),
            Pgd(options.rho_radius, options.attack_steps),
            options.steps,
            learning_rate=options.learning_rate,
        ),
        paired=PairedSettings(
            len(splits.train) if stored else options.pairs_among(len(splits.train))
        ),
    )
    if splits.labelled:
        return settings
    # The fewer the classes, the more of the stock photos show none of them.
    return replace(settings, doubted_share=max(0.2, 0.8 - len(splits.classes) / 500))
