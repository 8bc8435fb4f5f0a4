"""Grounded concepts, from labelled photos or from class names alone."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, compress

import numpy as np
from scipy.special import softmax

from fvlc_core.arrays import Floats, Mask, top_mask, unit_rows
from fvlc_core.concepts.vocabulary import (
    SHORT_PROMPT,
    Vocabulary,
    concepts_of,
    embed_classes,
    embed_concepts,
    names_for,
    own_concepts,
)
from fvlc_core.config import Options
from fvlc_core.encoders.encoder import pooled_part
from fvlc_core.encoders.samples import FeatureSamples, Samples
from fvlc_core.errors import FvlcError, some
from fvlc_core.models.grounding import NO_PART, Grounded, OverallLook
from fvlc_core.models.layers import FeatureStatistics, Head, as_array, infer
from fvlc_core.training.background import Background, some_patches
from fvlc_core.training.calibration import Fitted
from fvlc_core.training.fvlc import FvlcLosses, fit_change
from fvlc_core.training.fvlc_plus import MIN_GUARD_PHOTOS, Guard, PairStatistics
from fvlc_core.training.locator import locator_from
from fvlc_core.training.methods import Method
from fvlc_core.training.methods.label_free import shared_out
from fvlc_core.training.solvers import ElasticNet, fit_head, targets_for
from fvlc_core.training.splits import Splits

# A class may also use the concepts that stand out most in its own photos.
BORROWED = 30
L1_RATIO, HEAD_STEPS = 0.1, 500
# The head also learns from copies of each photo with these shares of its concepts corrected.
CORRECTED_SHARES = (0.3, 1.0)

# From names: the logits' scale before calibration, and the zero-shot score's weight among them.
LOGIT_SCALE, LOOK_WEIGHT = 6.0, 0.018
JUDGE_SCALE, MIN_TEMPERATURE = 100, 0.3

FVLC_PHOTOS = 100
# FVLC+'s shrinkage, and how many patches a concept is averaged over. The steadiest comes first.
FILTERS = ((4, 8), (2, 8), (1, 8), (0.5, 8), (1, 3), (0.5, 3), (0, 3))
LOWERINGS = np.arange(0, 1.5, 0.05)
RIDGE = 0.2
# Looser than Label-free's guards: a concept that shows in few photos has little detail to measure.
MIN_DETAIL, MAX_LOST = 0.7, 0.02

log = logging.getLogger(__name__)


def fit_grounded(splits: Splits, vocabulary: Vocabulary, options: Options) -> Fitted:
    """Grounded concepts, with their FVLC and FVLC+ variants.

    Each activation is tanh(evidence at its place) x its plausibility, and 0 where it has no place.
    Patches meet words as in MaskCLIP (Zhou et al., ECCV 2022). The logits are W activations + b,
    with W sparse and never negative. From names alone they also take in the zero-shot score,
    and each photo has its own temperature.
    """
    if isinstance(splits.train, FeatureSamples):
        raise FvlcError("Grounded concepts need the photos themselves. Choose label-free.")
    background = Background.of(splits.train.encoder)
    if splits.marks:
        background = replace(
            background, locator=locator_from(splits.marks, splits.train, options.seed)
        )
    fit_base = _from_labels if splits.labelled else _from_names
    fitted = fit_base(splits, vocabulary, background, options)
    base, train = fitted.concept_layer, splits.train
    assert isinstance(base, Grounded)

    variants = {"fvlc": _fvlc(base, fitted.head, train.drawn(FVLC_PHOTOS, options.seed), options)}
    validation = splits.validation
    if fitted.validation_targets is not None:
        validation = replace(validation, labels=fitted.validation_targets.argmax(axis=1))
    reference = train.drawn(max(MIN_GUARD_PHOTOS - len(validation), 20), "guard")
    if plus := _fvlc_plus(base, fitted, background, (validation, reference), options):
        variants["fvlc-plus"] = plus
    else:
        log.warning("No filter kept the base model's answers, so this model has no FVLC+.")
    return replace(fitted, variants=variants, reference=reference, reads_words=True)


def _from_labels(
    splits: Splits, vocabulary: Vocabulary, background: Background, options: Options
) -> Fitted:
    train, concepts, classes = splits.train, concepts_of(vocabulary), splits.classes
    names = embed_classes(train.encoder, classes, SHORT_PROMPT)
    own = shared_out(vocabulary, classes, names, embed_concepts(train.encoder, concepts))
    contexts = _contexts(concepts, classes, own)
    layer = Grounded.of(train.encoder, contexts, background.ordinary, background.locator)
    activations = infer(layer, train.read_by(layer))
    targets = targets_for(train.labels, len(classes), balanced=True)
    means = targets.T @ activations / targets.sum(axis=0)[:, None]
    if not (means.any(axis=1)).all():
        unseen = [repr(name) for name, row in zip(classes, means, strict=True) if not row.any()]
        log.warning("No concept shows in any photo of %s. Add concepts that do.", some(unseen))

    listed = own_concepts(vocabulary, classes)
    allowed = listed | top_mask(means - means.mean(axis=0), BORROWED)
    copies = corrected_copies(activations, listed[train.labels], options.seed)
    net = ElasticNet(options.sparsity, L1_RATIO, max_steps=HEAD_STEPS)
    repeated = np.tile(targets, (len(copies), 1))
    head = fit_head(np.concatenate(copies), repeated, allowed, net, train.encoder.device)
    return Fitted(concepts, layer, head)


def _contexts(concepts: Sequence[str], classes: Sequence[str], own: Mask) -> dict[str, list[str]]:
    return {name: list(compress(classes, has)) for name, has in zip(concepts, own.T, strict=True)}


def corrected_copies(activations: Floats, listed: Mask, seed: int) -> list[Floats]:
    """The photos as they are, and as a person might correct them: toward their class's list.

    A head that never met the values 0 and 1 in their place would not heed such corrections.
    """
    rng, has_list = np.random.default_rng(seed), listed.any(axis=1, keepdims=True)
    chosen = (has_list & (rng.random(listed.shape) < share) for share in CORRECTED_SHARES)
    return [activations, *(np.where(mask, listed, activations) for mask in chosen)]


def _from_names(
    splits: Splits, vocabulary: Vocabulary, background: Background, options: Options
) -> Fitted:
    """No photo teaches the head. A class weighs its own concepts, and the rarer ones more."""
    encoder, concepts, classes = splits.train.encoder, concepts_of(vocabulary), splits.classes
    called = list(map(names_for, classes))
    owners = np.repeat(np.arange(len(classes)), list(map(len, called)))
    every_name = embed_classes(encoder, list(chain(*called)), SHORT_PROMPT)
    names = unit_rows(np.stack([every_name[owners == n].sum(axis=0) for n in range(len(classes))]))
    own = shared_out(vocabulary, classes, names, embed_concepts(encoder, concepts))
    directions = unit_rows(every_name - background.typical_name)
    contexts = _contexts(concepts, classes, own)
    layer = Grounded.of(
        encoder, contexts, background.ordinary, background.locator, (directions, own[owners])
    )
    rarity = np.log((1 + len(classes)) / own.sum(axis=0).clip(min=1))
    head = Head(
        LOGIT_SCALE * unit_rows(own * np.sqrt(rarity)).astype(np.float16), np.zeros(len(own))
    )

    # On one scale for any classes, so that close ones do not inflate their small differences.
    unit = np.linalg.norm(names - background.typical_name, axis=1).mean()
    scale = LOGIT_SCALE * LOOK_WEIGHT / (unit * background.ordinary.spreads[1])
    weights = (scale * (names - names.mean(axis=0))).astype(np.float16)
    # The judge sees both views. Through one, it would share base's mistakes and favour it.
    judged = splits.validation.read("two-view-patches", summarise=_pooled)
    return Fitted(
        concepts,
        layer,
        head,
        OverallLook(weights, np.zeros(encoder.size), MIN_TEMPERATURE),
        validation_targets=softmax(JUDGE_SCALE * judged @ names.T, axis=1),
    )


def _pooled(features: Floats) -> Floats:
    return features[:, 0]


def _fvlc(base: Grounded, head: Head, photos: Samples, options: Options) -> Grounded:
    """The paper's four losses, on each patch's scores for the concepts' words."""
    patches = photos.read("patches", summarise=some_patches)[:, 1:].reshape(-1, photos.encoder.size)
    directions, count = as_array(base.directions).copy(), head.in_features
    per_score = Head(head.weight / base.thresholds.width, head.bias)
    statistics = FeatureStatistics.of(patches)
    losses = FvlcLosses(directions[:count], statistics, per_score, options, photos.encoder.device)
    moved = directions[:count] + fit_change(losses, patches - statistics.mean, options.seed)
    directions[:count] = _as_spread(moved, directions[:count], statistics.covariance)
    return base.replace(directions=directions.astype(np.float16))


