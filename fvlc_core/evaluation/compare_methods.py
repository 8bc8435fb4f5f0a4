"""Every method on one data set, over several seeds."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fcluster, ward
from scipy.special import logsumexp
from scipy.stats import entropy
from torch import nn

from fvlc_core.arrays import Floats, Indices
from fvlc_core.concepts.cav import ConceptExamples
from fvlc_core.concepts.vocabulary import ANY_CLASS, concepts_of
from fvlc_core.config import Options
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.datasets import log_report
from fvlc_core.data.inputs import as_dataset
from fvlc_core.data.photos import Dataset
from fvlc_core.data.text import File, taken_from
from fvlc_core.encoders.devices import choose_device
from fvlc_core.encoders.encoder import Encoder
from fvlc_core.encoders.pretrained import as_encoder, load_encoder
from fvlc_core.encoders.samples import Samples
from fvlc_core.errors import FvlcError, some
from fvlc_core.evaluation.charts import ESTIMATORS
from fvlc_core.evaluation.evaluate import check_count
from fvlc_core.evaluation.report import Report, check_free
from fvlc_core.models.card import Measurement
from fvlc_core.models.layers import ConceptEmbeddings, as_array, infer, mix, tensor_for
from fvlc_core.models.model import Bottleneck, Model, variants_of
from fvlc_core.palette import title_of
from fvlc_core.stability.metrics import Estimate, Estimator, over_seeds, top_k_overlap
from fvlc_core.stability.protocol import Trial, groups, protocol_of
from fvlc_core.training.calibration import calibrate
from fvlc_core.training.interventions import HOW, ORDERS, Oracle
from fvlc_core.training.methods import Method, all_methods
from fvlc_core.training.methods.cem import cem_after
from fvlc_core.training.pipeline import fit, prepare
from fvlc_core.training.solvers import fit_probe
from fvlc_core.training.splits import Splits, splits_of
from fvlc_core.training.supervision import Concepts, Words, read_supervision, supervision_of

TEST_PHOTOS, PERTURBED_PHOTOS = 2000, 500
LAMBDAS = (0, 0.01, 0.1, 1, 10, 100)  # Of the joint CBM.
SIZES = (2, 4, 8, 16, 32)  # Of CEM's embeddings.
SNAPSHOTS = (0.02, 0.04, 0.07, 0.1, 0.2, 0.5, 1)  # As shares of CEM's steps.
CLUSTER_STEP = 50
ALIGNMENT = (
    f"The alignment score is the homogeneity, in a concept's labels, of Ward clusters of its "
    f"representation, averaged over 2, {2 + CLUSTER_STEP}, ... clusters and the concepts that vary."
)

log = logging.getLogger(__name__)


class Table(NamedTuple):
    key: str
    title: str
    note: str = ""
    perturbed: bool = False  # If so, it is measured on a sample of the test photos.


class Row(NamedTuple):
    key: str
    name: str


PROBE, COMMONEST = Row("probe", "Linear probe"), Row("commonest", "Commonest label")


class Finding(NamedTuple):
    table: Table
    row: Row
    figures: Mapping[str, NDArray[Any] | float]  # For each test photo, or for all of them.


def compare_methods(
    data: Any,
    concept_labels: File | None = None,
    out: File | None = None,
    *,
    concepts: Words | None = None,
    seeds: int = 3,
    overwrite: bool = False,
    **settings: Any,
) -> Report:
    """Train every method, registered ones too, and measure them all on the same test photos.

    Args:
        data: Labelled photos, in any form that `train` takes.
        concept_labels: A table, or CUB's attribute files. Without them, only the methods that need
            none are compared, on accuracy, sparsity and stability.
        out: A new or empty folder for the tables and figures. Without one, nothing is saved.
        concepts: As for `train`: words, example photos, or a choice among the labelled concepts.
            With neither these nor labels, they are proposed.
        seeds: How many times to train everything.
        overwrite: Whether `out` may hold files already.
        **settings: Any of `train`'s. Each applies to the methods that have it.

    Returns:
        The tables "methods.accuracy" and "methods.stability.seen", and more with concept labels.

    Example:
        >>> report = fvlc.compare_methods("photos/", concepts=["fur", "feathers"], seeds=1)
        >>> accuracy = report["methods.accuracy"].row("pcbm")["accuracy"]
    """
    check_count("The number of seeds", seeds, 1)
    if out is not None:
        if not isinstance(out, str | os.PathLike):
            raise FvlcError(f"out is a folder, not {type(out).__name__}.")
        check_free(Path(out).expanduser(), overwrite)
    if "method" in settings:
        raise FvlcError("Every method is compared, so there is no setting method.")
    module = settings.pop("encoder") if isinstance(settings.get("encoder"), nn.Module) else None
    choices = taken_from(settings)
    defaults: dict[str, Any] = {"swapped": 0}  # Each method is compared as it was published.
    if "preset" not in settings:
        defaults["most_measured"] = TEST_PHOTOS
    options = Options.of(**defaults | settings)
    log_report(dataset := as_dataset(data, **choices))
    # As for a PCBM, which learns from every kind.
    given = read_supervision(dataset, Options(method="pcbm"), choices, concepts, concept_labels)
    if module is None:
        encoder = load_encoder(options.encoder, options.device)
    else:
        encoder = as_encoder(module).to(choose_device(options.device))
    dataset = _with_test_split(dataset, encoder, options)

    findings: list[Finding] = []
    drawn = list(range(options.seed, options.seed + seeds))
    for seed in drawn:
        seeded = msgspec.structs.replace(options, seed=seed)
        splits, chosen = prepare(dataset, given, encoder, seeded)
        if not splits.test:
            raise FvlcError("Every test photo is unreadable, or a near copy of a training photo.")
        findings += (last := Round(splits, chosen, seeded)).findings()
    about = (
        f"{len(splits.classes)} classes and {len(last.names)} concepts, on {encoder.name}. "
        f"{len(splits.train):,} photos train and {len(splits.validation):,} validate. "
        f"{over_seeds(seeds)}"
    )
    used = {**settings, **msgspec.structs.asdict(options), "encoder": encoder.name, "seed": drawn}
    report = Report(about, tuple(_tables(findings, about, splits.test, seeds)), used)
    if out is not None:
        report.save(out, overwrite=True)
    return report


def _with_test_split(dataset: Dataset, encoder: Encoder, options: Options) -> Dataset:
    """If it came with none, one is set aside now, so that every seed meets the same photos."""
    if any(example.split == "test" for example in dataset.examples):
        return dataset
    if not (test := set(splits_of(dataset, encoder, options).test.photos)):
        raise FvlcError(
            "The data has no test photos, and is too small to spare any. Give a test folder."
        )
    examples = [replace(e, split="test") if e.photo in test else e for e in dataset.examples]
    return replace(dataset, examples=examples)


@dataclass(frozen=True, eq=False)
class Round:
    """All that is trained and measured with one seed."""

    splits: Splits
    concepts: Concepts
    options: Options

    def findings(self) -> Iterator[Finding]:
        yield from self._accuracy()
        if isinstance(labels := self.concepts, ConceptLabels):
            yield from self._interventions(labels)
            yield from self._lambdas(labels)
            yield from self._randint(labels)
            yield from self._information(labels)
        if self.splits.test.can_be_perturbed:
            yield from self._stability()

    @property
    def names(self) -> list[str]:
        if isinstance(self.concepts, ConceptLabels):
            return list(self.concepts.concepts)
        if isinstance(self.concepts, ConceptExamples):
            return list(self.concepts.positives)
        return concepts_of(self.concepts)

    @cached_property
    def models(self) -> dict[Row, Model]:
        """Where a method can learn from the concepts' names alone, it does that as well."""
        models: dict[Row, Model] = {}
        # All share one encoder's pooled features. `audit` is what sets grounded beside them.
        for name, method in (m for m in all_methods().items() if m[1].reads == "pooled"):
            for row, concepts in self._ways(name, method):
                for variant, model in self._trained(name, concepts).items():
                    models[self._row(row, variant, models)] = model
        return models

    def _ways(self, name: str, method: Method) -> Iterator[tuple[Row, Concepts]]:
        given, row = supervision_of(self.concepts), Row(name, method.title)
        if given != "words" and given in method.learns_from:
            yield row, self.concepts
            row = Row(f"{name}.words", f"{method.title}, text")
        if "words" not in method.learns_from:
            return
        train = self.splits.train
        has_teacher = any(setting.name == "teacher" for setting in method.settings)
        if train.encoder.reads_text or (has_teacher and train.can_be_perturbed):
            yield row, self.concepts if given == "words" else {ANY_CLASS: self.names}
        else:
            log.warning("Left out, as %s reads no text: %s.", train.encoder.name, row.name)

    def _row(self, row: Row, variant: str, earlier: Mapping[Row, Model]) -> Row:
        key, name = row
        if variant != "base":
            key += f".{variant}"
            name = title_of(variant) if row.key == "label-free" else f"{name}, {title_of(variant)}"
        is_taken = any(name == other.name for other in (PROBE, COMMONEST, *earlier))
        return Row(key, f"{name} ({key})" if is_taken else name)

    def _trained(self, method: str, concepts: Concepts, **changes: object) -> dict[str, Model]:
        options = msgspec.structs.replace(self.options, method=method, **changes)
        return variants_of(fit(self.splits, concepts, options), encoder=self.splits.test.encoder)

    def _model(self, key: str) -> tuple[Row, Model]:
        return next(item for item in self.models.items() if item[0].key == key)

    def _oracle(self, model: Model, labels: ConceptLabels) -> Oracle:
        return Oracle(model, self.splits.test, labels.only(model.concepts), self.splits)

    @cached_property
    def _oracles(self) -> dict[Row, Oracle]:
        """For each model whose concepts are among the labelled ones."""
        if not isinstance(labels := self.concepts, ConceptLabels):
            return {}
        return {
            row: self._oracle(model, labels)
            for row, model in self.models.items()
            if set(model.concepts) <= set(labels.concepts)
        }

    def _accuracy(self) -> Iterator[Finding]:
        splits, test = self.splits, self.splits.test
        table = Table("methods.accuracy", "Accuracy and sparsity of every method")
        if self._oracles:
            table = Table(table.key, "Task and concept accuracy", ALIGNMENT)
        probe = fit_probe(splits.train, splits.validation, len(splits.classes), balanced=True)
        probed = infer(probe, test.features).argmax(axis=1) == test.labels
        yield Finding(table, PROBE, {"accuracy": probed})
        for row, model in self.models.items():
            features = test.features_for(model)
            right = model.bottleneck.logits(features).argmax(axis=1) == test.labels
            figures = {"accuracy": right}
            if oracle := self._oracles.get(row):
                figures = _accuracies(oracle)
            yield Finding(table, row, figures | {"over_probe": right - probed.astype(float)})
            if oracle:
                represented = representations(model.bottleneck, features)
                yield Finding(table, row, {"alignment": alignment(represented, oracle.truth)})
            yield Finding(table, row, {"concepts_per_class": model.head.concepts_per_class})
            if len(model.concepts) != len(self.names):
                yield Finding(table, row, {"concepts": len(model.concepts)})
        if self._oracles:
            commonest = self._oracles[self._model("cem")[0]].commonest_right()
            yield Finding(table, COMMONEST, {"concept_accuracy": commonest})

    def _interventions(self, labels: ConceptLabels) -> Iterator[Finding]:
        for key, order in ORDERS.items():
            table = Table(f"interventions.{key}", f"Corrections: {order.title.lower()} order", HOW)
            for row, oracle in self._oracles.items():
                # With fewer concepts, its curve would have other steps than the rest.
                if len(oracle.model.concepts) == len(labels.concepts):
                    yield Finding(table, row, _curve(oracle, key))

    def _lambdas(self, labels: ConceptLabels) -> Iterator[Finding]:
        table = Table("methods.lambda", "Joint training across lambda", "Each row is a lambda.")
        for weight in LAMBDAS:
            model = self._trained("cbm-joint", labels, joint_lambda=weight)["base"]
            row = Row(f"{weight:g}", f"{weight:g}")
            yield Finding(table, row, _accuracies(self._oracle(model, labels)))

    def _randint(self, labels: ConceptLabels) -> Iterator[Finding]:
        note = "By the number of concepts corrected, in random order."
        table = Table("methods.randint", "CEM with and without RandInt", note)
        models = {
            Row("with", "With RandInt"): self._model("cem")[1],
            Row("without", "Without"): self._trained("cem", labels, randint=0)["base"],
        }
        for row, model in models.items():
            yield Finding(table, row, _curve(self._oracle(model, labels), "random"))

    def _information(self, labels: ConceptLabels) -> Iterator[Finding]:
        test = self.splits.test
        estimates = {
            "methods.information": ("Mutual information", False),
            "methods.information-scaled": ("Mutual information, scale-free", True),
        }

        def measured(row: Row, bottleneck: Bottleneck) -> Iterator[Finding]:
            represented = representations(bottleneck, test.features)
            right = bottleneck.logits(test.features).argmax(axis=1) == test.labels
            for key, (title, scaled) in estimates.items():
                about_photo, about_class = information(represented, test.labels, scaled)
                bits = {"about_photo": about_photo, "about_class": about_class}
                yield Finding(Table(key, title, ESTIMATORS[key]), row, {**bits, "accuracy": right})

        for size in SIZES:
            options = msgspec.structs.replace(self.options, method="cem", embedding_size=size)
            steps = sorted({max(1, round(share * options.cem_steps)) for share in SNAPSHOTS})
            stages = cem_after(steps, self.splits, labels, options)
            for step, fitted in zip(steps, stages, strict=True):
                stage = Bottleneck.of(calibrate(fitted, self.splits, "labels", options), "base")
                yield from measured(Row(f"cem.{size}", f"Size {size}, step {step}"), stage)
        row, joint = self._model("cbm-joint")
        yield from measured(row, joint.bottleneck)

    def _stability(self) -> Iterator[Finding]:
        rows = {row.key: row for row in self.models}
        models = {row.key: model for row, model in self.models.items()}
        trial = Trial(models, _to_perturb(self.splits.test), "")
        titles = {
            "seen": "Stability of every method",
            "registered": "Stability of every method: registered kinds",
        }
        for group in [group for group in titles if group in groups()]:
            table = Table(f"methods.stability.{group}", titles[group], protocol_of(group), True)
            for key, outcome in trial.outcomes(trial.read(trial.perturbed(group))).items():
                before, after = (s.argmax(axis=1) == trial.samples.labels for s in outcome.logits)
                figures = {
                    "tcpc": outcome.tcpc,
                    "topc": outcome.topc,
                    "top10_overlap": top_k_overlap(outcome.before, outcome.after),
                    "accuracy": before,
                    "perturbed_accuracy": after,
                }
                yield Finding(table, rows[key], figures)


