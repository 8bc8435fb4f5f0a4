"""Rebuild the cifar10 model: `python -m recipes.cifar10`."""

from fvlc_core.data.photos import Dataset
from recipes.new_photos import measure_on_new_photos
from recipes.shipping import (
    CONCEPTS_CREDIT,
    LABEL_FREE,
    PAIRS_CREDIT,
    evaluate,
    ship,
    train,
    vocabulary_of,
)
from recipes.sources import CIFAR10, cifar

# These keep the overlap with base up on full-size photos, which it never trains on.
SETTINGS = LABEL_FREE | {"most_pairs": 4000, "pair_prior": 1000, "min_overlap": 0.77}
NEW_CLASSES = {"car": "automobile", "cat": "cat", "horse": "horse"}
NEW_PER_CLASS = 200


def main() -> None:
    data = Dataset(cifar(CIFAR10))
    model = train("cifar10", data, concepts=vocabulary_of("cifar10"), **SETTINGS)
    ship(
        "cifar10",
        model.checkpoint,
        [
            *evaluate("cifar10", data, attack_photos=24, concepts_per_class=5),
            *measure_on_new_photos(model.checkpoint, NEW_CLASSES, NEW_PER_CLASS),
        ],
        description="Ten kinds of animal and vehicle, learned from tiny labelled images.",
        gallery=("cat", "dog", "sports-car", "parrot", "horses", "moose"),
        credit=(CIFAR10.credit, PAIRS_CREDIT, CONCEPTS_CREDIT),
        terms="MIT. CIFAR-10 names no licence; its authors ask to be cited.",
    )


if __name__ == "__main__":
    main()
