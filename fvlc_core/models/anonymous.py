"""A checkpoint that gives the same answers, less what it holds about single photos.

A fingerprint names a photo. A covariance of fewer photos than features spans exactly theirs, and so
do FVLC+'s loadings. A percentile, of activations or of support, is the value of one photo or two.
"""

from dataclasses import replace

import numpy as np
import scipy

from fvlc_core.arrays import Floats
from fvlc_core.models.adjustments import Filter, FixedFilter
from fvlc_core.models.bottleneck import (
    SMALLEST_VARIANCE,
    ConceptMap,
    FeatureStatistics,
    Reader,
    SteadyMap,
)
from fvlc_core.models.checkpoint import Checkpoint, Variant

# In standard deviations: what the 5th and 95th percentiles are rounded to, and how far beyond
# them the ends are put.
PERCENTILE_STEP, TAIL = 0.5, 1.5
SUPPORT_BITS = 7


def anonymous(checkpoint: Checkpoint) -> Checkpoint:
    # The mean and the total variance stay, since they decide whether a photo fits.
    mean, covariance = checkpoint.statistics.mean, checkpoint.statistics.covariance
    variance = covariance.diagonal().mean(dtype=float)
    isotropic = FeatureStatistics(mean, np.diag(np.full(len(mean), variance, np.float32)))
    return replace(
        checkpoint,
        statistics=isotropic,
        variants={name: _variant(checkpoint, name, isotropic) for name in checkpoint.variants},
        fitted_on=np.empty(0, np.uint32),
        tuned_on=np.empty(0, np.uint32),
        knows_photos=False,
    )


def rounded_down(least_support: Floats) -> Floats:
    """By under 2%, so that it no longer equals the support of the photo that set it."""
    mantissa, exponent = np.frexp(least_support)
    return np.asarray(np.ldexp(np.floor(mantissa * 2**SUPPORT_BITS), exponent - SUPPORT_BITS))


def _variant(checkpoint: Checkpoint, name: str, isotropic: FeatureStatistics) -> Variant:
    variant, bottleneck = checkpoint.variants[name], checkpoint.bottleneck(name)
    variant = replace(variant, least_support=rounded_down(variant.least_support))
    if bottleneck.gives_probabilities:  # Then it is not standardised, and its marks are 0 and 1.
        return variant
    adjustment = variant.adjustment
    if isinstance(adjustment, Filter):
        adjustment = _fixed(adjustment, checkpoint.directions, checkpoint.statistics)
    unscaled = adjustment.concept_map(checkpoint.directions, isotropic)
    absent, present = (variant.percentiles[1:3] / PERCENTILE_STEP).round() * PERCENTILE_STEP
    return replace(
        variant,
        adjustment=adjustment,
        scales=_lengths(bottleneck.concept_map) / _lengths(unscaled).clip(min=1e-12),
        percentiles=np.stack([absent - TAIL, absent, present, present + TAIL]),
    )


def _fixed(plus: Filter, directions: Floats, statistics: FeatureStatistics) -> FixedFilter:
    """What the filter does to these directions at its two strengths, and nothing else."""
    span, size = scipy.linalg.orth(directions.astype(float).T).T, len(statistics.mean)
    before = _deviations(directions, statistics)
    kept, basis, mean = [], [], []
    for strength in (plus.light, plus.firm):
        damped = plus.loadings.astype(float).T / (1 + strength * plus.wobble)
        # Amplified, so that a new word's scores vary about as much as they do in base.
        damped *= np.median(before / _deviations(directions @ damped, plus.statistics))
        weights = damped @ plus.basis.astype(float)
        kept.append(weights.diagonal().mean())
        basis.append(span @ (weights - kept[-1] * np.eye(*weights.shape)))
        mean.append(span @ (damped @ plus.statistics.mean - kept[-1] * statistics.mean))
    views = [view for view in np.split(plus.spread, [size, 2 * size]) if len(view)]
    return FixedFilter(
        span.astype(np.float32),
        np.array(kept),
        np.vstack(basis).astype(np.float32),
        np.concatenate(mean),
        np.concatenate([np.full_like(view, view.mean()) for view in views]),
        np.array([plus.threshold]),
    )


def _deviations(directions: Floats, statistics: FeatureStatistics) -> Floats:
    variances = (directions @ statistics.covariance * directions).sum(axis=1)
    return np.asarray(np.sqrt(variances.clip(min=SMALLEST_VARIANCE)))


def _lengths(concept_map: Reader) -> Floats:
    """Of each concept's weights on the features: a row for each linear map."""
    if isinstance(concept_map, SteadyMap):
        maps = concept_map.light, concept_map.firm
        return np.stack([np.linalg.norm(m.weights @ concept_map.basis, axis=1) for m in maps])
    assert isinstance(concept_map, ConceptMap)
    return np.stack([np.linalg.norm(concept_map.weights, axis=1)])
