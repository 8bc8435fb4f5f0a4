"""Label-free CBM (Oikarinen et al., ICLR 2023), from labelled photos or from class names alone."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor
from torch.nn.functional import linear

from fvlc_core.arrays import Floats, Indices, Mask, top_mask, unit_rows
from fvlc_core.concepts.filters import MIN_PHOTOS_FOR_RELIABILITY, cubed
from fvlc_core.concepts.vocabulary import (
    ANY_CLASS,
    Vocabulary,
    concepts_of,
    embed_classes,
    embed_concepts,
    own_concepts,
)
from fvlc_core.config import Options
from fvlc_core.encoders.devices import fast_kernels
from fvlc_core.encoders.encoder import Encoder
from fvlc_core.encoders.samples import FeatureSamples, Samples
from fvlc_core.errors import FvlcError, some
from fvlc_core.models.layers import (
    ConceptLayer,
    FeatureStatistics,
    Head,
    Projection,
    as_array,
    infer,
)
from fvlc_core.progress import track
from fvlc_core.stability.metrics import balanced_accuracy
from fvlc_core.training.calibration import Fitted
from fvlc_core.training.fvlc import FvlcLosses, fit_change
from fvlc_core.training.fvlc_plus import fit_fvlc_plus
from fvlc_core.training.methods import Method
from fvlc_core.training.solvers import ElasticNet, activations_of, fit_head, targets_for
from fvlc_core.training.splits import Splits
from fvlc_core.training.supervision import teacher_for

CANDIDATES = 15
TRIAL_PHOTOS, MAX_ACCURACY_LOST = 3000, 0.02

PROJECTION_STEPS, CHECK_EVERY, PROJECTION_LEARNING_RATE = 1000, 50, 1e-3

# At its own scale of 100, zero-shot CLIP is right more often than it says.
LOGIT_SCALE, JUDGE_SCALE = 130, 155
# No class gets more real photos than synthetic ones, which caps the pull of whatever the
# unlabelled photos happen to show most.
SYNTHETIC_PER_CLASS, MAX_SYNTHETIC = 40, 14_000
MIN_CONCEPTS = 3
# How far a synthetic photo lies toward its class's name and toward some of its concepts, in
# units of how far a real photo lies toward its best class.
NAME_PULL, CONCEPT_PULL = 0.6, 0.7
FULL_PENALTY_CLASSES = 30
# The exact fit grows with the square of the classes. Here, it takes as long as one in batches.
MAX_EXACT_CLASSES, BATCH_SIZE = 100, 256

log = logging.getLogger(__name__)


def fit_label_free(splits: Splits, vocabulary: Vocabulary, options: Options) -> Fitted:
    """Label-free CBM (Oikarinen et al., ICLR 2023), with its FVLC and FVLC+ variants.

    The activations are standardise(T f(x)), and the logits W activations + b, with W sparse. If the
    encoder f reads text, T holds the concepts' embeddings. If not, T is fitted so that T f(x)
    follows a teacher's cosines between the photo and the concepts.
    """
    train, statistics = splits.train, FeatureStatistics.of(splits.train.features)
    fit_base = _from_labels if splits.labelled else _from_names
    fitted = fit_base(splits, vocabulary, statistics, options)
    base, head = fitted.concept_layer, fitted.head
    assert isinstance(base, Projection)

    directions = as_array(base.directions)
    losses = FvlcLosses(directions, statistics, head, options, train.encoder.device)
    change = fit_change(losses, train.features - statistics.mean, options.seed)
    variants: dict[str, ConceptLayer] = {
        "fvlc": Projection.along((directions + change).astype(np.float16), statistics)
    }
    if not train.can_be_perturbed:
        log.warning("FVLC+ is fitted on perturbed photos, so a model of features alone has none.")
        return replace(fitted, variants=variants)

    is_free = isinstance(train, FeatureSamples)  # Their copies ship.
    paired = train.drawn(len(train) if is_free else options.pairs_among(len(train)), options.seed)
    validation = splits.validation
    if fitted.validation_targets is not None:
        validation = replace(validation, labels=fitted.validation_targets.argmax(axis=1))
    if plus := fit_fvlc_plus(base, head, statistics, paired, validation, options):
        variants["fvlc-plus"] = plus
    else:
        log.warning("No filter kept the base model's answers, so this model has no FVLC+.")
    return replace(fitted, variants=variants, reference=paired)


def _from_labels(
    splits: Splits, vocabulary: Vocabulary, statistics: FeatureStatistics, options: Options
) -> Fitted:
    """The vocabulary says which concepts each class may use."""
    classes, train, validation = splits.classes, splits.train, splits.validation
    teacher, concepts = teacher_for(train.encoder, options), concepts_of(vocabulary)
    directions = texts = embed_concepts(teacher, concepts)
    kept, is_own_teacher = np.ones(len(concepts), bool), teacher is train.encoder
    if not is_own_teacher:
        directions, kept = _taught_directions(splits, teacher, concepts, statistics, options)
    layer = Projection.along(directions[kept], statistics)

    targets = targets_for(train.labels, len(classes), options.class_weights == "balanced")
    in_photos = infer(layer, targets.T @ train.features / targets.sum(axis=0)[:, None])
    names = embed_classes(teacher, classes)
    by_name = (names - names.mean(axis=0)) @ unit_rows(texts[kept].astype(float)).T
    own, free = (own_concepts(vocabulary, each)[:, kept] for each in (classes, [ANY_CLASS]))
    allowed = (plausible(by_name, in_photos, None) & free) | plausible(by_name, in_photos, own)

    def fit(borrowed: int, rows: Mask | slice = slice(None)) -> Head:
        usable = allowed | top_mask(in_photos, borrowed)
        activations = activations_of(layer, train.features[rows])
        return fit_head(activations, targets[rows], usable, _net(options), train.encoder.device)

    borrowed = options.most_borrowed
    if options.borrowing == "as-needed":
        rows, held_out = train.mask(TRIAL_PHOTOS, options.seed), infer(layer, validation.features)
        borrowed = fewest_needed(lambda n: fit(n, rows), borrowed, held_out, validation.labels)
    return Fitted(
        list(compress(concepts, kept)),
        layer,
        fit(borrowed),
        reads_words=is_own_teacher,
        teacher="" if is_own_teacher else teacher.name,
        head_features=train.features if is_own_teacher else None,
        settings={"borrowed": borrowed},
    )


def _net(options: Options) -> ElasticNet:
    """Its ridge spreads a class's weight over several concepts that people can check."""
    return ElasticNet(options.sparsity, options.l1_ratio, max_steps=options.head_steps)


