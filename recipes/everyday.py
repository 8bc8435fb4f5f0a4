"""Rebuild the everyday model: `python -m recipes.everyday`."""

from collections.abc import Iterator
from dataclasses import replace

from fvlc_core.concepts.vocabulary import shipped_vocabulary
from fvlc_core.evaluation.evaluate import Effort, measure_all_stability
from fvlc_core.models.card import Measurement
from fvlc_core.models.checkpoint import Checkpoint
from fvlc_core.stability.protocol import Trial
from recipes.audits import NEW_PER_CLASS, TEST_PHOTOS, everyday_audit
from recipes.everyday_photos import (
    NO_CLASS,
    REFERENCE_CREDIT,
    drawn,
    labelled_photos,
    pooled,
    unlabelled_photos,
)
from recipes.new_photos import EVERYDAY_CLASSES, NAME, new_photos
from recipes.shipping import CONCEPTS_CREDIT, beside_zero_shot, ship, train, trial_on

# Many of the unlabelled photos show none of the classes.
REJECTED_SHARE = 0.15
PERTURBED, OUTSIDERS = 150, 80
GALLERY = ("cat", "espresso", "rocket", "dandelions", "moose", "goldfish", "windmill", "dog")
TERMS = "MIT. Keep the credit for the photos that it was calibrated on."


def train_from_names(name: str, rejected_share: float) -> Checkpoint:
    vocabulary, photos = shipped_vocabulary(name), [photo.path for photo in unlabelled_photos()]
    model = train(
        name,
        classes=list(vocabulary),
        concepts=vocabulary,
        unlabelled=photos,
        rejected_share=rejected_share,
    )
    return model.checkpoint


def measure(checkpoint: Checkpoint) -> Iterator[Measurement]:
    sources = labelled_photos("test")
    tested = drawn(pooled(sources), TEST_PHOTOS)
    yield beside_zero_shot(trial_on(checkpoint, tested, "Test photos: all sources"))
    new = trial_on(checkpoint, new_photos(EVERYDAY_CLASSES, NEW_PER_CLASS), NAME)
    yield from measure_all_stability(new, Effort(stability_photos=PERTURBED))
    yield beside_zero_shot(new)
    # Their labels are never read, but must be the model's.
    outsiders = [
        replace(e, label="cat") for s in sources.values() for e in s if e.label == NO_CLASS
    ]
    about = "Test photos of none of the classes"
    yield measure_rejection(trial_on(checkpoint, drawn(outsiders, OUTSIDERS), about))
    yield from everyday_audit(checkpoint)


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
        credit=(*REFERENCE_CREDIT, CONCEPTS_CREDIT),
        terms=TERMS,
    )


if __name__ == "__main__":
    main()
