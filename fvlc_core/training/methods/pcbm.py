"""Post-hoc CBMs (Yuksekgonul et al., ICLR 2023): a sparse head on a bank of concept vectors."""

import numpy as np

from fvlc_core.arrays import Floats
from fvlc_core.concepts.cavs import fit_cavs
from fvlc_core.concepts.embedding import embed_concepts
from fvlc_core.concepts.lists import concepts_of
from fvlc_core.data.concept_examples import ConceptExamples
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.encoders.backbone import Backbone
from fvlc_core.encoders.cache import encode_all
from fvlc_core.encoders.clip import as_clip
from fvlc_core.models.adjustments import Change
from fvlc_core.models.bottleneck import ConceptMap, FeatureStatistics
from fvlc_core.models.checkpoint import Checkpoint
from fvlc_core.options import Options, Teacher
from fvlc_core.training.concepts import Concepts
from fvlc_core.training.methods import Method
from fvlc_core.training.packaging import Parts, package
from fvlc_core.training.sparse import ElasticNet, fit_head, targets_for
from fvlc_core.training.splits import Splits
from fvlc_core.training.supervision import truth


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
        train.backbone.device,
    )
    return Parts(names, taught_by, bank, Change(), head), concept_map


def _bank(splits: Splits, concepts: Concepts) -> tuple[list[str], Teacher, Floats]:
    train = splits.train
    if isinstance(concepts, ConceptLabels):
        cavs = fit_cavs(train.features, truth(concepts, train, splits))
        return list(concepts.concepts), "labels", cavs.astype(np.float16)
    if isinstance(concepts, ConceptExamples):
        cavs = _from_examples(concepts, train.backbone)
        return list(concepts.positives), "examples", cavs.astype(np.float16)
    names = concepts_of(concepts)
    return names, "words", embed_concepts(as_clip(train.backbone), names)


def _from_examples(examples: ConceptExamples, backbone: Backbone) -> Floats:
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