def _fvlc_plus(
    base: Grounded,
    fitted: Fitted,
    background: Background,
    guarding: tuple[Samples, ...],
    options: Options,
) -> Grounded | None:
    """Two views, and the steadiest of `FILTERS` that passes the guards. None if none does."""

    def summaries(layer: Grounded) -> Floats:
        return np.concatenate([samples.read_by(layer) for samples in guarding])

    features, labels = summaries(base), np.concatenate([s.labels for s in guarding])
    seen, pooled = infer(base, features), pooled_part(features, base.means.shape[1])
    looks = 0 if fitted.residual is None else pooled @ as_array(fitted.residual.weight).T
    guard = Guard(seen, labels, fitted.head, options.min_overlap, True, MIN_DETAIL, MAX_LOST, looks)
    for shrinkage, patches in FILTERS:
        layer = filtered(base, background, shrinkage).with_thresholds(patches=patches)
        layer, activations = _as_sensitive(layer, summaries(layer), int(np.count_nonzero(seen)))
        if guard.passes(activations):
            return layer
    return None


def _as_sensitive(layer: Grounded, summaries: Floats, visible: int) -> tuple[Grounded, Floats]:
    """Averaging flattens every peak, so the threshold falls until `visible` concepts show again.

    Gives that layer, and its activations for these photos.
    """
    is_thing = np.append(np.zeros(layer.means.shape[1]), layer.located.numpy() == NO_PART)
    for lowering in LOWERINGS:
        activations = infer(layer, summaries + lowering * is_thing)
        if np.count_nonzero(activations) >= visible:
            break
    return layer.with_thresholds(thing=layer.thresholds.thing - float(lowering)), activations


