"""The parts that CBM, CEM and PCBM-h have in place of, or beside, a linear concept map.

Their arithmetic uses only what NumPy and torch share, so training and attacks run this same code.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import e
from typing import NamedTuple, Protocol, Self, TypeAlias

import numpy as np
import scipy
from scipy.special import softmax

from fvlc_core.arrays import Floats, Indices, Mask, project, top_indices, top_mask, unit_rows

# Keeps a concept that never varied in training from dividing by zero.
SMALLEST_VARIANCE = 1e-8

Reader: TypeAlias = Callable[[Floats], Floats]  # From features to activations.
Decider: TypeAlias = Callable[[Floats], Floats]  # From activations to logits.

LEAK = 0.01


@dataclass(frozen=True, eq=False)
class FeatureStatistics:
    """Enough about the training photos to standardise any linear function of their features."""

    mean: Floats
    covariance: Floats

    @classmethod
    def of(cls, features: Floats) -> "FeatureStatistics":
        covariance = np.atleast_2d(np.cov(features, rowvar=False, bias=True))
        return cls(features.mean(axis=0, dtype=float), covariance.astype(np.float32))

    def along(self, basis: Floats) -> "FeatureStatistics":
        """Those of `features @ basis.T`."""
        basis = basis.astype(float)
        return FeatureStatistics(
            basis @ self.mean, (basis @ self.covariance @ basis.T).astype(np.float32)
        )

    def remoteness(self, features: Floats) -> Floats:
        """The squared distance from the mean, where that of the training photos averages 1."""
        offsets = features[..., : len(self.mean)] - self.mean
        return np.asarray(np.square(offsets).sum(axis=-1) / (self.covariance.trace() + 1e-12))

    def is_familiar(self, features: Floats) -> Mask:
        """False for a photo that is twice as far from the mean as the training photos are.

        To a model of skin lesions, a cat can score like a mole, but it lies far from any.
        """
        return np.asarray(self.remoteness(features) <= 4)


@dataclass(frozen=True, eq=False)
class ConceptMap:
    """Gives each concept's activation, in standard deviations from its training mean."""

    weights: Floats  # Concepts x features.
    mean: Floats

    @classmethod
    def along(cls, directions: Floats, statistics: FeatureStatistics) -> "ConceptMap":
        directions = directions.astype(float)
        variance = (directions @ statistics.covariance * directions).sum(axis=1, keepdims=True)
        return cls(directions / np.sqrt(variance.clip(min=SMALLEST_VARIANCE)), statistics.mean)

    def __call__(self, features: Floats) -> Floats:
        return project(features - self.mean, self.weights)


@dataclass(frozen=True, eq=False)
class SteadyMap:
    """FVLC+'s map: a light filter for the concepts that stand out in a photo, a firm one else."""

    basis: Floats
    light: ConceptMap
    firm: ConceptMap
    threshold: float

    def __call__(self, features: Floats) -> Floats:
        components = project(features, self.basis)
        return blend(self.light(components), self.firm(components), self.threshold)


def blend(light: Floats, firm: Floats, threshold: float) -> Floats:
    """All `light` from the threshold up, and all `firm` from two standard deviations under it."""
    share: Floats = (1 + (light - threshold) / 2).clip(0, 1)
    return firm + share * (light - firm)


@dataclass(frozen=True, eq=False)
class Head:
    weights: Floats  # Classes x concepts.
    bias: Floats

    @property
    def concepts_per_class(self) -> float:
        return float(np.count_nonzero(self.weights) / len(self.weights))

    def __call__(self, activations: Floats) -> Floats:
        return project(activations, self.weights) + self.bias

    def strongest(self, count: int) -> Mask:
        """Marks each class's `count` largest weights."""
        return np.asarray(top_mask(np.abs(self.weights), count) & (self.weights != 0))

    def most_alike(self, count: int) -> Indices:
        """The classes, in order, that have most in common with the one that shares most."""
        rows = scipy.sparse.csr_array(unit_rows(self.weights))
        alike = (rows @ rows.T).toarray()
        nearest = top_indices(alike, count)
        return np.sort(nearest[np.take_along_axis(alike, nearest, axis=1).sum(axis=1).argmax()])

    def at_temperature(self, temperature: float) -> "Head":
        return Head(self.weights / temperature, self.bias / temperature)

    def support(self, activations: Floats) -> Floats:
        """How well the best class fits: low for a photo of none of the classes.

        Probability alone only ranks the classes, so it is joined by how far the best class's own
        concepts stand out: their weighted mean activation over the root mean square of all.
        """
        logits = self(activations)
        weights = self.weights[logits.argmax(axis=-1)]
        scale = np.abs(weights).sum(axis=-1) * np.sqrt(np.square(activations).mean(axis=-1))
        standing = (weights * activations).sum(axis=-1) / scale.clip(min=1e-12)
        return np.asarray(standing * np.sqrt(softmax(logits, axis=-1).max(axis=-1)))


