"""Rebuild the skin model: `python -m recipes.skin`."""

import csv
from hashlib import sha256

from fvlc_core.data.photos import Dataset, Example, Photo, Split
from fvlc_core.data.splits import sample
from fvlc_core.data.text import DIAGNOSES
from recipes.shipping import (
    CONCEPTS_CREDIT,
    LABEL_FREE,
    PAIRS_CREDIT,
    evaluate,
    ship,
    train,
    vocabulary_of,
)
from recipes.sources import HAM10000, HAM10000_LABELS

# Seven photos in ten show a nevus, and the classes weigh the same, so more would add little.
MAX_TRAINING_NEVI = 900
SETTINGS = LABEL_FREE | {
    "sparsity": 3e-3,
    "l1_ratio": 0.5,
    "class_weights": "balanced",
    "most_borrowed": 60,
}


def split_of(lesion: str) -> Split:
    """Decided by the lesion, so that all its photos are on one side."""
    share = sha256(lesion.encode()).digest()[0] / 256
    return "test" if share < 0.25 else "validation" if share < 0.375 else "train"


def examples() -> list[Example]:
    paths = {path.stem: path for path in HAM10000.files("images")}
    with HAM10000_LABELS.folder("HAM10000_metadata.csv").open(newline="") as table:
        found = [
            Example(
                Photo.at(paths[name]),
                DIAGNOSES[row["dx"]],
                split_of(row["lesion_id"]),
                group=row["lesion_id"],
            )
            for row in csv.DictReader(table)
            if (name := row["image_id"].removesuffix(".jpg")) in paths
        ]
    nevi = {e.photo for e in found if (e.label, e.split) == (DIAGNOSES["nv"], "train")}
    spare = nevi - set(sample(nevi, MAX_TRAINING_NEVI, "nevi"))
    return [example for example in found if example.photo not in spare]


def main() -> None:
    data = Dataset(examples())
    model = train("skin", data, concepts=vocabulary_of("skin"), **SETTINGS)
    ship(
        "skin",
        model.checkpoint,
        evaluate("skin", data, stability_photos=500),
        description="Seven kinds of skin lesion, as an example of a specialist's data.",
        expects="a dermoscopic close-up of one skin lesion",
        caution="Not for diagnosis. This teaching model is often wrong, also about melanoma, and "
        "no doctor has checked its concepts. Show a doctor any mark that worries you.",
        credit=(HAM10000.credit, PAIRS_CREDIT, CONCEPTS_CREDIT),
        terms="Non-commercial use only, as HAM10000 is under CC BY-NC 4.0.",
    )


if __name__ == "__main__":
    main()
