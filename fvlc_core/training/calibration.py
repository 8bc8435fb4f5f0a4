"""From what a method fitted to a checkpoint whose confidence and rejections can be trusted."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from fvlc_core.arrays import Floats, Indices
from fvlc_core.config import Options, Supervision
from fvlc_core.data.photos import fingerprints
from fvlc_core.encoders.pretrained import is_published
from fvlc_core.encoders.samples import Samples
from fvlc_core.models.card import Card
from fvlc_core.models.checkpoint import Checkpoint, Variant
from fvlc_core.models.explanation import Calibration, concept_scores, rounded_down
from fvlc_core.models.layers import ConceptLayer, FeatureStatistics, Head, Residual, infer
from fvlc_core.models.model import Bottleneck
from fvlc_core.progress import track
from fvlc_core.stability.metrics import beats_chance
from fvlc_core.training.methods import settings_used
from fvlc_core.training.solvers import targets_for
from fvlc_core.training.splits import Splits

REFERENCE_PHOTOS = 3000
PHOTOS_AT_ONCE = 1000
# Only logits that are all but equal reach an end of this range.
MIN_TEMPERATURE, MAX_TEMPERATURE = 1e-4, 1e8
# Confidence is 1 / classes only where the logits are all equal, and no concept would count.
OVER_A_GUESS = 1.02


@dataclass(frozen=True, eq=False)
class Fitted:
    """What a method gives. Most need only the first three fields."""

    concepts: Sequence[str]
    concept_layer: ConceptLayer
    head: Head
    residual: Residual | None = None
    # Steadier layers under the same head, by variant: "fvlc", then "fvlc-plus".
    variants: Mapping[str, ConceptLayer] = field(default_factory=dict)
    # Whether its layers read along the encoder's directions for the concepts' words.
    reads_words: bool = False
    teacher: str = ""  # The encoder whose reading of those words it learned, if that is another.
    # The training photos that its layers have read, if it would cost more to read others.
    reference: Samples | None = None
    # The features that the head was fitted on, if its concepts can tell whether a class fits.
    head_features: Floats | None = None
    # Where there are no labels, each validation photo's chance of being each class.
    validation_targets: Floats | None = None
    settings: Mapping[str, object] = field(default_factory=dict)  # Those that it chose itself.


def calibrate(
    fitted: Fitted, splits: Splits, taught_by: Supervision, options: Options
) -> Checkpoint:
    """Each variant is calibrated alone, from its activations on the held-out photos."""
    train, encoder = splits.train, splits.train.encoder
    layers = {"base": fitted.concept_layer, **fitted.variants}
    chosen = {"encoder": encoder.name, "rejected_share": _rejected_share(splits, options)}
    card = Card(
        description=f"{len(splits.classes)} classes, learned from {len(train):,} photos.",
        method=options.method,
        taught_by=taught_by,
        reads_words=fitted.reads_words,
        teacher=fitted.teacher,
        score="lead" if fitted.head_features is None else "concepts",
        encoder=encoder.name,
        encoder_sha256="" if is_published(encoder.name) else encoder.weights_sha256,
        preprocessing=asdict(encoder.preprocessing),
        variants=tuple(layers),
        seed=options.seed,
        settings={**settings_used(options), **chosen, **fitted.settings},
        classes=tuple(splits.classes),
        concepts=tuple(fitted.concepts),
    )
    statistics = FeatureStatistics.of(train.features)
    reference = fitted.reference or train.drawn(REFERENCE_PHOTOS, options.seed)
    rejected_share, variants = card.settings["rejected_share"], {}
    for name in track(card.variants, "Calibrating", "variant"):
        activations = infer(layers[name], reference.read_by(layers[name]))
        bottleneck = Bottleneck(
            card.classes,
            card.concepts,
            layers[name],
            fitted.head,
            fitted.residual,
            _ranges(layers[name], activations, card),
            statistics,
        )
        variant = _calibrated(bottleneck, fitted, splits.validation, reference, rejected_share)
        variants[name] = replace(variant, adapter=encoder.adapter)
    fitted_on, tuned_on = fingerprints(train.photos), fingerprints(splits.validation.photos)
    return Checkpoint(card, statistics, fitted.head, fitted.residual, variants, fitted_on, tuned_on)


def _rejected_share(splits: Splits, options: Options) -> float:
    """The fewer the classes, the more of the photos that ship show none of them."""
    of_all_sorts = max(0.2, 0.8 - len(splits.classes) / 500) if splits.are_stock else 0
    return max(options.rejected_share, of_all_sorts)


def _ranges(layer: ConceptLayer, activations: Floats, card: Card) -> Calibration:
    """It rejects nothing yet."""
    mean: Floats = np.zeros(activations.shape[1])
    lowest, absent, present, highest = np.percentile(activations, [0, 5, 95, 100], axis=0)
    if layer.gives_probabilities:
        lowest, absent, present, highest = mean, mean, mean + 1, mean + 1
        mean = activations.mean(axis=0)
    min_scores = np.zeros(len(card.classes))
    return Calibration(
        lowest, absent, present, highest, mean, min_scores, card.score, layer.gives_probabilities
    )


def _calibrated(
    bottleneck: Bottleneck,
    fitted: Fitted,
    validation: Samples,
    reference: Samples,
    rejected_share: float,
) -> Variant:
    layer, classes = bottleneck.concept_layer, len(bottleneck.classes)
    held_out = bottleneck.read(validation.read_by(layer))
    logits, targets = bottleneck.logits(*held_out), fitted.validation_targets
    if targets is None:
        targets = targets_for(validation.labels, classes)
    temperature = fit_temperature(logits, targets, validation.groups)
    head = fitted.head.at_temperature(temperature)
    typical: Floats = np.ones(classes)
    if fitted.head_features is not None:
        base, own = (infer(each, reference.read_by(each)) for each in (fitted.concept_layer, layer))
        typical = typical_scores(head, fitted.concept_layer, fitted.head_features)
        typical *= score_ratios(head, base, own)
    scores = bottleneck.calibration.scores(
        head.weights,
        held_out.activations,
        logits * bottleneck.temperatures(held_out.features) / temperature,
        bottleneck.distances(held_out.features),
    )
    # Weibull's quantile is unbiased for a new photo, where NumPy's default would reject more.
    share = np.quantile(scores / typical[logits.argmax(axis=1)], rejected_share, method="weibull")
    calibration = replace(bottleneck.calibration, min_scores=rounded_down(typical * share))
    return Variant(layer, calibration, temperature)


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


def typical_scores(head: Head, layer: ConceptLayer, features: Floats) -> Floats:
    """For each class, its score in the photos that taught it, but no more than most classes'.

    It is low for a class whose concepts stand out little even there, such as "person".
    """
    # In parts, since every concept of every photo at once could take gigabytes.
    parts = np.array_split(features, 1 + len(features) // PHOTOS_AT_ONCE)
    measured = [_scores_and_answers(head, infer(layer, rows)) for rows in parts]
    scores, answers = map(np.concatenate, zip(*measured, strict=True))
    typical = np.full(head.out_features, np.median(scores))
    for answer in np.unique(answers):
        typical[answer] = np.median(scores[answers == answer])
    return np.asarray(np.minimum(typical, np.median(typical)).clip(min=1e-3))


def score_ratios(head: Head, base: Floats, variant: Floats) -> Floats:
    """For each class, how a variant scales its score, from both's activations on some photos.

    A filter draws alike concepts together, so a fruit's own stand out less among other fruits'.
    """
    before, base_answers = _scores_and_answers(head, base)
    after, answers = _scores_and_answers(head, variant)
    logs, agreed = np.log(after.clip(min=0.05) / before.clip(min=0.05)), answers == base_answers
    # As if each class had one more photo, and an ordinary one.
    sums = np.bincount(answers, agreed * (logs - np.median(logs)), head.out_features)
    return np.asarray(np.exp(sums / (np.bincount(answers, agreed, head.out_features) + 1)))


def _scores_and_answers(head: Head, activations: Floats) -> tuple[Floats, Indices]:
    logits = infer(head, activations)
    return concept_scores(head.weights, activations, logits), logits.argmax(axis=1)