def _accuracies(oracle: Oracle) -> dict[str, Any]:
    plain, *_, corrected = oracle.curve("random").values()
    right = oracle.concepts_right()
    return {"accuracy": plain, "concept_accuracy": right, "corrected_accuracy": corrected}


def _curve(oracle: Oracle, order: str) -> dict[str, Any]:
    return {str(count): right for count, right in oracle.curve(order).items()}


def _to_perturb(test: Samples) -> Samples:
    """The same photos for every seed."""
    return Trial({}, test, "").on_at_most(PERTURBED_PHOTOS).samples


def _tables(
    findings: list[Finding], about: str, test: Samples, seeds: int
) -> Iterator[Measurement]:
    for table in dict.fromkeys(finding.table for finding in findings):
        own = [finding for finding in findings if finding.table == table]
        runs: dict[tuple[str, str], list[Any]] = defaultdict(list)
        for _, row, figures in own:
            for figure, values in figures.items():
                runs[row.name, figure].append(values)
        estimator = Estimator((_to_perturb(test) if table.perturbed else test).groups)
        rows: dict[str, dict[str, Estimate | float]] = defaultdict(dict)
        for (name, figure), by_seed in runs.items():
            rows[name][figure] = _estimate(estimator, figure, np.array(by_seed))
        protocol = f"{about} {table.note}".strip()
        if fewer := sorted({name for (name, _), by_seed in runs.items() if len(by_seed) < seeds}):
            protocol += f" Not every seed gave every figure of {some(fewer)}."
        keys = {finding.row.name: finding.row.key for finding in own}
        yield estimator.measurement(table.key, table.title, "Test photos", protocol, rows, keys)


def _estimate(estimator: Estimator, figure: str, runs: NDArray[Any]) -> Estimate | float:
    if runs.ndim == 1:  # Of the photos as a whole, so nothing says how it would vary with them.
        return float(runs.mean())
    by_figure = {"tcpc": estimator.tcpc, "topc": estimator.topc, "over_probe": estimator.difference}
    return by_figure.get(figure, estimator.share)(runs)


def representations(bottleneck: Bottleneck, features: Floats) -> Floats:
    """Photos x concepts x what the head reads of each: an embedding, or one number."""
    if isinstance(layer := bottleneck.concept_layer, ConceptEmbeddings):
        embeddings = layer.embeddings(tensor_for(layer, features))
        return as_array(mix(embeddings, layer.logits(embeddings).sigmoid()))
    return bottleneck.activations(features)[..., None]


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
