"""The two steps after the encoder: features -> concepts -> class."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np
import scipy
from scipy.special import softmax

from fvlc_core.arrays import Floats, Indices, Mask, project, top_indices, top_mask, unit_rows

# Keeps a concept that never varied in training from dividing by zero.
SMALLEST_VARIANCE = 1e-8

Reader: TypeAlias = Callable[[Floats], Floats]  # From features to activations.
Decider: TypeAlias = Callable[[Floats], Floats]  # From activations to logits.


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
        return self.head(activations) + self.bypass(self.features, activations)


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
        return BypassedHead(self.head, self.bypass, features) if self.bypass else self.head

    def logits(self, features: Floats) -> Floats:
        return self.decider(features)(self.concept_map(features))

    def head_for(self, features: Floats) -> Head:
        """The last step for one photo, as offset + A @ activations."""
        if not self.bypass:
            return self.head
        offset = self.decider(features)(np.zeros(len(self.concepts)))
        return Head(self.head.weights + self.bypass.slopes(features), offset)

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
