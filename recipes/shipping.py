"""What the recipes share: training, measuring, and saving under a shipped name."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec

import fvlc_core as fvlc
from fvlc_core.cli.output import print_measurement
from fvlc_core.concepts.vocabulary import Vocabulary, shipped_vocabulary
from fvlc_core.data.photos import Dataset, Example
from fvlc_core.encoders.pretrained import load_encoder
from fvlc_core.encoders.samples import Samples
from fvlc_core.evaluation.evaluate import measure_baselines
from fvlc_core.evaluation.report import Report
from fvlc_core.models.card import Measurement
from fvlc_core.models.checkpoint import Checkpoint, write_checkpoint
from fvlc_core.models.model import variants_of
from fvlc_core.stability.protocol import Trial, measure_accuracy
from fvlc_core.storage import write_whole
from recipes.class_filter import check_vocabulary
from recipes.sources import ROOT

HOME = ROOT / "data" / "home"

# Where the shipped Label-free CBMs depart from `train`'s defaults, unless a recipe says otherwise.
LABEL_FREE: dict[str, Any] = {
    "method": "label-free",
    "sparsity": 7e-4,
    "l1_ratio": 0.99,
    "head_steps": 2000,
    "class_weights": "natural",
    "borrowing": "always",
    "most_borrowed": 0,
    "most_pairs": 2000,
    "pair_share": 1.0,
    "most_measured": 2000,
}

CONCEPTS_CREDIT = "Model-written concepts"
# Every model leans on the shipped pair statistics.
PAIRS_CREDIT = "FVLC+ also draws on Caltech-101, Grocery Store, 15 Scenes and CIFAR"


def vocabulary_of(name: str) -> Vocabulary:
    vocabulary = shipped_vocabulary(name)
    check_vocabulary(vocabulary)
    return vocabulary


def use_own_home() -> None:
    """The recipes share their features, and leave the user's models and cache alone."""
    os.environ["FVLC_HOME"] = str(HOME)


def train(name: str, data: Dataset | None = None, **arguments: Any) -> fvlc.Model:
    """`fvlc.train`, into the recipes' own home."""
    use_own_home()
    return fvlc.train(data, _trained(name), overwrite=True, **arguments)


def evaluate(name: str, data: Dataset, **arguments: Any) -> Report:
    """`fvlc.evaluate`, for the model that was last trained under this name."""
    return fvlc.evaluate(_trained(name), data, **arguments)


def _trained(name: str) -> Path:
    return HOME / "trained" / name


def trial_on(checkpoint: Checkpoint, examples: Sequence[Example], photos: str) -> Trial:
    card = checkpoint.card
    samples = Samples.of(load_encoder(card.encoder), examples, card.classes)
    return Trial(variants_of(checkpoint), samples, photos)


def beside_zero_shot(trial: Trial, note: str = "") -> Measurement:
    return measure_accuracy(trial, measure_baselines(trial), note)


def ship(name: str, checkpoint: Checkpoint, results: Iterable[Measurement], **card: object) -> None:
    checkpoint = checkpoint.with_card(results=tuple(results), **card)
    write_checkpoint(checkpoint, ROOT / "checkpoints" / name, overwrite=True)
    for measurement in checkpoint.card.results:
        print_measurement(measurement)


def ship_study(name: str, report: Report) -> None:
    write_whole(ROOT / "assets" / "studies" / f"{name}.json", msgspec.json.encode(report) + b"\n")
    for measurement in report.measurements:
        print_measurement(measurement)