@dataclass(frozen=True, eq=False)
class Marks:
    """Where each concept's activation lay over the training photos."""

    lowest: Floats
    absent: Floats
    present: Floats
    highest: Floats
    usual: Floats | float = 0  # The mean, which is 0 unless the activations are probabilities.

    @staticmethod
    def percentiles(activations: Floats) -> Floats:
        return np.percentile(activations, [0, 5, 95, 100], axis=0)


class Bypass(Protocol):
    """A way from the features to the logits that the activations do not wholly account for."""

    def __call__(self, features: Floats, activations: Floats) -> Floats:
        """What it adds to the logits. That is linear in the activations."""

    def slopes(self, features: Floats) -> Floats:
        """For one photo, what it adds to the head's weights."""


@dataclass(frozen=True, eq=False)
class BypassedHead:
    head: Head
    bypass: Bypass
    features: Floats

    def __call__(self, activations: Floats) -> Floats:
        return self.head(activations) + self.residual(self.features, activations)


class Reading(NamedTuple):
    """All that the last step needs of one photo, or of rows of them."""

    features: Floats
    activations: Floats


@dataclass(frozen=True, eq=False)
class Bottleneck:
    """One variant of a model, without its encoder."""

    classes: tuple[str, ...]
    concepts: tuple[str, ...]
    concept_map: Reader
    head: Head
    marks: Marks
    least_support: Floats  # One a class.
    bypass: Bypass | None = None
    gives_probabilities: bool = False  # If not, activations are in standard deviations.
    judged_by: FeatureStatistics | None = None  # If so, `support` does not go by the concepts.

    def read(self, features: Floats) -> Reading:
        return Reading(features, self.concept_map(features))

    def decider(self, features: Floats) -> Decider:
        """The last step, for these photos."""
        return BypassedHead(self.head, self.residual, features) if self.residual else self.head

    def logits(self, features: Floats) -> Floats:
        return self.decider(features)(self.concept_map(features))

    def head_for(self, features: Floats) -> Head:
        """The last step for one photo, as offset + A @ activations."""
        if not self.residual:
            return self.head
        offset = self.decider(features)(np.zeros(len(self.concepts)))
        return Head(self.head.weights + self.residual.slopes(features), offset)

    def support(self, reading: Reading, logits: Floats) -> Floats:
        """How well the best class fits.

        A direction that was fitted to birds reads anything at all in a photo of a dam. So for
        such a model it is the best logit's lead over the mean, less the further off the photo is.
        """
        if not self.judged_by:
            return self.head.support(reading.activations)
        lead = logits.max(axis=-1) - logits.mean(axis=-1)
        return np.asarray(lead / (self.judged_by.remoteness(reading.features) + 1e-12))

    def fits(self, reading: Reading, logits: Floats) -> Mask:
        bar = self.least_support[logits.argmax(axis=-1)]
        return np.asarray(self.support(reading, logits) >= bar)


class Adjustment(ABC):
    """What a variant stores beside the directions and the head. The defaults suit most."""

    @abstractmethod
    def concept_map(self, directions: Floats, statistics: FeatureStatistics) -> Reader: ...

    def map_for_new_words(self, directions: Floats, statistics: FeatureStatistics) -> Reader:
        """Nothing that was learned for the model's own concepts carries over."""
        return ConceptMap.along(directions, statistics)

    @property
    def views(self) -> int:
        return 1

    def feature_spread(self, statistics: FeatureStatistics) -> Floats:
        return np.asarray(np.sqrt(statistics.covariance.diagonal()))

    def bypass(
        self, directions: Floats, statistics: FeatureStatistics, head: Head, temperature: float
    ) -> Bypass | None:
        return None

    def among(self, classes: list[int]) -> Self:
        """For only these of the model's classes."""
        return self


