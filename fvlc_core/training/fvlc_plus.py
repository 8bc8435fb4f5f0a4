"""FVLC+: a Wiener filter that damps the directions in which perturbations move the features.

With S the covariance of clean features and D that of their changes, the least-squares way back from
perturbed features is (S + m D)^-1 S. The shrinkage m is as steadying as the guards allow.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import safetensors.numpy
import torch
from scipy.linalg import eigh
from scipy.special import expit
from torch import Tensor

from fvlc_core import storage
from fvlc_core.arrays import Floats, Indices, Tensors, pack_symmetric, unit_rows, unpack_symmetric
from fvlc_core.config import Options
from fvlc_core.encoders.encoder import Encoder, Reads
from fvlc_core.encoders.samples import Samples, shipped_file
from fvlc_core.models.layers import (
    FeatureStatistics,
    Head,
    Projection,
    WienerProjection,
    as_array,
    as_tensor,
    blend,
    infer,
)
from fvlc_core.stability.metrics import TOP_K, detail, relative_change, top_k_overlap
from fvlc_core.stability.perturbations import draw_for

SHRINKAGES = (0, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32)
MIDDLING_SHRINKAGE = 4
# The hidden features' variance, as a share of the pooled ones'.
HIDDEN_SHARE = 0.5
# Added to S and to D, as shares of a feature's mean variance in each.
SIGNAL_RIDGE, NOISE_RIDGE = 0.2, 0.5
RANKING_PAIRS = 300

# With the least overlap, the guards: inside the 0.75 and one point that should hold on new photos.
MIN_DETAIL, MAX_ACCURACY_LOST = 0.79, 0.01
# Fewer validation photos say too little, so training photos make up the number.
MIN_GUARD_PHOTOS = 200
# In standard deviations of the logits, over the cube root of the number of photos.
NEAR_TIE = 4 / 3


@dataclass(frozen=True, eq=False)
class PairStatistics:
    signal: Floats  # S, the covariance of the clean features.
    noise: Floats  # D, the second moment of the pairs' differences.

    @classmethod
    def of(cls, clean: Floats, copies: Sequence[Floats]) -> PairStatistics:
        differences = np.concatenate([copy - clean for copy in copies]).astype(float)
        # Each pair counts the same, or a few ruined photos would decide the directions.
        directions, size = unit_rows(differences), np.square(differences).sum(axis=1).mean()
        noise = directions.T @ directions * size / len(directions)
        return cls(np.cov(clean, rowvar=False, bias=True), noise)

    @classmethod
    def unpacked(cls, stored: Tensors) -> PairStatistics:
        signal, noise = (
            unpack_symmetric(stored[name]) * np.outer(stored[f"{name}.std"], stored[f"{name}.std"])
            for name in ("signal", "noise")
        )
        return cls(signal, noise)

    def packed(self) -> Tensors:
        """As correlations, since the covariances themselves are too small for float16."""
        stored: Tensors = {}
        for name, matrix in vars(self).items():
            std = stored[f"{name}.std"] = np.sqrt(matrix.diagonal())
            stored[name] = pack_symmetric(matrix / np.outer(std, std)).astype(np.float16)
        return stored

    def mixed_with(self, other: PairStatistics, share: float) -> PairStatistics:
        """`other` may be of two views where these are of one, and so have more features."""
        size = len(self.signal)
        return PairStatistics(
            (1 - share) * self.signal + share * other.signal[:size, :size],
            (1 - share) * self.noise + share * other.noise[:size, :size],
        )


@dataclass(frozen=True, eq=False)
class Guard:
    """Photos on which FVLC+ must still say what the base model says."""

    base: Floats  # The base model's activations.
    labels: Indices
    head: Head
    min_overlap: float
    balanced: bool  # Whether each class weighs the same, however few its photos.
    min_detail: float
    max_accuracy_lost: float
    offsets: Floats | float = 0  # What else the model adds to these photos' logits.

    def accuracy(self, activations: Floats) -> float:
        """With part credit near a tie. A plain count is so jumpy on a few hundred photos that,
        among many filters, one that loses several points would pass by luck."""
        logits = infer(self.head, activations) + self.offsets
        right = np.eye(logits.shape[1], dtype=bool)[self.labels]
        margins = logits[right] - np.where(right, -np.inf, logits).max(axis=1)
        near = NEAR_TIE * logits.std() / np.cbrt(len(logits))
        weights = 1 / np.bincount(self.labels)[self.labels] if self.balanced else None
        return float(np.average(expit(margins / (near + 1e-12)), weights=weights))

    def passes(self, activations: Floats) -> bool:
        return bool(
            top_k_overlap(self.base, activations).mean() >= self.min_overlap
            and detail(self.base, activations, self.labels) >= self.min_detail
            and self.accuracy(activations) >= self.accuracy(self.base) - self.max_accuracy_lost
        )


def fit_fvlc_plus(
    base: Projection,
    head: Head,
    statistics: FeatureStatistics,
    paired: Samples,
    validation: Samples,
    options: Options,
) -> WienerProjection | None:
    """From the `paired` photos and their perturbed copies. None if no filter passes the guards."""
    extra = paired.mask(max(0, MIN_GUARD_PHOTOS - len(validation)), "guard")
    ranking = paired.mask(RANKING_PAIRS, "ranking")

    def guarding(reads: Reads) -> Floats:
        return np.concatenate([validation.read(reads), paired.read(reads)[extra]])

    # Where fine texture is what matters, the softened view alone can break the guards.
    choices: tuple[Reads, ...] = ("two-view", "pooled")
    for reads in choices:
        clean, copies = encode_pairs(paired, options.pair_copies, options.seed, reads)
        pairs = PairStatistics.of(clean, copies)
        if shipped := shipped_statistics(paired.encoder):
            pairs = pairs.mixed_with(
                shipped, options.pair_prior / (options.pair_prior + len(clean))
            )
        basis, loadings, noise_to_signal = split_features(pairs, paired.encoder.size)
        # With one view, the statistics of all the training photos apply, not only a sample's.
        components = (statistics if reads == "pooled" else FeatureStatistics.of(clean)).along(basis)
        unfiltered = WienerProjection.unfiltered(
            as_array(base.directions),
            basis,
            loadings,
            noise_to_signal,
            components,
            clean.std(axis=0),
            reads,
        )
        guard = Guard(
            infer(base, guarding("pooled")),
            np.concatenate([validation.labels, paired.labels[extra]]),
            head,
            options.min_overlap,
            options.class_weights == "balanced",
            MIN_DETAIL,
            MAX_ACCURACY_LOST,
        )
        found = steadiest(unfiltered, (clean[ranking], copies[0][ranking]), guarding(reads), guard)
        if found and (reads == "two-view" or found.shrinkage.any()):  # Or it is base itself.
            return found
    return None


def encode_pairs(
    photos: Samples, copies: int, seed: int, reads: Reads = "two-view"
) -> tuple[Floats, list[Floats]]:
    """The features of the photos, and of each round of perturbed copies."""
    rounds = [photos.perturbed(partial(draw_for, seed=seed + copy)) for copy in range(copies)]
    return photos.read(reads), [perturbed.read(reads) for perturbed in rounds]


def split_features(pairs: PairStatistics, size: int) -> tuple[Floats, Floats, Floats]:
    """Components in which S is the identity and D is diagonal, so the filter only scales each.

    Gives their basis, their loadings on the first `size` features, and noise-to-signal ratios.
    """
    variances = pairs.signal.diagonal()
    units = np.ones(len(variances))
    if len(variances) > size:
        units[size:] = variances[size:].sum() / variances[:size].sum() / HIDDEN_SHARE
    signal, noise = (
        matrix + np.diag(ridge * matrix.diagonal()[:size].mean() * units + 1e-12)
        for matrix, ridge in ((pairs.signal, SIGNAL_RIDGE), (pairs.noise, NOISE_RIDGE))
    )
    # What one middling filter passes holds nearly all that any other would, in fewer numbers.
    passed = np.linalg.solve(signal + MIDDLING_SHRINKAGE * noise, signal[:, :size])
    noise_to_signal, rotation = eigh(passed.T @ noise @ passed, passed.T @ signal @ passed)
    basis = (passed @ rotation).T.astype(np.float16)
    return basis, (basis @ signal[:, :size]).astype(np.float16), noise_to_signal


def steadiest(
    unfiltered: WienerProjection, pairs: tuple[Floats, Floats], features: Floats, guard: Guard
) -> WienerProjection | None:
    """The light and firm shrinkage with the least TCPC on the pairs, of those that pass.

    `features` are those of the guard's photos.
    """
    layers = [unfiltered.single(shrinkage) for shrinkage in SHRINKAGES]
    with torch.no_grad():
        guarded, before, after = (
            [layer(components) for layer in layers]
            for components in (as_tensor(rows) @ unfiltered.basis.T for rows in (features, *pairs))
        )
    # Where a photo's top concepts usually end.
    threshold = torch.tensor(float(np.median(np.sort(guard.base)[:, -TOP_K:][:, 0])))

    def blended(activations: list[Tensor], pair: tuple[int, int]) -> Floats:
        return blend(activations[pair[0]], activations[pair[1]], threshold).numpy()

    def tcpc(pair: tuple[int, int]) -> float:
        return float(relative_change(blended(before, pair), blended(after, pair)).mean())

    for light, firm in sorted(combinations_with_replacement(range(len(layers)), 2), key=tcpc):
        if guard.passes(blended(guarded, (light, firm))):
            chosen = unfiltered.at_shrinkage(SHRINKAGES[light], SHRINKAGES[firm])
            return chosen.replace(threshold=threshold)
    return None


def shipped_statistics(encoder: Encoder) -> PairStatistics | None:
    """Those of thousands of varied photos, for an encoder that has them."""
    if not (file := shipped_file(encoder, "pairs")):
        return None
    return PairStatistics.unpacked(safetensors.numpy.load_file(file))


def ship_statistics(statistics: PairStatistics, encoder: str) -> None:
    storage.shipped_for(encoder, "pairs").write_bytes(safetensors.numpy.save(statistics.packed()))
