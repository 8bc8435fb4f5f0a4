"""A model from class names and a vocabulary, with unlabelled photos in place of labels.

Zero-shot CLIP is the teacher, and the sparse head learns to give its answers from each class's
own concepts. Most classes have no photo, so they are taught on imagined features.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import softmax

from fvlc_core.arrays import Floats, Mask, top_mask, unit_rows
from fvlc_core.concepts.embedding import embed_classes, embed_concepts
from fvlc_core.concepts.lists import ANY_CLASS, Vocabulary, concepts_of, own_concepts
from fvlc_core.data.draws import VALIDATION_SHARE
from fvlc_core.data.photos import Photo
from fvlc_core.encoders.clip import Encoder
from fvlc_core.models.bottleneck import ConceptMap, FeatureStatistics
from fvlc_core.models.checkpoint import Checkpoint
from fvlc_core.stability.samples import Samples
from fvlc_core.training.sparse import ElasticNet, fit_head
from fvlc_core.training.splits import Splits
from fvlc_core.training.variants import BaseModel, TrainingSettings, fit_variants

# At its own scale of 100, zero-shot CLIP is right more often than it says.
LOGIT_SCALE, JUDGE_SCALE = 130, 155
# No class gets more real photos than imagined ones, which caps the pull of whatever the unlabelled
# photos happen to show most.
IMAGINED_PER_CLASS, MOST_IMAGINED = 40, 14_000
LEAST_CONCEPTS = 3
# How far an imagined photo lies toward its class's name and toward some of its concepts, in
# units of how far a real photo lies toward its best class.
NAME_PULL, CONCEPT_PULL = 0.6, 0.7
FULL_PENALTY_CLASSES = 30
# The exact fit's time grows with the square of the classes, so more are fitted in batches.
MOST_EXACT_CLASSES, BATCH_SIZE = 100, 256


def taught_splits(classes: Sequence[str], encoder: Encoder, *splits: Samples) -> Splits:
    """Training, validation and test photos, under the labels that zero-shot CLIP gives them."""
    teacher = embed_classes(encoder, classes)
    train, validation, test = (
        replace(s, labels=(s.features @ teacher.T).argmax(axis=1)) if s else s for s in splits
    )
    return Splits(classes, train, validation, test, labelled=False)


def net_for_names(net: ElasticNet, classes: int) -> ElasticNet:
    """A class's share of the loss falls as classes are added, so its penalty has to fall too."""
    return replace(
        net,
        strength=net.strength * min(1, FULL_PENALTY_CLASSES / classes),
        batch_size=BATCH_SIZE if classes > MOST_EXACT_CLASSES else None,
    )


def train_from_names(
    splits: Splits, vocabulary: Vocabulary, encoder: Encoder, settings: TrainingSettings
) -> Checkpoint:
    classes, train, validation = splits.classes, splits.train, splits.validation
    concepts = concepts_of(vocabulary)
    teacher, directions = embed_classes(encoder, classes), embed_concepts(encoder, concepts)
    own = _shared_out(vocabulary, classes, teacher, directions)

    rng = np.random.default_rng(settings.seed)
    statistics = FeatureStatistics.of(train.features)
    count = min(IMAGINED_PER_CLASS, MOST_IMAGINED // len(classes))
    real = [
        rng.permutation(train.features[train.labels == label])[:count]
        for label in range(len(classes))
    ]
    imagined = imagine(train, statistics, teacher, directions, own, count, rng)
    lessons = np.concatenate([*real, imagined])
    targets = softmax(LOGIT_SCALE * lessons @ teacher.T, axis=1)
    # The judge sees both views. Through one, it would share base's mistakes and favour it.
    judged = validation.read(views=2)[:, : encoder.size]
    validation_targets = softmax(JUDGE_SCALE * judged @ teacher.T, axis=1)
    concept_map = ConceptMap.along(directions, statistics)
    head = fit_head(lessons, concept_map, targets, own, settings.head, encoder.device)
    base = BaseModel(classes, concepts, directions, statistics, head, lessons, validation_targets)
    return fit_variants(base, train, validation, settings)


def _shared_out(
    vocabulary: Vocabulary, classes: Sequence[str], teacher: Floats, directions: Floats
) -> Mask:
    """Each class's own concepts. A free one goes to the class whose name is nearest, and a class
    that is still without takes the nearest few."""
    near = (teacher - teacher.mean(axis=0)) @ unit_rows(directions.astype(float)).T
    own, [free] = own_concepts(vocabulary, classes), own_concepts(vocabulary, [ANY_CLASS])
    own |= free & (near == near.max(axis=0))
    return np.where(own.any(axis=1, keepdims=True), own, top_mask(near, LEAST_CONCEPTS))


def hold_out(photos: Sequence[Photo], encoder: Encoder, seed: int) -> tuple[Samples, ...]:
    """Unlabelled photos to train on, to validate on, and none to test on."""
    samples = Samples(encoder, photos, np.zeros(len(photos), int))
    # A seed of its own, or this draw would follow any earlier one that chose the photos.
    held_out = samples.mask(round(VALIDATION_SHARE * len(samples)), f"held out {seed}")
    return samples.where(~held_out), samples.where(held_out), samples.drawn(0, seed)


def imagine(
    real: Samples,
    statistics: FeatureStatistics,
    teacher: Floats,
    directions: Floats,
    own: Mask,
    count: int,
    rng: np.random.Generator,
) -> Floats:
    """`count` for each class: a real photo, with its own class taken out and another put in."""
    # Photos move along the covariance; the identity's half reaches what these photos never showed.
    size = len(statistics.mean)
    spread = statistics.covariance + np.trace(statistics.covariance) / size * np.eye(size)
    names = teacher - teacher.mean(axis=0)
    gain = (names @ spread * names).sum(axis=1, keepdims=True)
    toward_name, toward_concept = names @ spread / gain, directions @ spread / gain.mean()

    lift = ((real.features - statistics.mean) * names[real.labels]).sum(axis=1, keepdims=True)
    backgrounds = real.features - lift * toward_name[real.labels]
    imagined = []
    for name, listed in zip(toward_name, own, strict=True):
        shown = rng.dirichlet(np.full(listed.sum(), 0.25), count)
        pull = NAME_PULL * name + CONCEPT_PULL * shown @ toward_concept[listed]
        imagined.append(rng.choice(backgrounds, count) + np.median(lift) * pull)
    return np.concatenate(imagined)
