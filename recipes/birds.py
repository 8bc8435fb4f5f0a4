"""Rebuild the birds model: `python -m recipes.birds`."""

from fvlc_core.data.datasets import read_dataset
from fvlc_core.evaluation.evaluate import Effort
from fvlc_core.training.methods.label_free import TrainingSettings
from fvlc_core.training.solvers import ElasticNet
from recipes.shipping import CONCEPTS_CREDIT, PAIRS_CREDIT, fit_and_measure, ship
from recipes.sources import CUB

# With their own field marks alone, the classes are far less accurate.
SETTINGS = TrainingSettings(head=ElasticNet(strength=1e-3, alpha=0.5), borrowed=60)
EXPECTS = "a close photo of one bird of its 50 species, such as a cardinal or an albatross"
TERMS = "For non-commercial research and teaching, as CUB's photos are."


def main() -> None:
    examples = read_dataset(CUB.folder("data")).examples
    ship(
        "birds",
        fit_and_measure("birds", examples, SETTINGS, Effort(stability_photos=500)),
        description="50 species of bird, most of them North American.",
        expects=EXPECTS,
        credit=(CUB.credit, PAIRS_CREDIT, CONCEPTS_CREDIT),
        terms=TERMS,
    )


if __name__ == "__main__":
    main()
