"""Every method on one data set with labelled concepts, over several seeds."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from msgspec.structs import asdict
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, ward
from scipy.special import logsumexp
from scipy.stats import entropy

from fvlc_core.arrays import Floats, Indices
from fvlc_core.concepts.vocabulary import ANY_CLASS
from fvlc_core.config import SETTINGS, Options
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.datasets import log_report, read_dataset
from fvlc_core.data.text import taken_from
from fvlc_core.encoders.pretrained import load_encoder
from fvlc_core.encoders.samples import Samples
from fvlc_core.errors import FvlcError
from fvlc_core.evaluation import charts
from fvlc_core.evaluation.report import Report, check_free
from fvlc_core.models.card import Measurement
from fvlc_core.models.layers import EmbeddingMap, mix
from fvlc_core.models.model import Bottleneck, Model, variants_of
from fvlc_core.palette import title_of
from fvlc_core.stability.metrics import Estimate, Estimator, over_seeds, top_k_overlap
from fvlc_core.stability.protocol import Trial, protocol_of
from fvlc_core.training.interventions import HOW, ORDERS, Oracle
from fvlc_core.training.methods import all_methods, method_named, options_for
from fvlc_core.training.methods.cem import cem_after
from fvlc_core.training.pipeline import fit, read_concept_labels, splits_of
from fvlc_core.training.solvers import fit_probe
from fvlc_core.training.splits import Splits

CLUSTER_STEP = 50
ALIGNMENT = (
    f"The alignment score is the homogeneity, in a concept's labels, of Ward clusters of its "
    f"representation, averaged over 2, {2 + CLUSTER_STEP}, ... clusters and the concepts that vary."
)

LAMBDAS, SIZES = (0, 0.01, 0.1, 1, 10, 100), (2, 4, 8, 16, 32)
SNAPSHOTS = (0.02, 0.04, 0.07, 0.1, 0.2, 0.5, 1)  # As shares of CEM's steps.
TEST_PHOTOS, PERTURBED_PHOTOS = 2000, 500

# A table's title, a row, a figure, and its value for each test photo or for all of them.
Finding: TypeAlias = tuple[str, str, str, NDArray[Any] | float]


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


@dataclass(frozen=True, eq=False)
class Round:
    """All that is trained and measured with one seed."""

    splits: Splits
    labels: ConceptLabels
    settings: Mapping[str, Any]

    def options(self, method: str, **changes: object) -> Options:
        idle = {s.name for s in SETTINGS} - {s.name for s in method_named(method).settings}
        given = {name: value for name, value in self.settings.items() if name not in idle}
        return options_for(method, **given | changes)

    def trained(self, method: str, by_name: bool = False, **changes: object) -> dict[str, Model]:
        concepts = {ANY_CLASS: self.labels.concepts} if by_name else self.labels
        checkpoint = fit(self.splits, concepts, self.options(method, **changes))
        return variants_of(checkpoint, encoder=self.splits.test.encoder)

    @cached_property
    def models(self) -> dict[str, Model]:
        """Where a method can learn from the concepts' names alone, it does that as well."""
        models = {}
        for name, method in all_methods().items():
            if labelled := "labels" in method.learns_from:
                models[method.title] = self.trained(name)["base"]
            if "words" in method.learns_from:
                for variant, model in self.trained(name, by_name=True).items():
                    title = method.title + ", text" * labelled
                    models[title if variant == "base" else title_of(variant)] = model
        return models

    def oracle(self, model: Model) -> Oracle:
        return Oracle(model, self.splits.test, self.labels, self.splits)

    def findings(self) -> Iterator[Finding]:
        yield from self._methods()
        yield from self._lambdas()
        yield from self._randint()
        yield from self._information()
        yield from self._stability()

    def _methods(self) -> Iterator[Finding]:
        splits, test = self.splits, self.splits.test
        probe = fit_probe(splits.train, splits.validation, len(splits.classes), balanced=True)
        probed = probe(test.features).argmax(axis=1) == test.labels
        yield charts.ACCURACY, charts.PROBE, "accuracy", probed
        for name, model in self.models.items():
            oracle = self.oracle(model)
            figures = _accuracies(oracle)
            represented = representations(model.bottleneck, oracle.features)
            figures["over_probe"] = figures["accuracy"] - probed.astype(float)
            figures["alignment"] = alignment(represented, oracle.truth)
            figures["concepts_per_class"] = model.bottleneck.head.concepts_per_class
            yield from ((charts.ACCURACY, name, *figure) for figure in figures.items())
            for order in ORDERS:
                for count, right in oracle.curve(order).items():
                    yield charts.corrections(order), name, str(count), right
        yield charts.ACCURACY, charts.COMMONEST, "concept_accuracy", oracle.commonest_right()

    def _lambdas(self) -> Iterator[Finding]:
        for weight in LAMBDAS:
            oracle = self.oracle(self.trained("cbm-joint", joint_lambda=weight)["base"])
            for figure in _accuracies(oracle).items():
                yield charts.LAMBDA, f"{weight:g}", *figure

    def _randint(self) -> Iterator[Finding]:
        plain = self.trained("cem", randint=0)["base"]
        for name, model in {"With RandInt": self.models["CEM"], "Without": plain}.items():
            for count, right in self.oracle(model).curve("Random").items():
                yield charts.RANDINT, name, str(count), right

    def _information(self) -> Iterator[Finding]:
        test = self.splits.test

        def measured(name: str, model: Model) -> Iterator[Finding]:
            represented = representations(model.bottleneck, test.features)
            right = model.bottleneck.logits(test.features).argmax(axis=1) == test.labels
            for title in charts.ESTIMATORS:
                bits = information(represented, test.labels, title != charts.INFORMATION)
                figures = {"about_photo": bits[0], "about_class": bits[1], "accuracy": right}
                yield from ((title, name, *figure) for figure in figures.items())

        for size in SIZES:
            options = self.options("cem", embedding_size=size)
            steps = sorted({max(1, round(share * options.cem_steps)) for share in SNAPSHOTS})
            stages = cem_after(steps, self.splits, self.labels, options)
            for step, stage in zip(steps, stages, strict=True):
                yield from measured(f"Size {size}, step {step}", Model(stage, "base"))
        yield from measured("Joint CBM", self.models["Joint CBM"])

    def _stability(self) -> Iterator[Finding]:
        trial = Trial(self.models, _to_perturb(self.splits.test), "")
        for name, outcome in trial.outcomes(trial.read(trial.perturbed("seen"))).items():
            before, after = (side.argmax(axis=1) == trial.samples.labels for side in outcome.logits)
            figures = {
                "tcpc": outcome.tcpc,
                "topc": outcome.topc,
                "top10_overlap": top_k_overlap(outcome.before, outcome.after),
                "accuracy": before,
                "perturbed_accuracy": after,
            }
            yield from ((charts.STABILITY, name, *figure) for figure in figures.items())


