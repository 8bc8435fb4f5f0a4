"""From a fitted base model to a checkpoint with all three variants."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from fvlc_core.arrays import Floats
from fvlc_core.encoders.clip import Encoder
from fvlc_core.models.bottleneck import FeatureStatistics, Head, Marks
from fvlc_core.models.card import Card
from fvlc_core.models.checkpoint import Adjustment, Checkpoint, Variant
from fvlc_core.stability.samples import Samples
from fvlc_core.training.calibration import fit_least_support, fit_temperature
from fvlc_core.training.fvlc import FvlcLosses, FvlcSettings, fit_change
from fvlc_core.training.paired import PairedSettings, strongest_map
from fvlc_core.training.sparse import ElasticNet


@dataclass(frozen=True)
class TrainingSettings:
    seed: int = 0
    head: ElasticNet = ElasticNet()
    fvlc: FvlcSettings = FvlcSettings()
    paired: PairedSettings = PairedSettings()
    # The share of validation photos, those with the least support, that are said to fit no class.
    doubted_share: float = 0.05


@dataclass(frozen=True, eq=False)
class BaseModel:
    method: str
    classes: Sequence[str]
    concepts: Sequence[str]
    directions: Floats
    statistics: FeatureStatistics
    head: Head
    lessons: Floats  # The features that the head was fitted on.
    validation_targets: Floats  # Each validation photo's chance of being each class.


def fit_variants(
    base: BaseModel,
    train: Samples,
    validation: Samples,
    encoder: Encoder,
    settings: TrainingSettings,
) -> Checkpoint:
    """The head stays frozen: a variant changes the concept directions, and is calibrated alone."""
    directions, statistics, head = base.directions, base.statistics, base.head

    def calibrated(adjustment: Adjustment) -> Variant:
        concept_map = adjustment.concept_map(directions, statistics)
        held_out = concept_map(validation.features)
        temperature = fit_temperature(head(held_out), base.validation_targets)
        least_support = fit_least_support(
            head.at_temperature(temperature),
            concept_map(base.lessons),
            held_out,
            settings.doubted_share,
        )
        percentiles = Marks.percentiles(concept_map(train.features)).astype(np.float32)
        return Variant(adjustment, percentiles, temperature, least_support)

    paired = train.where(train.drawn(settings.paired.most_pairs, settings.seed))
    differences = paired.perturbed(encoder, settings.seed).features - paired.features
    plus, strength = strongest_map(
        directions, statistics, head, differences, validation, settings.paired
    )
    losses = FvlcLosses(directions, statistics, head, settings.fvlc, encoder.device)
    change = fit_change(losses, train.features - statistics.mean, settings.seed).astype(np.float16)
    adjustments = {"base": Adjustment(), "fvlc": Adjustment(change=change), "fvlc-plus": plus}
    card = Card(
        description=f"{len(base.classes)} classes, learned from {len(train):,} photos.",
        method=base.method,
        encoder=encoder.name,
        preprocessing=encoder.preprocessing.description,
        variants=tuple(adjustments),
        seed=settings.seed,
        settings={**asdict(settings), "chosen_paired_strength": strength},
        classes=tuple(base.classes),
        concepts=tuple(base.concepts),
    )
    variants = {name: calibrated(adjustment) for name, adjustment in adjustments.items()}
    return Checkpoint(card, directions, statistics, head, variants)