def fewest_needed(
    fit: Callable[[int], Head], limit: int, activations: Floats, labels: Indices
) -> int:
    """The fewest borrowed concepts that cost little accuracy, since a class's own read best."""

    def accuracy(count: int) -> float:
        return float(balanced_accuracy(infer(fit(count), activations).argmax(axis=1), labels))

    if limit == 0 or (own := accuracy(0)) >= 1 - MAX_ACCURACY_LOST:
        return 0
    enough = accuracy(limit) - MAX_ACCURACY_LOST
    return 0 if own >= enough else limit // 4 if accuracy(limit // 4) >= enough else limit


def plausible(by_name: Floats, in_photos: Floats, listed: Mask | None) -> Mask:
    """Classes x concepts: those nearest to a class's name, and those highest in its photos.

    A class's own list takes their place if the photos bear it out: a "mouse" may be no rodent.
    """
    named, seen = top_mask(by_name, CANDIDATES), top_mask(in_photos, CANDIDATES)
    if listed is None:
        return np.asarray(named | seen)
    return np.where((listed & seen).any(axis=1, keepdims=True), listed, named | seen)


@dataclass(frozen=True, eq=False)
class Taught:
    """Photos as the encoder's features, and the teacher's cosine with each concept."""

    features: Floats
    cosines: Floats


def _taught_directions(
    splits: Splits,
    teacher: Encoder,
    concepts: Sequence[str],
    statistics: FeatureStatistics,
    options: Options,
) -> tuple[Floats, Mask]:
    """Each concept's direction, and whether that follows the teacher on the validation photos."""
    texts = embed_concepts(teacher, concepts).astype(np.float32)
    train, validation = (
        Taught(samples.features, samples.read("pooled", teacher) @ texts.T)
        for samples in (splits.train, splits.validation)
    )
    # From a ridge regression. The paper's random start would stay random where photos are few.
    covariance, centred = statistics.covariance, train.features - statistics.mean
    ridge = (covariance.diagonal().mean() + 1e-12) * np.eye(len(covariance))
    start = np.linalg.solve(covariance + ridge, centred.T @ train.cosines).T
    directions, scores = fit_projection(train, validation, unit_rows(start), teacher.device)
    kept = scores >= options.least_reliability
    if len(splits.validation) < MIN_PHOTOS_FOR_RELIABILITY:
        kept[:] = True
    if kept.sum() < 2:
        raise FvlcError(
            f"{splits.train.encoder.name} learned {kept.sum()} of the {len(kept)} concepts from "
            "the teacher. Add photos, or lower least_reliability."
        )
    if dropped := list(map(repr, compress(concepts, ~kept))):
        log.warning("Dropped (not learned from the teacher, %d): %s", len(dropped), some(dropped))
    return directions.astype(np.float16), kept


