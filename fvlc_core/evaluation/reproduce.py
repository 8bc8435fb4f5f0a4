"""Reproducing the FVLC paper's tables (Lai et al., ICLR 2024) from a preset and its data set."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from hashlib import sha256
from itertools import combinations
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from fvlc_core.arrays import Indices
from fvlc_core.concepts.vocabulary import concepts_of, read_concepts, shipped_vocabulary
from fvlc_core.data.datasets import log_report
from fvlc_core.data.inputs import as_dataset
from fvlc_core.data.photos import Dataset, Example
from fvlc_core.data.splits import sample_classes
from fvlc_core.data.text import Choices
from fvlc_core.encoders.pretrained import load_encoder
from fvlc_core.errors import FvlcError, unknown
from fvlc_core.evaluation.evaluate import check_count
from fvlc_core.evaluation.experiment import (
    CLEAN,
    INTERPRETABILITY_CUTOFF,
    NEW_SEED,
    PRESETS,
    PUBLISHED_CONDITIONS,
    TEACHER,
    Experiment,
    Losses,
    Pairs,
    Steps,
    fitting_settings,
)
from fvlc_core.evaluation.report import Report
from fvlc_core.models.card import Measurement
from fvlc_core.models.layers import infer
from fvlc_core.stability.metrics import Estimate, Estimator, over_seeds, top_k_overlap
from fvlc_core.stability.perturbations import CONDITIONS
from fvlc_core.stability.protocol import Outcome
from fvlc_core.training.splits import published_splits

METHODS: dict[str, Losses] = {"Base": (), "FVLC": (1, 2, 3, 4)}
L1_ALONE: Losses = (1,)
ABLATIONS = [(1, *others) for count in range(4) for others in combinations((2, 3, 4), count)]
ABLATED_UNDER = "WP1 10%"

Figures = dict[str, Estimate | float]
Protocol = Callable[[Experiment, Losses, str], Outcome]

# The solvers hold every training photo's features at once.
TRAIN_PHOTOS, TEST_PHOTOS = 50_000, 10_000
VALIDATION_SHARE = 0.1


def reproduce(
    preset: str,
    data: Any,
    out: str | os.PathLike[str],
    *,
    concepts: str | os.PathLike[str] | Iterable[str] | None = None,
    backbone: str | None = None,
    teacher: str = TEACHER,
    train_photos: int = TRAIN_PHOTOS,
    test_photos: int = TEST_PHOTOS,
    seeds: int = 3,
    device: str = "auto",
    **choices: Unpack[Choices],
) -> Report:
    """Run the experiment of Lai et al. (ICLR 2024). Run again, it goes on where it stopped.

    Args:
        preset: "cifar10", "cifar100", "cub" or "places365".
        data: That data set, or any labelled photos with a test split.
        out: A folder for the tables, the figures and each finished fit.
        concepts: A list, or a text file with one a line. By default, a vocabulary that ships.
        backbone: The encoder. By default, the preset's.
        teacher: The encoder that reads the concepts' words.
        train_photos: The most to train on, spread over the classes.
        test_photos: The most to test on.
        seeds: How many times to train everything.
        device: "cpu", "cuda" or "mps". By default, a GPU if there is one.
        **choices: How to read the data, as for `train`.

    Returns:
        The tables "paper.accuracy", "paper.tcpc", "paper.topc" and "paper.ablation".

    Example:
        >>> report = fvlc.reproduce("cifar10", "data/", "runs/cifar10", seeds=1)
    """
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    sizes = {"train_photos": train_photos, "test_photos": test_photos, "seeds": seeds}
    for name, count in sizes.items():
        check_count(name, count, 1)
    paper, folder = PRESETS[preset], Path(out).expanduser()
    names = read_concepts(
        concepts_of(shipped_vocabulary(paper.vocabulary)) if concepts is None else concepts,
        choices.get("encoding"),
    )
    log_report(whole := as_dataset(data, **choices))
    dataset = _drawn(whole, train_photos, test_photos)
    steps = Steps.of(folder)
    network = steps.as_begun(load_encoder(backbone or paper.backbone, device))
    clip = steps.as_begun(load_encoder(teacher, device))
    clip.text.check(names)
    settings: dict[str, object] = {
        "preset": preset,
        "backbone": network.name,
        "teacher": clip.name,
        "preprocessing": {each.name: asdict(each.preprocessing) for each in (network, clip)},
        "concepts": _digest(names),
        "photos": _digest(
            sorted(f"{e.photo.digest} {e.label} {e.split}" for e in dataset.examples)
        ),
        **fitting_settings(paper),
        "validation_share": VALIDATION_SHARE,
    }
    steps.begin(settings)
    experiments = []
    for seed in range(seeds):
        splits = published_splits(dataset, network, seed, VALIDATION_SHARE)
        experiments.append(Experiment(paper, splits, clip, names, seed, steps))
    about = (
        f"{preset}: {network.name} taught by {clip.name}, on {len(splits.train):,} photos, with a "
        f"presence cut-off of {paper.presence_cutoff:g}, an interpretability cut-off of "
        f"{INTERPRETABILITY_CUTOFF:g} and lambda {paper.strength:g}."
    )
    if departures := list(_departures(experiments[0], concepts is None)):
        about += f" Not comparable with the published figures: {'; '.join(departures)}."
    tables = PaperTables(experiments)
    results = (
        tables.accuracy(),
        tables.stability("tcpc"),
        tables.stability("topc"),
        tables.ablation(),
    )
    report = Report.captioned(about, results, settings | sizes)
    report.save(folder, overwrite=True)
    return report


def _drawn(dataset: Dataset, train_photos: int, test_photos: int) -> Dataset:
    """Training and test photos. Where a set has no test labels, its validation photos stand in."""
    if dataset.features is not None:
        raise FvlcError("The paper's experiment perturbs photos, so it cannot run on features.")
    train, validation, test = (
        [example for example in dataset.examples if example.split == split]
        for split in ("train", "validation", "test")
    )
    if not (test := test or [Example(e.photo, e.label, "test") for e in validation]):
        raise FvlcError(
            "The data has no test photos. Give a standard set, or train and test folders."
        )
    drawn = sample_classes(train, train_photos) + sample_classes(test, test_photos)
    return replace(dataset, examples=drawn)


def _departures(experiment: Experiment, own_concepts: bool) -> Iterator[str]:
    paper, splits = experiment.preset, experiment.splits
    photos = len(splits.train) + len(splits.validation)
    if splits.train.encoder.name != paper.backbone:
        yield "another backbone"
    elif paper.departure:
        yield paper.departure
    if experiment.teacher.name != TEACHER:
        yield "another teacher"
    if own_concepts:
        yield "another concept list"
    if len(splits.classes) != paper.classes:
        yield f"{len(splits.classes)} classes, not {paper.classes}"
    if photos < 0.99 * paper.training_photos:  # The sets hold a few copies, which are dropped.
        yield f"{photos:,} of the {paper.training_photos:,} training photos"


def _digest(lines: Sequence[str]) -> str:
    return sha256("\n".join(lines).encode()).hexdigest()


@dataclass(frozen=True, eq=False)
class PaperTables:
    experiments: Sequence[Experiment]

    def accuracy(self) -> Measurement:
        published = self.experiments[0].preset.published
        ours: Figures = {
            "Standard (a linear probe)": self._estimator.share(
                [
                    infer(e.probe(), e.splits.test.features).argmax(axis=1) == self._labels
                    for e in self.experiments
                ]
            ),
            "Label-free CBM": self._accuracy(METHODS["Base"], CLEAN),
            "FVLC": self._accuracy(METHODS["FVLC"], CLEAN),
        }
        theirs: Figures = {
            "Standard (a linear probe)": published.standard / 100,
            "Label-free CBM": published.label_free / 100,
        }
        for side, (method, losses) in enumerate(METHODS.items()):
            ours |= {f"{c}, {method}": self._accuracy(losses, c) for c in CONDITIONS}
            listed = _by_condition(published.accuracy, side)
            theirs |= {f"{c}, {method}": value / 100 for c, value in listed.items()}
        heads = [experiment.model((), CLEAN).head for experiment in self.experiments]
        protocol = (
            "Each model is trained and tested under the perturbation. The filters kept "
            f"{np.mean([head.weights.shape[1] for head in heads]):.0f} concepts, and a class uses "
            f"{np.mean([head.concepts_per_class for head in heads]):.0f}."
        )
        return self._table(
            "accuracy", "Table 1: accuracy", protocol, {"Measured": ours, "Published": theirs}
        )

    def stability(self, metric: str) -> Measurement:
        rows: dict[str, Figures] = {}
        for method, losses in METHODS.items():
            rows[f"{method}, same model"] = {
                c: self._metric(metric, Experiment.same_model, losses, c) for c in CONDITIONS
            }
        for method, losses in {**METHODS, "L1 alone": L1_ALONE}.items():
            rows[f"{method}, retrained"] = {
                c: self._metric(metric, Experiment.retrained, losses, c)
                for c in (*CONDITIONS, NEW_SEED)
            }
        published = getattr(self.experiments[0].preset.published, metric)
        for side, method in enumerate(METHODS):
            rows[f"{method}, published"] = dict(_by_condition(published, side))
        protocol = (
            "Same model: one trained model meets the perturbation. Retrained: it is compared with "
            "itself trained again, with a new seed, under the perturbation. The controls are a new "
            "seed with no perturbation, and FVLC with L1 alone."
        )
        if self.experiments[0].projected:
            protocol += (
                " A fitted projection never reads the words, so same-model WP is 0 by construction."
            )
        return self._table(metric, f"Table 2: {metric.upper()}", protocol, rows)

    def ablation(self) -> Measurement:
        rows: dict[str, Figures] = {
            " + ".join(f"L{number}" for number in losses): {
                "Accuracy": self._accuracy(losses, CLEAN),
                "Top-10 overlap with base": self._overlap_with_base(losses),
                **{
                    f"{metric.upper()}, {name}": self._metric(metric, protocol, losses, condition)
                    for name, protocol, condition in (
                        (f"retrained, {ABLATED_UNDER}", Experiment.retrained, ABLATED_UNDER),
                        ("same model, IP", Experiment.same_model, "IP"),
                    )
                    for metric in ("tcpc", "topc")
                },
            }
            for losses in ABLATIONS
        }
        protocol = "FVLC with L2, L3 and L4 switched on and off. The paper finds all three best."
        return self._table("ablation", "Table 3: the losses", protocol, rows)

    @property
    def _labels(self) -> Indices:
        return np.asarray(self.experiments[0].splits.test.labels)

    @cached_property
    def _estimator(self) -> Estimator:
        return Estimator(self.experiments[0].splits.test.groups)

    def _accuracy(self, losses: Losses, condition: str) -> Estimate:
        outcomes = (experiment.retrained(losses, condition) for experiment in self.experiments)
        return self._estimator.share([o.logits[1].argmax(axis=1) == self._labels for o in outcomes])

    def _overlap_with_base(self, losses: Losses) -> Estimate:
        sides = (
            [e.retrained(used, CLEAN).before for used in ((), losses)] for e in self.experiments
        )
        return self._estimator.share([top_k_overlap(base, other) for base, other in sides])

    def _metric(self, metric: str, protocol: Protocol, losses: Losses, condition: str) -> Estimate:
        by_seed = [getattr(protocol(e, losses, condition), metric) for e in self.experiments]
        return self._estimator.tcpc(by_seed) if metric == "tcpc" else self._estimator.topc(by_seed)

    def _table(
        self, key: str, title: str, protocol: str, rows: Mapping[str, Figures]
    ) -> Measurement:
        protocol = f"{protocol} {over_seeds(len(self.experiments))}"
        return self._estimator.measurement(f"paper.{key}", title, "Test photos", protocol, rows)


def _by_condition(pairs: Pairs, side: int) -> dict[str, float]:
    return {name: pair[side] for name, pair in zip(PUBLISHED_CONDITIONS, pairs, strict=True)}
