"""Hybrid Post-hoc CBM (Yuksekgonul et al., ICLR 2023)."""

from dataclasses import replace

import numpy as np

from fvlc_core.arrays import Floats
from fvlc_core.concepts.cav import ConceptExamples, fit_cavs
from fvlc_core.concepts.vocabulary import concepts_of, embed_concepts
from fvlc_core.config import Options, Supervision
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.encoders.cache import encode_all
from fvlc_core.encoders.encoder import Encoder
from fvlc_core.models.checkpoint import Checkpoint
from fvlc_core.models.layers import Change, ConceptMap, FeatureStatistics, Head, Hybrid
from fvlc_core.stability.metrics import balanced_accuracy
from fvlc_core.training.calibration import Parts, package
from fvlc_core.training.methods import Method
from fvlc_core.training.pipeline import Concepts
from fvlc_core.training.solvers import ElasticNet, fit_head, fit_probe, targets_for
from fvlc_core.training.splits import Splits, truth


def train_pcbm(splits: Splits, concepts: Concepts, options: Options) -> Checkpoint:
    return package(fit_parts(splits, concepts, options)[0], splits, options)


def fit_parts(splits: Splits, concepts: Concepts, options: Options) -> tuple[Parts, ConceptMap]:
    train, (names, taught_by, bank) = splits.train, _bank(splits, concepts)
    concept_map = ConceptMap.along(bank, FeatureStatistics.of(train.features))
    head = fit_head(
        train.features,
        concept_map,
        targets_for(train.labels, len(splits.classes), balanced=True),
        np.ones((len(splits.classes), len(names)), bool),
        ElasticNet(options.sparsity),
        train.encoder.device,
    )
    return Parts(names, taught_by, bank, Change(), head), concept_map


def _bank(splits: Splits, concepts: Concepts) -> tuple[list[str], Supervision, Floats]:
    train = splits.train
    if isinstance(concepts, ConceptLabels):
        cavs = fit_cavs(train.features, truth(concepts, train, splits))
        return list(concepts.concepts), "labels", cavs.astype(np.float16)
    if isinstance(concepts, ConceptExamples):
        cavs = _from_examples(concepts, train.encoder)
        return list(concepts.positives), "examples", cavs.astype(np.float16)
    names = concepts_of(concepts)
    return names, "words", embed_concepts(train.encoder, names)


def _from_examples(examples: ConceptExamples, backbone: Encoder) -> Floats:
    """A concept with no negatives of its own is set against the other concepts' examples."""
    sides = [*examples.positives.values(), *examples.negatives.values()]
    photos = {photo.digest: photo for side in sides for photo in side}
    rows = {digest: row for row, digest in enumerate(photos)}
    labels = np.full((len(photos), len(examples.positives)), np.nan, np.float32)
    for column, name in zip(labels.T, examples.positives, strict=True):
        column[[rows[photo.digest] for photo in examples.negatives[name]] or slice(None)] = 0
        column[[rows[photo.digest] for photo in examples.positives[name]]] = 1
    return fit_cavs(encode_all(backbone, list(photos.values())), labels)


METHOD = Method(
    "Post-hoc CBM",
    "A sparse head on a bank of concept vectors, from words, labels or example photos.",
    train_pcbm,
    learns_from=("words", "labels", "examples"),
    groups=("Head", "Filters"),
)


def train_hybrid(splits: Splits, concepts: Concepts, options: Options) -> Checkpoint:
    """The PCBM keeps its answers, and a residual head on the raw features learns what it misses.

    On its training photos a PCBM is so sure that little is left to learn from. So it is also tried
    with its logits halved, and the validation photos choose.
    """
    (parts, concept_map), validation = fit_parts(splits, concepts, options), splits.validation

    def with_residual(head: Head) -> Checkpoint:
        residual = fit_probe(
            splits.train,
            validation,
            len(splits.classes),
            balanced=True,
            on_top_of=lambda features: head(concept_map(features)),
        )
        # The bias takes its mean, so an average photo has no residual.
        head = Head(head.weights, head.bias + residual(concept_map.mean))
        hybrid = replace(parts, adjustment=Hybrid(residual.weights), head=head)
        return package(hybrid, splits, options)

    def accuracy(checkpoint: Checkpoint) -> float:
        answers = checkpoint.bottleneck("base").logits(validation.features).argmax(axis=1)
        return float(balanced_accuracy(answers, validation.labels))

    return max(map(with_residual, [parts.head, parts.head.at_temperature(2)]), key=accuracy)


METHOD = replace(
    METHOD,
    title="PCBM-h",
    about="A Post-hoc CBM, and a residual that no concept explains.",
    train=train_hybrid,
)