@dataclass(frozen=True, eq=False)
class Change(Adjustment):
    """Base is T itself, and FVLC is T plus what it learned."""

    change: Floats | None = None

    def concept_map(self, directions: Floats, statistics: FeatureStatistics) -> ConceptMap:
        change = 0 if self.change is None else self.change
        return ConceptMap.along(directions.astype(float) + change, statistics)


@dataclass(frozen=True, eq=False)
class Filter(Adjustment):
    """FVLC+ splits a photo's features into components, and damps those that perturbations move.

    At strength m, a component that they move by `wobble` of its variance keeps 1 / (1 + m wobble).
    """

    basis: Floats  # Components x the features read: of one view, or of two and the inner layer.
    loadings: Floats  # Components x the features that T lies among.
    wobble: Floats
    statistics: FeatureStatistics  # Of the components.
    spread: Floats  # Of the features read.
    light: float = 0
    firm: float = 0
    threshold: float = 0

    @property
    def views(self) -> int:
        return 2 if self.basis.shape[1] > self.loadings.shape[1] else 1

    def concept_map(self, directions: Floats, statistics: FeatureStatistics) -> SteadyMap:
        light, firm = self.damped(directions, self.light, self.firm)
        return SteadyMap(self.basis.astype(float), light, firm, self.threshold)

    map_for_new_words = concept_map

    def damped(self, directions: Floats, *strengths: float) -> list[ConceptMap]:
        """For each strength, the map from components to concepts."""
        loaded = directions.astype(float) @ self.loadings.astype(float).T
        return [
            ConceptMap.along(loaded / (1 + strength * self.wobble), self.statistics)
            for strength in strengths
        ]

    def feature_spread(self, statistics: FeatureStatistics) -> Floats:
        return self.spread


@dataclass(frozen=True, eq=False)
class FixedFilter(Adjustment):
    """FVLC+ in an export: its light and firm filters, as they act within the span of T.

    The part of a new word that lies outside that span is only damped, by the filter's average.
    """

    span: Floats  # Orthonormal rows.
    kept: Floats  # The average gain of each filter.
    basis: Floats  # For each row of `span`, what the light filter adds to that; then the firm one.
    mean: Floats  # Of what they add.
    spread: Floats
    threshold: Floats

    @property
    def views(self) -> int:
        return 2 if self.basis.shape[1] > self.span.shape[1] else 1

    def concept_map(self, directions: Floats, statistics: FeatureStatistics) -> SteadyMap:
        plain = ConceptMap.along(directions, statistics).weights
        inside = plain @ self.span.T
        unused, mean = np.zeros_like(inside), np.concatenate([statistics.mean, self.mean])
        return SteadyMap(
            np.vstack([np.eye(plain.shape[1], self.basis.shape[1]), self.basis]),
            ConceptMap(np.hstack([self.kept[0] * plain, inside, unused]), mean),
            ConceptMap(np.hstack([self.kept[1] * plain, unused, inside]), mean),
            self.threshold.item(),
        )

    map_for_new_words = concept_map

    def feature_spread(self, statistics: FeatureStatistics) -> Floats:
        return self.spread


def rescaled(concept_map: Reader, scales: Floats) -> Reader:
    """With each concept's activation multiplied. `scales` has a row for each linear map."""

    def times(linear: ConceptMap, factors: Floats) -> ConceptMap:
        return ConceptMap(linear.weights * factors[:, None], linear.mean)

    if isinstance(concept_map, SteadyMap):
        light, firm = map(times, (concept_map.light, concept_map.firm), scales)
        return replace(concept_map, light=light, firm=firm)
    if isinstance(concept_map, ConceptMap):
        return times(concept_map, scales[0])
    raise ValueError("Probabilities have no scale.")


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
