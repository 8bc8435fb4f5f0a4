"""Reproducing the FVLC paper's tables (Lai et al., ICLR 2024) from a preset and its data set."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Unpack

from fvlc_core.concepts.lists import concepts_of, read_concepts, shipped_vocabulary
from fvlc_core.data.choices import Choices
from fvlc_core.data.datasets import log_report, read_dataset
from fvlc_core.data.draws import sample_classes
from fvlc_core.data.examples import Dataset, Example
from fvlc_core.encoders.catalogue import load_backbone
from fvlc_core.encoders.clip import load_encoder
from fvlc_core.errors import FvlcError, unknown
from fvlc_core.evaluation.experiment import Experiment, fitting_settings
from fvlc_core.evaluation.paper_tables import PaperTables
from fvlc_core.evaluation.presets import INTERPRETABILITY_CUTOFF, PRESETS, TEACHER
from fvlc_core.evaluation.report import Report
from fvlc_core.evaluation.steps import Steps
from fvlc_core.training.splits import encode_splits

# The solvers hold every training photo's features at once.
TRAIN_PHOTOS, TEST_PHOTOS = 50_000, 10_000
VALIDATION_SHARE = 0.1


def reproduce(
    preset: str,
    data: str | os.PathLike[str],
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
    """Run a preset and save its tables in `out`. Run it again, and it goes on where it stopped."""
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    if min(train_photos, test_photos, seeds) < 1:
        raise FvlcError("The numbers of photos and seeds must be 1 or more.")
    paper, folder = PRESETS[preset], Path(out).expanduser()
    names = read_concepts(
        concepts_of(shipped_vocabulary(paper.vocabulary)) if concepts is None else concepts,
        choices.get("encoding"),
    )
    log_report(whole := read_dataset(data, **choices))
    dataset = _drawn(whole, train_photos, test_photos)
    network, clip = load_backbone(backbone or paper.backbone, device), load_encoder(teacher, device)
    clip.check_texts(names)
    settings: dict[str, object] = {
        "preset": preset,
        "backbone": network.name,
        "teacher": clip.name,
        "concepts": _digest(names),
        "photos": _digest(
            sorted(f"{e.photo.digest} {e.label} {e.split}" for e in dataset.examples)
        ),
        **fitting_settings(paper),
        "validation_share": VALIDATION_SHARE,
    }
    steps, experiments = Steps.begin(folder, settings), []
    for seed in range(seeds):
        splits = encode_splits(dataset, network, seed, VALIDATION_SHARE)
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
    sizes = {"train_photos": train_photos, "test_photos": test_photos, "seeds": seeds}
    report = Report.captioned(about, results, settings | sizes)
    report.save(folder, overwrite=True)
    return report


def _drawn(dataset: Dataset, train_photos: int, test_photos: int) -> Dataset:
    """Training and test photos. Where a set has no test labels, its validation photos stand in."""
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
    if splits.train.backbone.name != paper.backbone:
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