def filtered(base: Grounded, background: Background, shrinkage: float) -> Grounded:
    """The filter is linear, so it is folded into the directions."""

    def through(directions: Floats, pairs: PairStatistics) -> Floats:
        signal, noise = (
            matrix + RIDGE * matrix.diagonal().mean() * np.eye(len(matrix))
            for matrix in (pairs.signal, pairs.noise)
        )
        damped = np.linalg.solve(signal + shrinkage * noise, signal @ directions.T).T
        return _as_spread(damped, directions, pairs.signal).astype(np.float16)

    patches, pooled = background.pairs
    layer = base.replace(
        directions=through(as_array(base.directions), patches),
        names=through(as_array(base.names), pooled),
    )
    layer.reads = "two-view-patches"
    return layer


def _as_spread(new: Floats, old: Floats, covariance: Floats) -> Floats:
    """Scaled so that each scores as widely as the old one, and the same thresholds hold."""
    before, after = ((rows @ covariance * rows).sum(axis=1, keepdims=True) for rows in (old, new))
    return np.asarray(new * np.sqrt(before / after.clip(min=1e-30)))


METHODS = {
    "grounded": Method(
        "Grounded",
        "Reads each concept at a place in the photo, and says when it is not visible.",
        fit_grounded,
        learns_from=("words",),
        groups=("Head", "FVLC", "Filters"),
        needs_photos=False,
        reads="patches",
    )
}