def compare_methods(
    data: str | os.PathLike[str],
    concept_labels: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    seeds: int = 3,
    overwrite: bool = False,
    **settings: Any,
) -> Report:
    """Train and measure every method, and save the tables and figures in `out`.

    Each of `settings`, which are training's, applies to the methods that have it.
    """
    if seeds < 1:
        raise FvlcError("The number of seeds must be 1 or more.")
    check_free(Path(out).expanduser(), overwrite)
    choices = taken_from(settings)
    log_report(dataset := read_dataset(data, **choices))
    if not any(example.split == "test" for example in dataset.examples):
        raise FvlcError("The data has no test photos. Give a standard set, or a test folder.")
    labels = read_concept_labels(concept_labels, dataset, encoding=choices.get("encoding"))
    found: dict[tuple[str, str, str], list[Any]] = defaultdict(list)
    for seed in range(seeds):
        given = {name: settings[name] for name in ("encoder", "device") if name in settings}
        options = Options.of(seed=seed, most_measured=TEST_PHOTOS, **given)
        splits = splits_of(dataset, load_encoder(options.encoder, options.device), options)
        if not splits.test:
            raise FvlcError("Every test photo is unreadable, or a near copy of a training photo.")
        for title, row, figure, value in Round(
            splits, labels, settings | {"seed": seed}
        ).findings():
            found[title, row, figure].append(value)
    about = (
        f"{len(splits.classes)} classes and {len(labels.concepts)} concepts, on {options.encoder}. "
        f"{len(splits.train):,} photos train and {len(splits.validation):,} validate. "
        f"{over_seeds(seeds)}"
    )
    used = {**asdict(options), **settings, "seed": list(range(seeds))}
    report = Report(about, tuple(_tables(found, about, splits.test)), used)
    report.save(out, overwrite=True)
    return report


def _accuracies(oracle: Oracle) -> dict[str, Any]:
    plain, *_, corrected = oracle.curve("Random").values()
    right = oracle.concepts_right()
    return {"accuracy": plain, "concept_accuracy": right, "corrected_accuracy": corrected}


def _tables(
    found: Mapping[tuple[str, str, str], list[Any]], about: str, test: Samples
) -> Iterator[Measurement]:
    notes = {
        charts.ACCURACY: ALIGNMENT,
        charts.LAMBDA: "Each row is a lambda.",
        charts.RANDINT: "By the number of concepts corrected, in random order.",
        **charts.ESTIMATORS,
        charts.STABILITY: protocol_of("seen"),
    }
    for title in dict.fromkeys(title for title, _, _ in found):
        estimator = Estimator((_to_perturb(test) if title == charts.STABILITY else test).groups)
        rows: dict[str, dict[str, Estimate | float]] = defaultdict(dict)
        for (table, row, figure), runs in found.items():
            if table == title:
                rows[row][figure] = _estimate(estimator, figure, np.array(runs))
        yield estimator.measurement(title, "Test photos", f"{about} {notes.get(title, HOW)}", rows)


def _estimate(estimator: Estimator, figure: str, runs: NDArray[Any]) -> Estimate | float:
    if runs.ndim == 1:  # Of the photos as a whole, so nothing says how it would vary with them.
        return float(runs.mean())
    by_figure = {"tcpc": estimator.tcpc, "topc": estimator.topc, "over_probe": estimator.difference}
    return by_figure.get(figure, estimator.share)(runs)


def _to_perturb(test: Samples) -> Samples:
    """The same photos for every seed."""
    return Trial({}, test, "").on_at_most(PERTURBED_PHOTOS).samples
