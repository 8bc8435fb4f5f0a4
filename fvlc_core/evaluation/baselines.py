"""What a model's accuracy should be read beside."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fvlc_core.arrays import Floats, Indices, Mask
from fvlc_core.concepts.embedding import embed_classes
from fvlc_core.data.draws import MOST_VALIDATION_PHOTOS, VALIDATION_SHARE
from fvlc_core.data.examples import Example
from fvlc_core.encoders.cache import encode_photos
from fvlc_core.encoders.clip import Encoder
from fvlc_core.errors import FvlcError, ImageError
from fvlc_core.models.bottleneck import ConceptMap, FeatureStatistics, Head
from fvlc_core.models.seen_photos import read_seen_photos
from fvlc_core.stability.intervals import Figures
from fvlc_core.stability.protocol import Trial
from fvlc_core.stability.samples import Samples
from fvlc_core.training.probe import fit_probe
from fvlc_core.training.sparse import ElasticNet, fit_head, targets_for

NET = ElasticNet(most_steps=400)


@dataclass(frozen=True, eq=False)
class Baseline:
    name: str
    head: Head
    concept_map: ConceptMap | None = None

    def answers(self, features: Floats) -> Indices:
        inputs = self.concept_map(features) if self.concept_map else features
        return np.asarray(self.head(inputs).argmax(axis=1))


@dataclass(frozen=True, eq=False)
class Teaching:
    """The labelled photos that baselines learn from."""

    samples: Samples
    tuning: Mask  # Those that choose the probe's ridge.
    about: str

    @classmethod
    def on(cls, samples: Samples, seed: int) -> "Teaching":
        count = min(MOST_VALIDATION_PHOTOS, max(1, round(VALIDATION_SHARE * len(samples))))
        return cls(
            samples, samples.mask(count, f"baselines {seed}"), f"{len(samples):,} other photos"
        )


def fair_teaching(trial: Trial, others: Sequence[Example]) -> Teaching | None:
    """The model's own photos if they can be had, or else at least as many others, or else none.

    A baseline that learned from fewer photos than the model did would flatter it.
    """
    model = trial.variants["base"]
    checkpoint, measured = model.checkpoint, set(trial.samples.labels)
    had = len(checkpoint.fitted_on) + len(checkpoint.tuned_on)
    recorded = read_seen_photos(model.card)
    # A photo that was deleted or changed is still at hand while its features are cached.
    outputs = encode_photos(model.encoder, [example.photo for example in recorded])
    if recorded and not any(isinstance(output, ImageError) for output in outputs):
        own = [example for example in recorded if example.label in model.classes]
        tuning = np.array([example.split == "validation" for example in own])
        if tuning.any():
            samples = Samples.of(model.encoder, own, model.classes)
            return Teaching(samples, tuning, f"the model's own {len(own):,} photos")
    samples = Samples.of(model.encoder, others, model.classes)
    if checkpoint.knows_photos and len(samples) >= max(had, 2) and measured <= set(samples.labels):
        return Teaching.on(samples, trial.seed)
    return None


def measure_baselines(
    trial: Trial, teaching: Teaching | None = None, concepts_per_class: int | None = None
) -> dict[str, Figures]:
    model, features = trial.variants["base"], trial.samples.features
    rows: dict[str, Figures] = {}
    if isinstance(encoder := model.encoder, Encoder):
        answers = (features @ embed_classes(encoder, model.classes).T).argmax(axis=1)
        rows["zero-shot"] = trial.scorer.accuracies(answers)
    for baseline in fit_baselines(trial, teaching, concepts_per_class) if teaching else ():
        rows[baseline.name] = figures = dict(trial.scorer.accuracies(baseline.answers(features)))
        if baseline.concept_map:
            figures["concepts_per_class"] = baseline.head.concepts_per_class
    return rows


def fit_baselines(
    trial: Trial, teaching: Teaching, concepts_per_class: int | None
) -> Iterator[Baseline]:
    """Random directions can match real concepts in a dense head, so they get a head as sparse."""
    model, samples, tuning = trial.variants["base"], teaching.samples, teaching.tuning
    classes, balanced = len(model.classes), bool(model.card.settings.get("balanced"))
    probe = fit_probe(samples.where(~tuning), samples.where(tuning), classes, balanced)
    yield Baseline("linear probe", probe)

    measured = set(trial.samples.photos)  # They may be the validation photos.
    samples = samples.where(np.array([photo not in measured for photo in samples.photos]))
    targets = targets_for(samples.labels, classes, balanced)

    def refit(concept_map: ConceptMap, allowed: Mask) -> Head:
        return fit_head(samples.features, concept_map, targets, allowed, NET, model.encoder.device)

    def thinned(baseline: Baseline, concept_map: ConceptMap, count: int) -> Baseline:
        head = baseline.head
        for kept in (2 * count, count):  # In two rounds, so that the survivors can make up.
            if np.count_nonzero(head.weights, axis=1).max() > kept:
                head = refit(concept_map, head.strongest(kept))
        return replace(baseline, head=head)

    checkpoint, statistics = model.checkpoint, FeatureStatistics.of(samples.features)
    rng = np.random.default_rng(trial.seed)
    directions = rng.normal(size=(len(model.concepts), model.encoder.size))
    chance = ConceptMap.along(directions, statistics)
    dense = refit(chance, np.ones(checkpoint.head.weights.shape, bool))
    as_sparse = max(1, round(checkpoint.head.concepts_per_class))
    random = thinned(Baseline("random concepts", dense, chance), chance, as_sparse)
    yield random
    if concepts_per_class:
        if model.bottleneck.gives_probabilities or model.bottleneck.bypass:
            raise FvlcError(
                f"Only a linear model can be cut down, and {model.card.method} is none."
            )
        real, cut = ConceptMap.along(checkpoint.directions, statistics), concepts_per_class
        yield thinned(Baseline(f"base, {cut} a class", checkpoint.head, real), real, cut)
        yield thinned(replace(random, name=f"random, {cut} a class"), chance, cut)
