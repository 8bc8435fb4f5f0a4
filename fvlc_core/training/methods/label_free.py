"""Label-free CBM (Oikarinen et al., ICLR 2023), with CLIP as its own backbone."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy.special import softmax
from torch.nn.functional import linear

from fvlc_core.arrays import Floats, Indices, Mask, top_mask, unit_rows
from fvlc_core.concepts.filters import cubed
from fvlc_core.concepts.vocabulary import (
    ANY_CLASS,
    Vocabulary,
    concepts_of,
    embed_classes,
    embed_concepts,
    own_concepts,
)
from fvlc_core.config import OBJECTIVES, Options
from fvlc_core.data.photos import Photo, fingerprints
from fvlc_core.data.splits import VALIDATION_SHARE
from fvlc_core.encoders.devices import fast_kernels
from fvlc_core.encoders.encoder import Encoder
from fvlc_core.encoders.samples import Samples, StoredSamples
from fvlc_core.models.card import Card
from fvlc_core.models.checkpoint import Checkpoint, Variant
from fvlc_core.models.layers import (
    Adjustment,
    Change,
    ConceptMap,
    FeatureStatistics,
    Filter,
    Head,
    Marks,
)
from fvlc_core.progress import track
from fvlc_core.stability.attacks import Pgd
from fvlc_core.stability.metrics import balanced_accuracy
from fvlc_core.training.calibration import (
    fit_least_support,
    fit_temperature,
    support_ratio,
    typical_support,
)
from fvlc_core.training.fvlc import FvlcLosses, FvlcSettings, fit_change
from fvlc_core.training.fvlc_plus import (
    Guard,
    PairedSettings,
    PairStatistics,
    encode_pairs,
    shipped_statistics,
    split_features,
    steadiest,
)
from fvlc_core.training.methods import Method
from fvlc_core.training.solvers import ElasticNet, fit_head, targets_for
from fvlc_core.training.splits import Splits

# Fewer validation photos say too little, so training photos make up the number.
MIN_GUARD_PHOTOS = 200
RANKING_PAIRS = 300

STEPS, CHECK_EVERY, LEARNING_RATE = 1000, 50, 1e-3

# At its own scale of 100, zero-shot CLIP is right more often than it says.
LOGIT_SCALE, JUDGE_SCALE = 130, 155
# No class gets more real photos than imagined ones, which caps the pull of whatever the unlabelled
# photos happen to show most.
IMAGINED_PER_CLASS, MAX_IMAGINED = 40, 14_000
MIN_CONCEPTS = 3
# How far an imagined photo lies toward its class's name and toward some of its concepts, in
# units of how far a real photo lies toward its best class.
NAME_PULL, CONCEPT_PULL = 0.6, 0.7
FULL_PENALTY_CLASSES = 30
# The exact fit's time grows with the square of the classes, so more are fitted in batches.
MAX_EXACT_CLASSES, BATCH_SIZE = 100, 256

CANDIDATES = 15
TRIAL_PHOTOS, MAX_ACCURACY_LOST = 3000, 0.02

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingSettings:
    seed: int = 0
    head: ElasticNet = ElasticNet()
    balanced: bool = False  # Whether each class weighs the same, however few its photos.
    borrowed: int = 0  # How many of the concepts highest in its photos any class may also use.
    only_if_needed: bool = False  # Whether it borrows fewer, if the validation photos allow.
    fvlc: FvlcSettings = FvlcSettings()
    paired: PairedSettings = PairedSettings()
    # The share of validation photos, those with the least support, that are said to fit no class.
    doubted_share: float = 0.05


@dataclass(frozen=True, eq=False)
class BaseModel:
    classes: Sequence[str]
    concepts: Sequence[str]
    directions: Floats
    statistics: FeatureStatistics
    head: Head
    lessons: Floats  # The features that the head was fitted on.
    validation_targets: Floats  # Each validation photo's chance of being each class.

    @cached_property
    def activations(self) -> ConceptMap:
        return ConceptMap.along(self.directions, self.statistics)


def fit_variants(
    base: BaseModel, train: Samples, validation: Samples, settings: TrainingSettings
) -> Checkpoint:
    """The head stays frozen: a variant changes the concept map, and is calibrated alone."""
    encoder, paired = train.encoder, train.drawn(settings.paired.most_photos, settings.seed)
    losses = FvlcLosses(base.directions, base.statistics, base.head, settings.fvlc, encoder.device)
    change = fit_change(losses, train.features - base.statistics.mean, settings.seed)
    adjustments: dict[str, Adjustment] = {
        "base": Change(),
        "fvlc": Change(change.astype(np.float16)),
    }
    if plus := _fit_plus(base, paired, validation, settings):
        adjustments["fvlc-plus"] = plus
    card = Card(
        description=f"{len(base.classes)} classes, learned from {len(train):,} photos.",
        method="label-free",
        encoder=encoder.name,
        preprocessing=encoder.preprocessing.description,
        variants=tuple(adjustments),
        seed=settings.seed,
        settings=asdict(settings),
        classes=tuple(base.classes),
        concepts=tuple(base.concepts),
    )
    variants = {
        name: _calibrated(adjustments[name], base, paired, validation, settings)
        for name in track(card.variants, "Calibrating", "variant")
    }
    seen = (fingerprints(samples.photos) for samples in (train, validation))
    return Checkpoint(card, base.directions, base.statistics, base.head, variants, *seen)


def _fit_plus(
    base: BaseModel, paired: Samples, validation: Samples, settings: TrainingSettings
) -> Filter | None:
    # Where fine texture is what matters, the softened view alone can break the guards.
    for views in (2, 1):
        found = _fit_filter(base, paired, validation, views, settings)
        if found and (views > 1 or found.firm > 0):  # One view, unfiltered, is base itself.
            return found
    log.warning("No filter kept the base model's answers, so this model has no FVLC+.")
    return None


def _fit_filter(
    base: BaseModel, paired: Samples, validation: Samples, views: int, settings: TrainingSettings
) -> Filter | None:
    encoder, options = paired.encoder, settings.paired
    clean, copies = encode_pairs(paired, options.copies, settings.seed, views)
    statistics = PairStatistics.of(clean, copies)
    if shipped := shipped_statistics(encoder.name):
        share = options.shipped_weight / (options.shipped_weight + len(paired))
        statistics = statistics.mixed_with(shipped, share)
    unfiltered = split_features(statistics, clean, encoder.size, options)
    if views == 1:  # Then the statistics of all the training photos apply, not only of a sample.
        unfiltered = replace(unfiltered, statistics=base.statistics.along(unfiltered.basis))
    ranking, guard = paired.mask(RANKING_PAIRS, "ranking"), _guard(base, paired, validation, views)
    guard = replace(guard, balanced=settings.balanced)
    return steadiest(
        unfiltered, base.directions, (clean[ranking], copies[0][ranking]), guard, options
    )


def _guard(base: BaseModel, paired: Samples, validation: Samples, views: int) -> Guard:
    extra = paired.mask(max(0, MIN_GUARD_PHOTOS - len(validation)), "guard")
    plain, read = (np.concatenate([validation.read(v), paired.read(v)[extra]]) for v in (1, views))
    labels = np.concatenate([base.validation_targets.argmax(axis=1), paired.labels[extra]])
    return Guard(read, base.activations(plain), labels, base.head)


def _calibrated(
    adjustment: Adjustment,
    base: BaseModel,
    paired: Samples,
    validation: Samples,
    settings: TrainingSettings,
) -> Variant:
    concept_map = adjustment.concept_map(base.directions, base.statistics)
    held_out, usual = (concept_map(s.features_for(adjustment)) for s in (validation, paired))
    temperature = fit_temperature(base.head(held_out), base.validation_targets, validation.groups)
    head = base.head.at_temperature(temperature)
    ratio = support_ratio(head, base.activations(paired.features), usual)
    typical = typical_support(head, base.lessons, base.activations) * ratio
    least_support = fit_least_support(head, typical, held_out, settings.doubted_share)
    return Variant(
        adjustment, Marks.percentiles(usual).astype(np.float32), temperature, least_support
    )


def settings_for(options: Options, splits: Splits) -> TrainingSettings:
    lambdas = options.lambda1, options.lambda2, options.lambda3, options.lambda4
    used, stored = OBJECTIVES[options.objective], isinstance(splits.train, StoredSamples)
    settings = TrainingSettings(
        options.seed,
        # Half ridge, which spreads a class's weight over several concepts that people can check.
        ElasticNet(options.sparsity, alpha=0.5, most_steps=500),
        balanced=True,
        borrowed=options.most_borrowed,
        only_if_needed=True,
        fvlc=FvlcSettings(
            tuple(weight * (number in used) for number, weight in enumerate(lambdas, 1)),
            options.k1,
            options.k2,
            Pgd(options.delta_radius, options.attack_steps),
            Pgd(options.rho_radius, options.attack_steps),
            options.steps,
            learning_rate=options.learning_rate,
        ),
        paired=PairedSettings(
            len(splits.train) if stored else options.pairs_among(len(splits.train))
        ),
    )
    if splits.labelled:
        return settings
    # The fewer the classes, the more of the stock photos show none of them.
    return replace(settings, doubted_share=max(0.2, 0.8 - len(splits.classes) / 500))


@dataclass(frozen=True, eq=False)
class Lessons:
    """Photos as the backbone's features, and the teacher's cosine with each concept."""

    features: Floats
    cosines: Floats


def fit_projection(
    train: Lessons, validation: Lessons, seed: int, device: torch.device
) -> tuple[Floats, Floats]:
    """Each concept's direction, and its cubed cosine with the teacher on the validation photos."""
    inputs, held_out, wanted, expected = (
        torch.tensor(array, dtype=torch.float32, device=device)
        for array in (train.features, validation.features, train.cosines, validation.cosines)
    )
    wanted, expected, size = cubed(wanted), cubed(expected), inputs.shape[1]
    start = torch.rand(wanted.shape[1], size, generator=torch.Generator().manual_seed(seed))
    weights = ((2 * start - 1) / size**0.5).to(device).requires_grad_()
    optimiser = torch.optim.Adam([weights], LEARNING_RATE)
    best, best_scores = weights.detach(), torch.full((len(weights),), -1.0)
    for step in track(range(1, STEPS + 1), "Fitting the projection", "step"):
        optimiser.zero_grad()
        with fast_kernels(device):
            (-(cubed(linear(inputs, weights)) * wanted).sum(dim=0).mean()).backward()
        optimiser.step()
        if step % CHECK_EVERY == 0:
            scores = (cubed(held_out @ weights.detach().T) * expected).sum(dim=0).cpu()
            if scores.mean() <= best_scores.mean():
                break
            best, best_scores = weights.detach().clone(), scores
    return unit_rows(best.cpu().numpy()), best_scores.numpy()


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
        batch_size=BATCH_SIZE if classes > MAX_EXACT_CLASSES else None,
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
    count = min(IMAGINED_PER_CLASS, MAX_IMAGINED // len(classes))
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
    return np.where(own.any(axis=1, keepdims=True), own, top_mask(near, MIN_CONCEPTS))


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


def train_any(splits: Splits, vocabulary: Vocabulary, options: Options) -> Checkpoint:
    encoder, settings = splits.train.encoder, settings_for(options, splits)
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

    if most == 0 or (own := accuracy(0)) >= 1 - MAX_ACCURACY_LOST:
        return 0
    enough = accuracy(most) - MAX_ACCURACY_LOST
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
