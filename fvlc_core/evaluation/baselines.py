"""What a model's accuracy should be read beside."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fvlc_core.arrays import Floats, Indices, Mask
from fvlc_core.concepts.embedding import embed_classes
from fvlc_core.data.draws import MOST_VALIDATION_PHOTOS, VALIDATION_SHARE
from fvlc_core.encoders.clip import Encoder
from fvlc_core.errors import FvlcError
from fvlc_core.models.bottleneck import ConceptMap, FeatureStatistics, Head
from fvlc_core.models.model import Model
from fvlc_core.stability.protocol import Trial, accuracies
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


def measure_baselines(
    trial: Trial, folds: Sequence[tuple[Samples, Mask]], concepts_per_class: int | None = None
) -> dict[str, dict[str, Floats | float]]:
    """Each fold gives photos to fit the baselines on, and marks the trial's that they answer."""
    model, features = trial.variants["base"], trial.samples.features
    answers, sizes = {}, {}
    if isinstance(encoder := model.encoder, Encoder):
        answers["zero-shot"] = (features @ embed_classes(encoder, model.classes).T).argmax(axis=1)
    for teaching, asked in folds:
        for baseline in fit_baselines(model, teaching, concepts_per_class, trial.seed):
            given = answers.setdefault(baseline.name, np.zeros(len(features), int))
            given[asked] = baseline.answers(features[asked])
            if baseline.concept_map:
                sizes[baseline.name] = {"concepts_per_class": baseline.head.concepts_per_class}
    labels, mean = trial.samples.labels, trial.bootstrap.mean
    return {
        name: {**accuracies(answers[name], labels, mean), **sizes.get(name, {})} for name in answers
    }


def fit_baselines(
    model: Model, teaching: Samples, concepts_per_class: int | None, seed: int
) -> Iterator[Baseline]:
    """Random directions can match real concepts in a dense head, so they get a head as sparse."""
    count = min(MOST_VALIDATION_PHOTOS, max(1, round(VALIDATION_SHARE * len(teaching))))
    tuning = teaching.mask(count, f"baselines {seed}")
    train, classes = teaching.where(~tuning), len(model.classes)
    balanced = bool(model.card.settings.get("balanced"))
    yield Baseline("linear probe", fit_probe(train, teaching.where(tuning), classes, balanced))

    targets = targets_for(teaching.labels, classes, balanced)

    def refit(concept_map: ConceptMap, allowed: Mask) -> Head:
        return fit_head(teaching.features, concept_map, targets, allowed, NET, model.encoder.device)

    def thinned(baseline: Baseline, concept_map: ConceptMap, count: int) -> Baseline:
        head = baseline.head
        for kept in (2 * count, count):  # In two rounds, so that the survivors can make up.
            if np.count_nonzero(head.weights, axis=1).max() > kept:
                head = refit(concept_map, head.strongest(kept))
        return replace(baseline, head=head)

    checkpoint, statistics = model.checkpoint, FeatureStatistics.of(teaching.features)
    directions = np.random.default_rng(seed).normal(size=(len(model.concepts), model.encoder.size))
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
