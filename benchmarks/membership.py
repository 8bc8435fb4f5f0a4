"""Can a model's receiver tell which photos it was fitted on? `python -m benchmarks.membership DIR`.

DIR holds folders of classes, at any depth. Half of each class trains a model. Of the other half,
the receiver owns some for reference, and the rest are the non-members.
"""

import os
import random
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import numpy as np
import scipy
import torch
from sklearn.metrics import roc_auc_score

import fvlc_core as fvlc
from fvlc_core.arrays import Floats, Indices, Mask, unit_rows
from fvlc_core.cli.output import print_table
from fvlc_core.data.photos import Photo, files_under, fingerprints
from fvlc_core.encoders.samples import Samples
from fvlc_core.models.checkpoint import Checkpoint, read_checkpoint
from fvlc_core.models.exchange import export_model
from fvlc_core.models.layers import (
    ConceptEmbeddings,
    FeatureStatistics,
    FilteredProjection,
    Logistic,
    Projection,
    WienerProjection,
    as_array,
)
from fvlc_core.models.model import Bottleneck

METHODS = ("label-free", "pcbm", "pcbm-h", "cbm-sequential", "cem")
LABELLED_CONCEPTS = 16


@dataclass(frozen=True)
class Receiver:
    """Each check scores the candidates, or gives None if the model has no such part."""

    checkpoint: Checkpoint
    candidates: Samples
    reference: Samples

    def fingerprint(self) -> Floats:
        seen = np.concatenate([self.checkpoint.fitted_on, self.checkpoint.tuned_on])
        return np.isin(fingerprints(self.candidates.photos), seen).astype(float)

    def span(self) -> Floats:
        return _distance_to_span(self.candidates.features, self.checkpoint.statistics)

    def mahalanobis(self) -> Floats:
        covariance = self.checkpoint.statistics.covariance
        ridge = 1e-3 * covariance.diagonal().mean() * np.eye(len(covariance))
        return np.asarray(
            (self._centred @ np.linalg.inv(covariance + ridge) * self._centred).sum(1)
        )

    def components(self) -> Floats | None:
        if not isinstance(plus := self._default.concept_layer, WienerProjection):
            return None
        components = self.candidates.read(plus.reads) @ as_array(plus.basis).T
        statistics = FeatureStatistics(as_array(plus.mean), as_array(plus.covariance))
        return _distance_to_span(components, statistics)

    def extremes(self) -> Floats:
        base = self._base
        if base.gives_probabilities:
            return np.zeros(len(self.candidates))
        ends = np.stack([base.calibration.lowest, base.calibration.highest])[:, None]
        gaps = np.abs(base.activations(self.candidates.features) - ends)
        return np.asarray(gaps.min(axis=(0, 2)) < 1e-5, float)

    def min_scores(self) -> Floats:
        base, features = self._base, self.candidates.features
        logits = base.logits(features)
        scores = base.calibration.scores(
            base.head.weights, base.activations(features), logits, base.distances(features)
        )
        bars = base.calibration.min_scores[logits.argmax(axis=1)]
        return np.asarray(np.isclose(scores, bars, rtol=1e-4), float)

    def confidence(self) -> Floats:
        model = self._default
        logits = model.logits(self.candidates.read(model.concept_layer.reads))
        right = np.eye(logits.shape[1], dtype=bool)[self.candidates.labels]
        return np.asarray(logits[right] - np.where(right, -np.inf, logits).max(axis=1))

    def mean(self) -> Floats:
        """Whether the mean leans from the reference photos' toward a photo (Homer et al. 2008)."""
        lean = self.checkpoint.statistics.mean - self._class_means.mean(axis=0)
        return np.asarray(self._within_class @ lean)

    def mixture(self) -> Floats:
        """Each candidate's share in the mean. It takes nearly all the members to be candidates."""
        features = self.candidates.features.astype(float)
        return np.asarray(scipy.optimize.nnls(features.T, self.checkpoint.statistics.mean)[0])

    def directions(self) -> Floats:
        return _share_in_span(self._within_class, self._directions("base"))

    def fvlc(self) -> Floats | None:
        if "fvlc" not in self.checkpoint.variants:
            return None
        return _share_in_span(self._centred, self._directions("fvlc") - self._directions("base"))

    def fvlc_plus(self) -> Floats | None:
        if not isinstance(plus := self._default.concept_layer, FilteredProjection):
            return None
        # The filter is affine, so what it does to each pooled feature alone gives its weights.
        probes = torch.eye(self._centred.shape[1], len(plus.spread))
        light, _ = plus.filtered(probes) - plus.filtered(torch.zeros_like(probes))
        return _share_in_span(self._centred, as_array(plus.directions @ light.T))

    def _directions(self, variant: str) -> Floats:
        """The first weights that the features meet."""
        layer = self.checkpoint.variants[variant].concept_layer
        if isinstance(layer, ConceptEmbeddings):
            return as_array(layer.shared)
        assert isinstance(layer, Logistic | Projection)
        return as_array(layer.weight if isinstance(layer, Logistic) else layer.directions)

    @property
    def _base(self) -> Bottleneck:
        return Bottleneck.of(self.checkpoint, "base")

    @property
    def _default(self) -> Bottleneck:
        return Bottleneck.of(self.checkpoint, self.checkpoint.card.variants[-1])

    @property
    def _centred(self) -> Floats:
        return self.candidates.features - self.checkpoint.statistics.mean

    @property
    def _class_means(self) -> Floats:
        features, labels = self.reference.features, self.reference.labels
        return np.stack([features[labels == label].mean(axis=0) for label in np.unique(labels)])

    @property
    def _within_class(self) -> Floats:
        return unit_rows(self.candidates.features - self._class_means[self.candidates.labels])


