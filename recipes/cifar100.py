"""Rebuild the cifar100 model: `python -m recipes.cifar100`."""

from fvlc_core.evaluation.evaluate import Effort
from fvlc_core.training.methods.label_free import TrainingSettings
from fvlc_core.training.solvers import ElasticNet
from recipes.shipping import CONCEPTS_CREDIT, PAIRS_CREDIT, fit_and_measure, ship
from recipes.sources import CIFAR100, cifar

SETTINGS = TrainingSettings(head=ElasticNet(strength=2e-4, most_steps=500), borrowed=60)


def main() -> None:
    effort = Effort(stability_photos=500, concepts_per_class=5)
    ship(
        "cifar100",
        fit_and_measure("cifar100", cifar(CIFAR100), SETTINGS, effort),
        description="100 kinds of animal, plant, object and place, learned from tiny images.",
        gallery=("sunflower", "otters", "crab", "chameleon", "hilltop-castle", "rocket", "skyline"),
        credit=(CIFAR100.credit, PAIRS_CREDIT, CONCEPTS_CREDIT),
        terms="MIT. CIFAR-100 names no licence; its authors ask to be cited.",
    )


if __name__ == "__main__":
    main()
