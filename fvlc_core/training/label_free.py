"""Label-free CBM (Oikarinen et al., ICLR 2023), with CLIP as its own backbone."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from fvlc_core.arrays import Floats, Mask, top_indices, unit_rows
from fvlc_core.concepts.embedding import embed_classes, embed_concepts
from fvlc_core.concepts.lists import Vocabulary, concepts_of, own_concepts
from fvlc_core.data.datasets import Dataset, Example, Split, training_classes, with_validation
from fvlc_core.encoders.cache import encode_photos
from fvlc_core.encoders.clip import Encoder
from fvlc_core.errors import FvlcError, ImageError
from fvlc_core.models.bottleneck import ConceptMap, FeatureStatistics
from fvlc_core.models.checkpoint import Checkpoint
from fvlc_core.stability.protocol import measure
from fvlc_core.stability.samples import Samples
from fvlc_core.training.sparse import fit_head
from fvlc_core.training.variants import BaseModel, TrainingSettings, fit_variants

CANDIDATES = 15

log = logging.getLogger(__name__)


def train_label_free(
    dataset: Dataset,
    concepts: Sequence[str] | Vocabulary,
    encoder: Encoder,
    settings: TrainingSettings,
) -> Checkpoint:
    """Fit and measure all three variants. A vocabulary says which concepts each class may use."""
    names = concepts_of(concepts) if isinstance(concepts, Mapping) else concepts
    directions = embed_concepts(encoder, names)
    classes, splits = _encode(dataset, encoder, settings.seed)
    train, validation = splits["train"], splits["validation"]
    statistics = FeatureStatistics.of(train.features)
    concept_map = ConceptMap.along(directions, statistics)
    one_hot = np.eye(len(classes), dtype=np.float32)
    targets = one_hot[train.labels]
    class_means = targets.T @ train.features / targets.sum(axis=0)[:, None]
    centred_names = embed_classes(encoder, classes)
    centred_names -= centred_names.mean(axis=0)
    allowed = plausible(
        centred_names @ unit_rows(directions.astype(float)).T,
        concept_map(class_means),
        own_concepts(concepts, classes) if isinstance(concepts, Mapping) else None,
    )
    head = fit_head(train.features, concept_map, targets, allowed, settings.head, encoder.device)
    base = BaseModel(
        "label-free",
        classes,
        names,
        directions,
        statistics,
        head,
        train.features,
        one_hot[validation.labels],
    )
    checkpoint = fit_variants(base, train, validation, encoder, settings)

    photos, held_out = "Validation photos, which also tuned the variants", validation
    if "test" in splits:
        photos, held_out = "Test photos", splits["test"]
    result = measure(checkpoint, photos, held_out, held_out.perturbed(encoder, settings.seed))
    return checkpoint.with_card(results=(result,))


def plausible(by_name: Floats, in_photos: Floats, listed: Mask | None) -> Mask:
    """Classes x concepts: those nearest to a class's name, and those highest in its photos.

    A class's own list takes their place if the photos bear it out: a "mouse" may be no rodent.
    """
    named, seen = np.zeros((2, *by_name.shape), bool)
    for mask, scores in ((named, by_name), (seen, in_photos)):
        np.put_along_axis(mask, top_indices(scores, CANDIDATES), True, axis=1)
    if listed is None:
        return np.asarray(named | seen)
    return np.where((listed & seen).any(axis=1, keepdims=True), listed, named | seen)


def _encode(
    dataset: Dataset, encoder: Encoder, seed: int
) -> tuple[list[str], dict[Split, Samples]]:
    for reason in dataset.skipped:
        log.warning("Skipped: %s", reason)
    training_classes(dataset.examples)  # Stops on a wrong layout before the slow part.
    features: dict[str, Floats] = {}
    results = encode_photos(encoder, [example.photo for example in dataset.examples])
    for example, result in zip(dataset.examples, results, strict=True):
        if isinstance(result, ImageError):
            log.warning("Skipped: %s", result)
        else:
            features[example.photo.digest] = result
    readable = [example for example in dataset.examples if example.photo.digest in features]
    classes = training_classes(readable)
    for name, count in Counter(example.label for example in readable).items():
        if count == 1:
            log.warning("The class %r has one photo, so the results say nothing about it.", name)
    by_split: dict[Split, list[Example]] = {}
    for example in with_validation(readable, seed):
        by_split.setdefault(example.split, []).append(example)
    if "validation" not in by_split:
        raise FvlcError(
            "Every class has one training photo, which leaves none to validate on. Add more."
        )
    return classes, {
        split: Samples(
            [example.photo for example in examples],
            np.stack([features[example.photo.digest] for example in examples]),
            np.array([classes.index(example.label) for example in examples]),
        )
        for split, examples in by_split.items()
    }
