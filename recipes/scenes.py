"""Rebuild the scenes model: `python -m recipes.scenes`."""

from collections.abc import Iterator

from fvlc_core.data.photos import Example, Split
from fvlc_core.evaluation.audit import Audit
from fvlc_core.evaluation.evaluate import Effort, measure_all_stability
from fvlc_core.models.card import Measurement
from fvlc_core.models.checkpoint import Checkpoint
from recipes.everyday import TERMS, train_from_names
from recipes.everyday_photos import REFERENCE_CREDIT, calibration_photos, drawn, pooled
from recipes.shipping import CONCEPTS_CREDIT, beside_zero_shot, ship, trial_on
from recipes.sources import INTEL, SCENES, evenly

# Most of the unlabelled photos show things, not places.
REJECTED_SHARE = 0.6
TEST_PHOTOS, PERTURBED = 400, 100

# The folders whose names are not the model's, once in lower case.
NAMES = {
    "industrial": "industrial area",
    "insidecity": "city centre",
    "livingroom": "living room",
    "opencountry": "open country",
    "tallbuilding": "tall building",
}


def labelled_photos(split: Split) -> dict[str, list[Example]]:
    part, seen = "test" if split == "test" else "train", set(calibration_photos())
    photos = {
        "15 Scenes": evenly(SCENES.files(f"data/{part}"), 50),
        "Intel scenes": evenly(INTEL.files(f"datasets/seg_{part}"), 100),
    }
    return {
        source: [
            Example(photo, NAMES.get(name, name), split)
            for photo in photos[source]
            if photo not in seen and (name := photo.path.parent.name.lower())
        ]
        for source in photos
    }


def measure(checkpoint: Checkpoint) -> Iterator[Measurement]:
    sources = labelled_photos("test")
    everything = drawn(pooled(sources), TEST_PHOTOS)
    for source, listed in sources.items():
        examples = [example for example in listed if example in everything]
        own = checkpoint.among(sorted({example.label for example in listed}))
        note = f"All choose among this set's own {len(own.card.classes)} classes."
        yield beside_zero_shot(trial_on(own, examples, f"Test photos: {source}"), note)
    trial = trial_on(checkpoint, everything, "Test photos: both sets")
    yield beside_zero_shot(trial, "All choose among every class, where several can be right.")
    yield from measure_all_stability(trial, Effort(stability_photos=PERTURBED))
    *_, model = trial.variants.values()
    yield Audit.of(model, everything, trial.photos, seed=0).reasons()


def main() -> None:
    checkpoint = train_from_names("scenes", REJECTED_SHARE)
    ship(
        "scenes",
        checkpoint,
        measure(checkpoint),
        description=f"{len(checkpoint.card.classes)} kinds of place, indoors and out.",
        gallery=("mountain-lake", "skyline", "river-canyon", "hilltop-castle", "dam"),
        credit=(*REFERENCE_CREDIT, CONCEPTS_CREDIT),
        terms=TERMS,
    )


if __name__ == "__main__":
    main()
