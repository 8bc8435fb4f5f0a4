"""Rebuild the everyday model: `python -m recipes.everyday`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from fvlc_core.evaluation.evaluate import Effort, measure_all_stability
from fvlc_core.models.card import Measurement
from fvlc_core.models.checkpoint import Checkpoint
from fvlc_core.stability.protocol import Trial
from fvlc_core.training.methods.label_free import FULL_PENALTY_CLASSES
from recipes.everyday_photos import (
    CALIBRATION_SOURCES,
    NO_CLASS,
    calibration_photos,
    labelled_photos,
)
from recipes.new_photos import measure_on_new_photos
from recipes.pairs import COPIES
from recipes.shipping import (
    CONCEPTS_CREDIT,
    LABEL_FREE,
    beside_zero_shot,
    ship,
    train,
    trial_on,
    vocabulary_of,
)

# The vocabulary already keeps the head sparse; a ridge spreads the weight over plain concepts.
PENALTY = 1.5e-4
SETTINGS = LABEL_FREE | {
    "l1_ratio": 0.2,
    "head_steps": 600,
    "head_solver": "exact",
    "most_pairs": 5000,
    "pair_copies": COPIES,
}
# Many calibration photos show none of the classes.
REJECTED_SHARE = 0.2
NEW_CLASSES = ("beach", "bus", "car", "cat", "elephant", "horse", "mountain", "train")
GALLERY = ("cat", "espresso", "rocket", "dandelions", "moose", "goldfish", "windmill", "frying-pan")


def train_from_names(name: str, rejected_share: float) -> Checkpoint:
    vocabulary = vocabulary_of(name)
    # Training divides the sparsity by as much.
    sparsity = PENALTY * max(1, len(vocabulary) / FULL_PENALTY_CLASSES)
    settings: dict[str, Any] = SETTINGS | {"sparsity": sparsity, "rejected_share": rejected_share}
    photos = [photo.path for photo in calibration_photos()]
    model = train(
        name, classes=list(vocabulary), concepts=vocabulary, unlabelled=photos, **settings
    )
    return model.checkpoint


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
    yield measure_rejection(trial_on(checkpoint, outsiders, "Test photos of none of the classes"))


def measure_rejection(trial: Trial) -> Measurement:
    rows = {
        name: {"no_class_fits": trial.estimator.share(trial.rejected(name))}
        for name in trial.variants
    }
    return trial.estimator.measurement("rejection", "Doubt", trial.photos, "Clean photos.", rows)


def main() -> None:
    checkpoint = train_from_names("everyday", REJECTED_SHARE)
    ship(
        "everyday",
        checkpoint,
        measure(checkpoint),
        description=f"{len(checkpoint.card.classes)} everyday things: animals, food, plants, "
        "vehicles, objects and places.",
        gallery=GALLERY,
        credit=(*(source.credit for source in CALIBRATION_SOURCES), CONCEPTS_CREDIT),
        terms="MIT. Keep the credit for the calibration photos.",
    )


if __name__ == "__main__":
    main()