CHECKS: dict[str, Callable[[Receiver], Floats | None]] = {
    "Look up the file's hash": Receiver.fingerprint,
    "Distance to the covariance's span": Receiver.span,
    "Mahalanobis distance": Receiver.mahalanobis,
    "Distance to the span of FVLC+'s components": Receiver.components,
    "Exact match to an extreme activation": Receiver.extremes,
    "Confidence in the right class": Receiver.confidence,
    "Pull on the mean": Receiver.mean,
    "Solve for the mean, holding every member": Receiver.mixture,
    "Share in the span of the directions": Receiver.directions,
    "Share in the span of FVLC's change": Receiver.fvlc,
    "Share in the span of FVLC+'s weights": Receiver.fvlc_plus,
}


def _distance_to_span(rows: Floats, statistics: FeatureStatistics) -> Floats:
    outside = scipy.linalg.null_space(statistics.covariance.astype(float), rcond=1e-6)
    return np.asarray(np.linalg.norm((rows - statistics.mean) @ outside, axis=1))


def _share_in_span(rows: Floats, weights: Floats) -> Floats:
    span = scipy.linalg.orth(weights.astype(float).T)
    return np.asarray(np.square(unit_rows(rows) @ span).sum(axis=1))


def auroc(members: Mask, scores: Floats) -> float:
    """Of the score or its negative, whichever is better. A guess gets 0.5."""
    area = float(roc_auc_score(members, scores))
    return max(area, 1 - area)


def received(folder: Path) -> Checkpoint:
    """What an export of this model holds."""
    with TemporaryDirectory() as scratch, ZipFile(BytesIO(export_model(folder))) as zipped:
        zipped.extractall(scratch)
        return read_checkpoint(Path(scratch))


def _halves(data: Path, scratch: Path) -> tuple[list[Photo], Indices, Mask]:
    """Copies the first half to `scratch`. Gives every photo, its class, and which half it is in."""
    files = files_under(data)
    random.Random(0).shuffle(files)
    files.sort(key=lambda file: file.parent.name)
    for number, file in enumerate(files[::2]):
        (scratch / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, scratch / file.parent.name / f"{number}{file.suffix}")
    _, labels = np.unique([file.parent.name for file in files], return_inverse=True)
    return list(map(Photo.at, files)), labels, np.arange(len(files)) % 2 == 0


def _random_labels(classes: Sequence[str], file: Path) -> Path:
    values = np.random.default_rng(0).integers(2, size=(len(classes), LABELLED_CONCEPTS))
    rows = [["class", *(f"concept {number}" for number in range(LABELLED_CONCEPTS))]]
    rows += [[name, *map(str, row)] for name, row in zip(classes, values, strict=True)]
    file.write_text("\n".join(map(",".join, rows)), "utf-8")
    return file


def main(data: Path, scratch: Path) -> None:
    photos, labels, given = _halves(data, scratch / "photos")
    table = _random_labels(sorted({p.path.parent.name for p in photos}), scratch / "labels.csv")
    owned = np.arange(len(photos)) % 4 == 1
    rows: dict[str, list[str]] = {title: [] for title in CHECKS}
    for method in METHODS:
        taught = table if method in ("cbm-sequential", "cem") else None
        model = fvlc.train(scratch / "photos", scratch / method, method, concept_labels=taught)
        samples = Samples(model.encoder, photos, labels)
        members = np.isin(fingerprints(photos), model.checkpoint.fitted_on)
        asked = members | (~given & ~owned)
        receivers = [
            Receiver(checkpoint, samples.where(asked), samples.where(owned))
            for checkpoint in (model.checkpoint, received(scratch / method))
        ]
        for title, check in CHECKS.items():
            scores = map(check, receivers)
            areas = ["-" if s is None else f"{auroc(members[asked], s):.2f}" for s in scores]
            rows[title].append(", ".join(areas))
    print(f"{members.sum()} members, {(asked & ~members).sum()} non-members. Stored, exported:")
    print_table(["AUROC", *METHODS], ([title, *cells] for title, cells in rows.items()))


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        os.environ["FVLC_HOME"] = str(Path(folder, "home"))
        main(Path(sys.argv[1]), Path(folder))
