"""What the recipes share: fitting on labelled photos, measuring, and saving under a name."""

from collections.abc import Iterable, Sequence

import msgspec

from fvlc_core.cli.output import print_measurement
from fvlc_core.concepts.vocabulary import Vocabulary, shipped_vocabulary
from fvlc_core.config import DEFAULT_ENCODER
from fvlc_core.data.photos import Dataset, Example
from fvlc_core.encoders.pretrained import load_encoder
from fvlc_core.encoders.samples import Samples
from fvlc_core.evaluation.evaluate import (
    Effort,
    Teaching,
    measure_all_stability,
    measure_baselines,
    measure_beside_baselines,
)
from fvlc_core.evaluation.report import Report
from fvlc_core.models.card import Measurement
from fvlc_core.models.checkpoint import Checkpoint, write_checkpoint
from fvlc_core.models.model import variants_of
from fvlc_core.stability.protocol import Trial, measure_accuracy
from fvlc_core.storage import write_whole
from fvlc_core.training.methods.label_free import TrainingSettings, train_label_free
from fvlc_core.training.splits import encode_splits
from recipes.class_filter import check_vocabulary
from recipes.sources import ROOT

CONCEPTS_CREDIT = "Model-written concepts"
# Every model leans on the shipped pair statistics.
PAIRS_CREDIT = "FVLC+ also draws on Caltech-101, Grocery Store, 15 Scenes and CIFAR"


def vocabulary_of(name: str) -> Vocabulary:
    vocabulary = shipped_vocabulary(name)
    check_vocabulary(vocabulary)
    return vocabulary


def fit_and_measure(
    name: str, examples: Sequence[Example], settings: TrainingSettings, effort: Effort
) -> Checkpoint:
    encoder = load_encoder(DEFAULT_ENCODER)
    splits = encode_splits(Dataset(examples), encoder, settings.seed)
    checkpoint = train_label_free(splits, vocabulary_of(name), encoder, settings)
    trial = Trial(variants_of(checkpoint), splits.test, "Test photos")
    others = Samples.of(encoder, [e for e in examples if e.split != "test"], splits.classes)
    accuracy = measure_beside_baselines(
        trial, Teaching.on(others, trial.seed), effort.concepts_per_class
    )
    return checkpoint.with_card(results=(accuracy, *measure_all_stability(trial, effort)))


def trial_on(checkpoint: Checkpoint, examples: Sequence[Example], photos: str) -> Trial:
    card = checkpoint.card
    samples = Samples.of(load_encoder(card.encoder), examples, card.classes)
    return Trial(variants_of(checkpoint), samples, photos)


def beside_zero_shot(trial: Trial, note: str = "") -> Measurement:
    return measure_accuracy(trial, measure_baselines(trial), note)


def ship(
    name: str, checkpoint: Checkpoint, more: Iterable[Measurement] = (), **card: object
) -> None:
    checkpoint = checkpoint.with_card(results=(*checkpoint.card.results, *more), **card)
    write_checkpoint(checkpoint, ROOT / "checkpoints" / name, overwrite=True)
    for measurement in checkpoint.card.results:
        print_measurement(measurement)


def ship_study(name: str, report: Report) -> None:
    write_whole(ROOT / "assets" / "studies" / f"{name}.json", msgspec.json.encode(report) + b"\n")
    for measurement in report.measurements:
        print_measurement(measurement)
