"""Post-hoc CBMs (Yuksekgonul et al., ICLR 2023): a sparse head on a bank of concept vectors."""

from dataclasses import replace

import numpy as np

from fvlc_core.arrays import Floats
from fvlc_core.concepts.cav import ConceptExamples, fit_cavs
from fvlc_core.concepts.vocabulary import concepts_of, embed_concepts
from fvlc_core.config import Options
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.encoders.cache import encode_all
from fvlc_core.encoders.encoder import Encoder
from fvlc_core.models.layers import FeatureStatistics, Head, LinearResidual, Projection, infer
from fvlc_core.stability.metrics import balanced_accuracy
from fvlc_core.training.calibration import Fitted
from fvlc_core.training.methods import Method
from fvlc_core.training.solvers import ElasticNet, activations_of, fit_head, fit_probe, targets_for
from fvlc_core.training.splits import Splits
from fvlc_core.training.supervision import Concepts, supervision_of, truth


def fit_pcbm(splits: Splits, concepts: Concepts, options: Options) -> Fitted:
    """PCBM (Yuksekgonul et al., ICLR 2023): logits = W standardise(C f(x)) + b, with W sparse.

    Each row of C is a concept's CAV, or the embedding of its words.
    """
    train, (names, bank) = splits.train, _bank(splits, concepts)
    layer = Projection.along(bank.astype(np.float16), FeatureStatistics.of(train.features))
    head = fit_head(
        activations_of(layer, train.features),
        targets_for(train.labels, len(splits.classes), balanced=True),
        np.ones((len(splits.classes), len(names)), bool),
        ElasticNet(options.sparsity),
        train.encoder.device,
    )
    return Fitted(names, layer, head, reads_words=supervision_of(concepts) == "words")


def fit_hybrid(splits: Splits, concepts: Concepts, options: Options) -> Fitted:
    """PCBM-h (Yuksekgonul et al., ICLR 2023): a PCBM's logits + R f(x), fitted to what it misses.

    On its training photos a PCBM is so sure that little is left to learn from. So it is also tried
    with its logits halved, and the validation photos choose.
    """
    pcbm, validation = fit_pcbm(splits, concepts, options), splits.validation
    mean = splits.train.features.mean(axis=0)

    def with_residual(head: Head) -> tuple[float, Fitted]:
        def logits(features: Floats) -> Floats:
            return infer(head, infer(pcbm.concept_layer, features))

        probe = fit_probe(splits.train, validation, len(splits.classes), True, on_top_of=logits)
        answers = (logits(validation.features) + infer(probe, validation.features)).argmax(axis=1)
        # The bias takes its mean, so an average photo has no residual.
        centred = Head(head.weight, head.biases + infer(probe, mean))
        hybrid = replace(pcbm, head=centred, residual=LinearResidual(probe.weight, mean))
        return balanced_accuracy(answers, validation.labels), hybrid

    tried = map(with_residual, [pcbm.head, pcbm.head.at_temperature(2)])
    return max(tried, key=lambda scored: scored[0])[1]


def _bank(splits: Splits, concepts: Concepts) -> tuple[list[str], Floats]:
    train = splits.train
    if isinstance(concepts, ConceptLabels):
        return list(concepts.concepts), fit_cavs(train.features, truth(concepts, train, splits))
    if isinstance(concepts, ConceptExamples):
        return list(concepts.positives), _from_examples(concepts, train.encoder)
    return (names := concepts_of(concepts)), embed_concepts(train.encoder, names)


def _from_examples(examples: ConceptExamples, encoder: Encoder) -> Floats:
    """A concept with no negatives of its own is set against the other concepts' examples."""
    sides = [*examples.positives.values(), *examples.negatives.values()]
    photos = {photo.digest: photo for side in sides for photo in side}
    rows = {digest: row for row, digest in enumerate(photos)}
    labels = np.full((len(photos), len(examples.positives)), np.nan, np.float32)
    for column, name in zip(labels.T, examples.positives, strict=True):
        column[[rows[photo.digest] for photo in examples.negatives[name]] or slice(None)] = 0
        column[[rows[photo.digest] for photo in examples.positives[name]]] = 1
    return fit_cavs(encode_all(encoder, list(photos.values())), labels)


METHODS = {
    "pcbm": Method(
        "Post-hoc CBM",
        "A sparse head on a bank of concept vectors, from words, labels or example photos.",
        fit_pcbm,
        learns_from=("words", "labels", "examples"),
        groups=("Head", "Filters"),
    ),
    "pcbm-h": Method(
        "PCBM-h",
        "A Post-hoc CBM, and a residual that no concept explains.",
        fit_hybrid,
        learns_from=("words", "labels", "examples"),
        groups=("Head", "Filters"),
    ),
}
