"""Rebuild the cifar100 model: `python -m recipes.cifar100`."""

from fvlc_core.data.photos import Dataset
from recipes.shipping import (
    CONCEPTS_CREDIT,
    LABEL_FREE,
    PAIRS_CREDIT,
    evaluate,
    ship,
    train,
    vocabulary_of,
)
from recipes.sources import CIFAR100, cifar

SETTINGS = LABEL_FREE | {"sparsity": 2e-4, "head_steps": 500, "most_borrowed": 60}


def main() -> None:
    data = Dataset(cifar(CIFAR100))
    model = train("cifar100", data, concepts=vocabulary_of("cifar100"), **SETTINGS)
    ship(
        "cifar100",
        model.checkpoint,
        evaluate("cifar100", data, stability_photos=500, concepts_per_class=5),
        description="100 kinds of animal, plant, object and place, learned from tiny images.",
        gallery=("sunflower", "otters", "crab", "chameleon", "hilltop-castle", "rocket", "skyline"),
        credit=(CIFAR100.credit, PAIRS_CREDIT, CONCEPTS_CREDIT),
        terms="MIT. CIFAR-100 names no licence; its authors ask to be cited.",
    )


if __name__ == "__main__":
    main()
