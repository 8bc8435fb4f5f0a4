"""What a bottleneck holds, by the two measures of Espinosa Zarlenga et al. (2022)."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, ward
from scipy.special import logsumexp
from scipy.stats import entropy

from fvlc_core.arrays import Floats, Indices
from fvlc_core.models.bottleneck import Bottleneck
from fvlc_core.models.families import EmbeddingMap, mix

CLUSTER_STEP = 50
ALIGNMENT = (
    f"The alignment score is the homogeneity, in a concept's labels, of Ward clusters of its "
    f"representation, averaged over 2, {2 + CLUSTER_STEP}, ... clusters and the concepts that vary."
)


def representations(bottleneck: Bottleneck, features: Floats) -> Floats:
    """Photos x concepts x what the head reads of each: an embedding, or one number."""
    concept_map = bottleneck.concept_map
    if isinstance(concept_map, EmbeddingMap):
        return mix(concept_map.embeddings(features), concept_map(features))
    return concept_map(features)[..., None]


def alignment(represented: Floats, truth: Floats) -> float:
    """The concept alignment score. NaN if no concept is both present and absent."""
    scores = []
    for rows, labels in zip(represented.swapaxes(0, 1), truth.T, strict=True):
        known = ~np.isnan(labels)
        if len(set(present := (labels[known] >= 0.5).astype(int))) == 2:
            tree = ward(rows[known])
            cuts = (fcluster(tree, n, "maxclust") for n in range(2, known.sum() + 1, CLUSTER_STEP))
            scores.append(np.mean([homogeneity(present, clusters) for clusters in cuts]))
    return float(np.mean(scores)) if scores else np.nan


def homogeneity(labels: Indices, clusters: Indices) -> float:
    """1 - H(label | cluster) / H(label)."""
    joint = entropy(np.bincount(clusters * (labels.max() + 1) + labels))
    return float(1 - (joint - entropy(np.bincount(clusters))) / entropy(np.bincount(labels)))


def information(represented: Floats, labels: Indices, scaled: bool = False) -> tuple[float, float]:
    """I(photo; bottleneck) and I(bottleneck; class) in bits, by Kolchinsky and Tracey's bound.

    The paper's noise is fixed, so large embeddings reach the ceiling whatever they hold. If
    `scaled`, it follows the bottleneck's own variance.
    """
    rows = represented.reshape(len(represented), -1)
    lengths = np.square(rows).sum(axis=1)
    noise = rows.var(axis=0).sum() / 10 + 1e-12 if scaled else rows.shape[1] / 100
    divergences = (lengths + lengths[:, None] - 2 * rows @ rows.T) / (2 * noise)

    def bits(among: Indices) -> float:
        mixture = logsumexp(-divergences[np.ix_(among, among)], axis=1) - np.log(len(among))
        return float(-mixture.mean() / np.log(2))

    classes = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    whole = bits(np.arange(len(rows)))
    return whole, whole - sum(len(members) * bits(members) for members in classes) / len(rows)
