"""FVLC+: a filter that damps the directions in which perturbations move the features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import safetensors.numpy
from scipy.linalg import eigh
from scipy.special import expit

from fvlc_core import storage
from fvlc_core.arrays import Floats, Indices, pack_symmetric, unit_rows, unpack_symmetric
from fvlc_core.encoders.samples import Samples
from fvlc_core.models.layers import FeatureStatistics, Filter, Head, blend
from fvlc_core.stability.metrics import TOP_K, detail, relative_change, top_k_overlap
from fvlc_core.stability.perturbations import draw_for

MIDDLING_STRENGTH = 4
# In standard deviations of the logits, over the cube root of the number of photos.
NEAR_TIE = 4 / 3


@dataclass(frozen=True, eq=False)
class PairStatistics:
    signal: Floats  # S, the covariance of the clean features.
    noise: Floats  # D, the second moment of the pairs' differences.

    @classmethod
    def of(cls, clean: Floats, copies: Sequence[Floats]) -> "PairStatistics":
        differences = np.concatenate([copy - clean for copy in copies]).astype(float)
        # Each pair counts the same, or a few ruined photos would decide the directions.
        directions, size = unit_rows(differences), np.square(differences).sum(axis=1).mean()
        noise = directions.T @ directions * size / len(directions)
        return cls(np.cov(clean, rowvar=False, bias=True), noise)

    def mixed_with(self, other: "PairStatistics", share: float) -> "PairStatistics":
        """`other` may be of two views where these are of one, and so have more features."""
        size = len(self.signal)
        return PairStatistics(
            (1 - share) * self.signal + share * other.signal[:size, :size],
            (1 - share) * self.noise + share * other.noise[:size, :size],
        )


def encode_pairs(
    photos: Samples, copies: int, seed: int, views: int = 2
) -> tuple[Floats, list[Floats]]:
    """The features of the photos, and of each round of perturbed copies."""
    rounds = [photos.perturbed(partial(draw_for, seed=seed + copy)) for copy in range(copies)]
    return photos.read(views), [perturbed.read(views) for perturbed in rounds]


def shipped_statistics(encoder: str) -> PairStatistics | None:
    """Those of thousands of varied photos, for an encoder that has them."""
    if not (file := storage.shipped_for(encoder, "pairs")).is_file():
        return None
    stored = safetensors.numpy.load_file(file)
    signal, noise = (
        unpack_symmetric(stored[name]) * np.outer(stored[f"{name}.std"], stored[f"{name}.std"])
        for name in ("signal", "noise")
    )
    return PairStatistics(signal, noise)


def ship_statistics(statistics: PairStatistics, encoder: str) -> None:
    # As correlations, since the covariances themselves are too small for float16.
    stored = {}
    for name, matrix in vars(statistics).items():
        std = stored[f"{name}.std"] = np.sqrt(matrix.diagonal())
        stored[name] = pack_symmetric(matrix / np.outer(std, std)).astype(np.float16)
    storage.shipped_for(encoder, "pairs").write_bytes(safetensors.numpy.save(stored))


@dataclass(frozen=True)
class PairedSettings:
    most_photos: int = 2000
    copies: int = 1
    # The shipped statistics count as this many of the model's own photos.
    shipped_weight: float = 300
    # The inner layer's variance, as a share of the features'.
    inner_share: float = 0.5
    # Added to S and to D, as shares of a feature's mean variance in each.
    signal_ridge: float = 0.2
    noise_ridge: float = 0.5
    strengths: tuple[float, ...] = (0, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32)
    # The guards: inside the 0.70, 0.75 and one point that should hold on new photos.
    least_overlap: float = 0.75
    least_detail: float = 0.79
    most_accuracy_lost: float = 0.01


@dataclass(frozen=True, eq=False)
class Guard:
    """Photos on which FVLC+ must still say what the base model says."""

    features: Floats  # As the filter reads them.
    base: Floats  # The base model's activations.
    labels: Indices
    head: Head
    balanced: bool = False  # Whether each class weighs the same, however few its photos.

    def accuracy(self, activations: Floats) -> float:
        """With part credit near a tie. A plain count is so jumpy on a few hundred photos that,
        among many filters, one that loses several points would pass by luck."""
        logits = self.head(activations)
        right = np.eye(logits.shape[1], dtype=bool)[self.labels]
        margins = logits[right] - np.where(right, -np.inf, logits).max(axis=1)
        near = NEAR_TIE * logits.std() / np.cbrt(len(logits))
        weights = 1 / np.bincount(self.labels)[self.labels] if self.balanced else None
        return float(np.average(expit(margins / (near + 1e-12)), weights=weights))

    def passes(self, activations: Floats, settings: PairedSettings) -> bool:
        return bool(
            top_k_overlap(self.base, activations).mean() >= settings.least_overlap
            and detail(self.base, activations, self.labels) >= settings.least_detail
            and self.accuracy(activations) >= self.accuracy(self.base) - settings.most_accuracy_lost
        )


def split_features(
    pairs: PairStatistics, clean: Floats, size: int, settings: PairedSettings
) -> Filter:
    """The filter at strength zero. The first `size` features are those that concepts are read from.

    The least-squares way back to them from features plus a perturbation of strength m is
    (S + mD)^-1 S. Where S is the identity and D is diagonal, that only scales each component.
    """
    variances = pairs.signal.diagonal()
    units = np.ones(len(variances))
    if len(variances) > size:
        units[size:] = variances[size:].sum() / variances[:size].sum() / settings.inner_share
    signal, noise = (
        matrix + np.diag(ridge * matrix.diagonal()[:size].mean() * units + 1e-12)
        for matrix, ridge in (
            (pairs.signal, settings.signal_ridge),
            (pairs.noise, settings.noise_ridge),
        )
    )
    # What one middling filter passes holds nearly all that any other would, in fewer numbers.
    passed = np.linalg.solve(signal + MIDDLING_STRENGTH * noise, signal[:, :size])
    wobble, rotation = eigh(passed.T @ noise @ passed, passed.T @ signal @ passed)
    basis = (passed @ rotation).T.astype(np.float16)
    return Filter(
        basis,
        (basis @ signal[:, :size]).astype(np.float16),
        wobble,
        FeatureStatistics.of(clean @ basis.T.astype(float)),
        clean.std(axis=0),
    )


def steadiest(
    unfiltered: Filter,
    directions: Floats,
    pairs: tuple[Floats, Floats],
    guard: Guard,
    settings: PairedSettings,
) -> Filter | None:
    """The two strengths with the least TCPC on the pairs, of those that pass the guard."""
    maps = unfiltered.damped(directions, *settings.strengths)
    guarded, before, after = (
        [concept_map(components).astype(np.float32) for concept_map in maps]
        for components in (
            rows @ unfiltered.basis.T.astype(float) for rows in (guard.features, *pairs)
        )
    )
    # Where a photo's top concepts usually end.
    threshold = float(np.median(np.sort(guard.base)[:, -TOP_K:][:, 0]))

    def blended(activations: list[Floats], places: tuple[int, int]) -> Floats:
        return blend(activations[places[0]], activations[places[1]], threshold)

    def tcpc(places: tuple[int, int]) -> float:
        return float(relative_change(blended(before, places), blended(after, places)).mean())

    for places in sorted(combinations_with_replacement(range(len(maps)), 2), key=tcpc):
        if guard.passes(blended(guarded, places), settings):
            light, firm = (settings.strengths[place] for place in places)
            return replace(unfiltered, light=light, firm=firm, threshold=threshold)
    return None
