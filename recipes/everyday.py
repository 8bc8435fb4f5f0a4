"""Rebuild the everyday model: `python -m recipes.everyday`."""

from collections.abc import Iterator
from dataclasses import replace

from fvlc_core.config import DEFAULT_ENCODER
from fvlc_core.encoders.pretrained import load_encoder
from fvlc_core.evaluation.evaluate import Effort, measure_all_stability
from fvlc_core.models.card import Measurement
from fvlc_core.models.checkpoint import Checkpoint
from fvlc_core.stability.protocol import Trial
from fvlc_core.training.fvlc_plus import PairedSettings
from fvlc_core.training.methods.label_free import (
    TrainingSettings,
    hold_out,
    taught_splits,
    train_from_names,
)
from fvlc_core.training.solvers import ElasticNet
from recipes.everyday_photos import (
    CALIBRATION_SOURCES,
    NO_CLASS,
    calibration_photos,
    labelled_photos,
)
from recipes.new_photos import measure_on_new_photos
from recipes.pairs import COPIES
from recipes.shipping import CONCEPTS_CREDIT, beside_zero_shot, ship, trial_on, vocabulary_of

SETTINGS = TrainingSettings(
    # The vocabulary already keeps the head sparse; a ridge spreads the weight over plain concepts.
    head=ElasticNet(strength=1.5e-4, alpha=0.2, most_steps=600),
    paired=PairedSettings(most_photos=5000, copies=COPIES),
    # Many calibration photos show none of the classes.
    doubted_share=0.2,
)
NEW_CLASSES = ("beach", "bus", "car", "cat", "elephant", "horse", "mountain", "train")
GALLERY = ("cat", "espresso", "rocket", "dandelions", "moose", "goldfish", "windmill", "frying-pan")


def measure(checkpoint: Checkpoint) -> Iterator[Measurement]:
    sources = labelled_photos("test")
    everything = [example for examples in sources.values() for example in examples]
    pool, *singles = (
        trial_on(checkpoint, [e for e in examples if e.label != NO_CLASS], f"Test photos: {name}")
        for name, examples in {"all sources": everything, **sources}.items()
    )
    yield beside_zero_shot(pool)
    yield from measure_all_stability(pool, Effort(attack_photos=24))
    yield from measure_on_new_photos(checkpoint, {name: name for name in NEW_CLASSES}, 125)
    yield from map(beside_zero_shot, singles)
    # Their labels are never read, but must be the model's.
    outsiders = [replace(e, label=NEW_CLASSES[0]) for e in everything if e.label == NO_CLASS]
    yield measure_doubt(trial_on(checkpoint, outsiders, "Test photos of none of the classes"))


def measure_doubt(trial: Trial) -> Measurement:
    rows = {
        name: {"no_class_fits": trial.estimator.share(trial.doubted(name))}
        for name in trial.variants
    }
    return trial.estimator.measurement("Doubt", trial.photos, "Clean photos.", rows)


def main() -> None:
    vocabulary, encoder = vocabulary_of("everyday"), load_encoder(DEFAULT_ENCODER)
    photos = hold_out(calibration_photos(), encoder, SETTINGS.seed)
    splits = taught_splits(list(vocabulary), encoder, *photos)
    checkpoint = train_from_names(splits, vocabulary, encoder, SETTINGS)
    ship(
        "everyday",
        checkpoint,
        measure(checkpoint),
        description=f"{len(vocabulary)} everyday things: animals, food, plants, vehicles, "
        "objects and places.",
        gallery=GALLERY,
        credit=(*(source.credit for source in CALIBRATION_SOURCES), CONCEPTS_CREDIT),
        terms="MIT. Keep the credit for the calibration photos.",
    )


if __name__ == "__main__":
    main()
