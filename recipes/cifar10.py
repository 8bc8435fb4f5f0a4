"""Rebuild the cifar10 model: `python -m recipes.cifar10`."""

from fvlc_core.evaluation.evaluate import Effort
from fvlc_core.training.fvlc_plus import PairedSettings
from fvlc_core.training.methods.label_free import TrainingSettings
from recipes.new_photos import measure_on_new_photos
from recipes.shipping import CONCEPTS_CREDIT, PAIRS_CREDIT, fit_and_measure, ship
from recipes.sources import CIFAR10, cifar

# Both of these keep the overlap with base up on full-size photos, which it never trains on.
SETTINGS = TrainingSettings(
    paired=PairedSettings(most_photos=4000, shipped_weight=1000, least_overlap=0.77)
)
NEW_CLASSES = {"car": "automobile", "cat": "cat", "horse": "horse"}
NEW_PER_CLASS = 200


def main() -> None:
    effort = Effort(attack_photos=24, concepts_per_class=5)
    checkpoint = fit_and_measure("cifar10", cifar(CIFAR10), SETTINGS, effort)
    ship(
        "cifar10",
        checkpoint,
        measure_on_new_photos(checkpoint, NEW_CLASSES, NEW_PER_CLASS),
        description="Ten kinds of animal and vehicle, learned from tiny labelled images.",
        gallery=("cat", "dog", "sports-car", "parrot", "horses", "moose"),
        credit=(CIFAR10.credit, PAIRS_CREDIT, CONCEPTS_CREDIT),
        terms="MIT. CIFAR-10 names no licence; its authors ask to be cited.",
    )


if __name__ == "__main__":
    main()
