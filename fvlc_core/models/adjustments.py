"""How each variant's concept map follows from the model's directions, T."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fvlc_core.arrays import Floats
from fvlc_core.models.bottleneck import (
    Bypass,
    ConceptMap,
    FeatureStatistics,
    Head,
    Reader,
    SteadyMap,
)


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
