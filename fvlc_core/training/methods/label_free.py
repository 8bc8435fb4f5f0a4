"""Label-free CBM (Oikarinen et al., ICLR 2023), with CLIP as its own backbone."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fvlc_core.arrays import Floats, Indices, Mask, top_mask, unit_rows
from fvlc_core.concepts.embedding import embed_classes, embed_concepts
from fvlc_core.concepts.lists import ANY_CLASS, Vocabulary, concepts_of, own_concepts
from fvlc_core.encoders.clip import Encoder, as_clip
from fvlc_core.models.bottleneck import ConceptMap, FeatureStatistics, Head
from fvlc_core.models.checkpoint import Checkpoint
from fvlc_core.options import Options
from fvlc_core.stability.metrics import balanced_accuracy
from fvlc_core.training.from_names import net_for_names, train_from_names
from fvlc_core.training.methods import Method
from fvlc_core.training.sparse import fit_head, targets_for
from fvlc_core.training.splits import Splits
from fvlc_core.training.variants import BaseModel, TrainingSettings, fit_variants, settings_for

CANDIDATES = 15
TRIAL_PHOTOS, MOST_ACCURACY_LOST = 3000, 0.02


def train_any(splits: Splits, vocabulary: Vocabulary, options: Options) -> Checkpoint:
    encoder, settings = as_clip(splits.train.backbone), settings_for(options, splits)
    if splits.labelled:
        return train_label_free(splits, vocabulary, encoder, settings)
    net = net_for_names(settings.head, len(splits.classes))
    return train_from_names(splits, vocabulary, encoder, replace(settings, head=net))


def train_label_free(
    splits: Splits,
    concepts: Sequence[str] | Vocabulary,
    encoder: Encoder,
    settings: TrainingSettings,
) -> Checkpoint:
    """Fit all three variants. A vocabulary says which concepts each class may use."""
    names = concepts_of(concepts) if isinstance(concepts, Mapping) else concepts
    directions = embed_concepts(encoder, names)
    classes, train, validation = splits.classes, splits.train, splits.validation
    statistics = FeatureStatistics.of(train.features)
    concept_map = ConceptMap.along(directions, statistics)
    targets = targets_for(train.labels, len(classes), settings.balanced)
    class_means = targets.T @ train.features / targets.sum(axis=0)[:, None]
    centred_names = embed_classes(encoder, classes)
    centred_names -= centred_names.mean(axis=0)
    in_photos = concept_map(class_means)
    by_name = centred_names @ unit_rows(directions.astype(float)).T
    allowed = plausible(by_name, in_photos, None)
    if isinstance(concepts, Mapping):
        [free] = own_concepts(concepts, [ANY_CLASS])
        allowed = (allowed & free) | plausible(by_name, in_photos, own_concepts(concepts, classes))

    def fit(borrowed: int, rows: Mask | slice = slice(None)) -> Head:
        usable = allowed | top_mask(in_photos, borrowed)
        return fit_head(
            train.features[rows], concept_map, targets[rows], usable, settings.head, encoder.device
        )

    borrowed = settings.borrowed
    if settings.only_if_needed:
        some = train.mask(TRIAL_PHOTOS, settings.seed)
        held_out = concept_map(validation.features), validation.labels
        borrowed = least_needed(lambda count: fit(count, some), borrowed, *held_out)
    head = fit(borrowed)
    base = BaseModel(
        classes,
        names,
        directions,
        statistics,
        head,
        train.features,
        targets_for(validation.labels, len(classes)),
    )
    return fit_variants(base, train, validation, replace(settings, borrowed=borrowed))


def least_needed(
    fit: Callable[[int], Head], most: int, activations: Floats, labels: Indices
) -> int:
    """The fewest borrowed concepts that cost little accuracy, since a class's own read best."""

    def accuracy(count: int) -> float:
        return float(balanced_accuracy(fit(count)(activations).argmax(axis=1), labels))

    if most == 0 or (own := accuracy(0)) >= 1 - MOST_ACCURACY_LOST:
        return 0
    enough = accuracy(most) - MOST_ACCURACY_LOST
    return 0 if own >= enough else most // 4 if accuracy(most // 4) >= enough else most


def plausible(by_name: Floats, in_photos: Floats, listed: Mask | None) -> Mask:
    """Classes x concepts: those nearest to a class's name, and those highest in its photos.

    A class's own list takes their place if the photos bear it out: a "mouse" may be no rodent.
    """
    named, seen = top_mask(by_name, CANDIDATES), top_mask(in_photos, CANDIDATES)
    if listed is None:
        return np.asarray(named | seen)
    return np.where((listed & seen).any(axis=1, keepdims=True), listed, named | seen)


METHOD = Method(
    "Label-free CBM",
    "Needs no concept labels, and fits FVLC and FVLC+ too.",
    train_any,
    learns_from=("words",),
    groups=("Head", "Label-free", "FVLC", "Filters"),
    needs_photos=False,
)