def fit_projection(
    train: Taught, validation: Taught, start: Floats, device: torch.device
) -> tuple[Floats, Floats]:
    """Each concept's direction, and its cubed cosine with the teacher on the validation photos."""
    inputs, held_out, wanted, expected, weights = (
        torch.tensor(array, dtype=torch.float32, device=device)
        for array in (train.features, validation.features, train.cosines, validation.cosines, start)
    )
    wanted, expected = cubed(wanted), cubed(expected)

    def validated() -> Tensor:
        return (cubed(held_out @ weights.detach().T) * expected).sum(dim=0).cpu()

    best, best_scores = weights.clone(), validated()
    optimiser = torch.optim.Adam([weights.requires_grad_()], PROJECTION_LEARNING_RATE)
    for step in track(range(1, PROJECTION_STEPS + 1), "Fitting the projection", "step"):
        optimiser.zero_grad()
        with fast_kernels(device):
            (-(cubed(linear(inputs, weights)) * wanted).sum(dim=0).mean()).backward()
        optimiser.step()
        if step % CHECK_EVERY == 0:
            if (scores := validated()).mean() <= best_scores.mean():
                break
            best, best_scores = weights.detach().clone(), scores
    return unit_rows(best.cpu().numpy()), best_scores.numpy()


def _from_names(
    splits: Splits, vocabulary: Vocabulary, statistics: FeatureStatistics, options: Options
) -> Fitted:
    """The head learns to give the encoder's zero-shot answers from each class's own concepts.

    Most classes have no photo, so they are taught on synthetic features.
    """
    classes, train, encoder = splits.classes, splits.train, splits.train.encoder
    if teacher_for(encoder, options) is not encoder:
        raise FvlcError("From class names alone, the encoder is its own teacher. Name no other.")
    concepts = concepts_of(vocabulary)
    names, directions = embed_classes(encoder, classes), embed_concepts(encoder, concepts)
    own = shared_out(vocabulary, classes, names, directions)

    rng = np.random.default_rng(options.seed)
    count = min(SYNTHETIC_PER_CLASS, MAX_SYNTHETIC // len(classes))
    real = [rng.permutation(train.features[train.labels == n])[:count] for n in range(len(classes))]
    synthetic = synthetic_features(train, statistics, names, directions, own, count, rng)
    features = np.concatenate([*real, synthetic])
    targets = softmax(LOGIT_SCALE * features @ names.T, axis=1)
    # The judge sees both views. Through one, it would share base's mistakes and favour it.
    judged = splits.validation.read("two-view")[:, : encoder.size]

    layer = Projection.along(directions, statistics)
    in_batches = len(classes) > MAX_EXACT_CLASSES and options.head_solver == "auto"
    net = replace(
        _net(options),
        # A class's share of the loss falls as classes are added, so its penalty has to fall too.
        strength=options.sparsity * min(1, FULL_PENALTY_CLASSES / len(classes)),
        batch_size=BATCH_SIZE if in_batches else None,
    )
    return Fitted(
        concepts,
        layer,
        fit_head(activations_of(layer, features), targets, own, net, encoder.device),
        reads_words=True,
        head_features=features,
        validation_targets=softmax(JUDGE_SCALE * judged @ names.T, axis=1),
    )


def shared_out(
    vocabulary: Vocabulary, classes: Sequence[str], names: Floats, directions: Floats
) -> Mask:
    """Each class's own concepts. A free one goes to the class whose name is nearest, and a class
    that is still without takes the nearest few."""
    near = (names - names.mean(axis=0)) @ unit_rows(directions.astype(float)).T
    own, [free] = own_concepts(vocabulary, classes), own_concepts(vocabulary, [ANY_CLASS])
    own |= free & (near == near.max(axis=0))
    return np.where(own.any(axis=1, keepdims=True), own, top_mask(near, MIN_CONCEPTS))


def synthetic_features(
    real: Samples,
    statistics: FeatureStatistics,
    names: Floats,
    directions: Floats,
    own: Mask,
    count: int,
    rng: np.random.Generator,
) -> Floats:
    """`count` for each class: a real photo, with its own class taken out and another put in."""
    # Photos move along the covariance; the identity's half reaches what these photos never showed.
    size = len(statistics.mean)
    spread = statistics.covariance + np.trace(statistics.covariance) / size * np.eye(size)
    names = names - names.mean(axis=0)
    gain = (names @ spread * names).sum(axis=1, keepdims=True)
    toward_name, toward_concept = names @ spread / gain, directions @ spread / gain.mean()

    lift = ((real.features - statistics.mean) * names[real.labels]).sum(axis=1, keepdims=True)
    backgrounds = real.features - lift * toward_name[real.labels]
    synthetic = []
    for name, listed in zip(toward_name, own, strict=True):
        shown = rng.dirichlet(np.full(listed.sum(), 0.25), count)
        pull = NAME_PULL * name + CONCEPT_PULL * shown @ toward_concept[listed]
        synthetic.append(rng.choice(backgrounds, count) + np.median(lift) * pull)
    return np.concatenate(synthetic)


METHODS = {
    "label-free": Method(
        "Label-free CBM",
        "Needs no concept labels, and fits FVLC and FVLC+ too.",
        fit_label_free,
        learns_from=("words",),
        groups=("Head", "Label-free", "FVLC", "Filters"),
        needs_photos=False,
    )
}
