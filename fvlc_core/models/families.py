"""The parts that CBM, CEM and PCBM-h have in place of, or beside, a linear concept map.

Their arithmetic uses only what NumPy and torch share, so training and attacks run this same code.
"""

from dataclasses import dataclass, replace
from math import e

import numpy as np

from fvlc_core.arrays import Floats, project
from fvlc_core.models.adjustments import Adjustment
from fvlc_core.models.bottleneck import ConceptMap, FeatureStatistics, Head

LEAK = 0.01


def sigmoid(logits: Floats) -> Floats:
    odds_against: Floats = e ** -logits.clip(-50, 50)
    return 1 / (1 + odds_against)


@dataclass(frozen=True, eq=False)
class ProbabilityMap:
    """Gives the probability that each concept is present."""

    linear: ConceptMap
    bias: Floats

    def __call__(self, features: Floats) -> Floats:
        return sigmoid(self.linear(features) + self.bias)


@dataclass(frozen=True, eq=False)
class Logistic(Adjustment):
    """A supervised CBM (Koh et al. 2020): each direction is a logistic regression's."""

    concept_bias: Floats

    def concept_map(self, directions: Floats, statistics: FeatureStatistics) -> ProbabilityMap:
        linear = ConceptMap(directions.astype(float), statistics.mean)
        return ProbabilityMap(linear, self.concept_bias)


@dataclass(frozen=True, eq=False)
class EmbeddingMap:
    """Gives each concept a present and an absent embedding, and from those its probability."""

    shared: ConceptMap
    generator: Floats  # A row for each number of each embedding.
    generator_bias: Floats  # Concepts x both embeddings, the present one first.
    scorer: Floats  # One for all concepts.
    scorer_bias: Floats

    def embeddings(self, features: Floats) -> Floats:
        flat = project(self.shared(features), self.generator)
        linear: Floats = (
            flat.reshape(*flat.shape[:-1], *self.generator_bias.shape) + self.generator_bias
        )
        rectified: Floats = linear.clip(min=0)
        return LEAK * linear + (1 - LEAK) * rectified

    def scores(self, embeddings: Floats) -> Floats:
        weighed: Floats = (embeddings * self.scorer).sum(-1)
        return weighed + self.scorer_bias

    def __call__(self, features: Floats) -> Floats:
        return sigmoid(self.scores(self.embeddings(features)))


def mix(embeddings: Floats, probabilities: Floats) -> Floats:
    """p x present + (1 - p) x absent, for each concept."""
    size = embeddings.shape[-1] // 2
    present, absent = embeddings[..., :size], embeddings[..., size:]
    return absent + probabilities[..., None] * (present - absent)


@dataclass(frozen=True, eq=False)
class EmbeddingBypass:
    """What a photo's embeddings add by differing from the usual ones, which the head holds."""

    concept_map: EmbeddingMap
    usual: Floats
    readout: Floats  # Classes x concepts x embedding size.

    def __call__(self, features: Floats, activations: Floats) -> Floats:
        mixed = mix(self.concept_map.embeddings(features) - self.usual, activations)
        flat = mixed.reshape(*mixed.shape[:-2], -1)
        return project(flat, self.readout.reshape(len(self.readout), -1))

    def slopes(self, features: Floats) -> Floats:
        return gains(self.readout, self.concept_map.embeddings(features) - self.usual)


def gains(readout: Floats, embeddings: Floats) -> Floats:
    """Classes x concepts: how much a logit rises as a probability goes from 0 to 1."""
    present, absent = np.split(embeddings, 2, axis=-1)
    return np.asarray((readout * (present - absent)).sum(axis=-1))


@dataclass(frozen=True, eq=False)
class Embeddings(Adjustment):
    """A CEM (Espinosa Zarlenga et al. 2022). Its directions are a layer that all concepts share."""

    generator: Floats
    generator_bias: Floats
    scorer: Floats
    scorer_bias: Floats
    usual: Floats  # The mean embeddings of the training photos.
    readout: Floats

    def concept_map(self, directions: Floats, statistics: FeatureStatistics) -> EmbeddingMap:
        parts = self.generator, self.generator_bias, self.scorer, self.scorer_bias
        shared = ConceptMap(directions.astype(float), statistics.mean)
        return EmbeddingMap(shared, *(part.astype(float) for part in parts))

    def bypass(
        self, directions: Floats, statistics: FeatureStatistics, head: Head, temperature: float
    ) -> EmbeddingBypass:
        # A class stops reading a concept's embeddings once its weight is pruned.
        readout = self.readout.astype(float) * (head.weights != 0)[..., None] / temperature
        return EmbeddingBypass(self.concept_map(directions, statistics), self.usual, readout)

    def among(self, classes: list[int]) -> "Embeddings":
        return replace(self, readout=self.readout[classes])


@dataclass(frozen=True, eq=False)
class ResidualBypass:
    linear: ConceptMap

    def __call__(self, features: Floats, activations: Floats) -> Floats:
        return self.linear(features)

    def slopes(self, features: Floats) -> Floats:
        return np.zeros(())


@dataclass(frozen=True, eq=False)
class Hybrid(Adjustment):
    """PCBM-h (Yuksekgonul et al. 2023): a second head reads the raw features."""

    residual: Floats  # Classes x features.

    def concept_map(self, directions: Floats, statistics: FeatureStatistics) -> ConceptMap:
        return ConceptMap.along(directions, statistics)

    def bypass(
        self, directions: Floats, statistics: FeatureStatistics, head: Head, temperature: float
    ) -> ResidualBypass:
        weights = self.residual.astype(float) / temperature
        return ResidualBypass(ConceptMap(weights, statistics.mean))

    def among(self, classes: list[int]) -> "Hybrid":
        return Hybrid(self.residual[classes])


FAMILIES = (Logistic, Embeddings, Hybrid)
