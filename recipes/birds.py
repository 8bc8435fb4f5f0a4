"""Rebuild the birds model: `python -m recipes.birds`."""

from fvlc_core.data.datasets import read_dataset
from recipes.shipping import (
    CONCEPTS_CREDIT,
    LABEL_FREE,
    PAIRS_CREDIT,
    evaluate,
    ship,
    train,
    vocabulary_of,
)
from recipes.sources import CUB

# With their own field marks alone, the classes are far less accurate.
SETTINGS = LABEL_FREE | {"sparsity": 1e-3, "l1_ratio": 0.5, "most_borrowed": 60}
EXPECTS = "a close photo of one bird of its 50 species, such as a cardinal or an albatross"
TERMS = "For non-commercial research and teaching, as CUB's photos are."


def main() -> None:
    data = read_dataset(CUB.folder("data"))
    model = train("birds", data, concepts=vocabulary_of("birds"), **SETTINGS)
    ship(
        "birds",
        model.checkpoint,
        evaluate("birds", data, stability_photos=500),
        description="50 species of bird, most of them North American.",
        expects=EXPECTS,
        credit=(CUB.credit, PAIRS_CREDIT, CONCEPTS_CREDIT),
        terms=TERMS,
    )


if __name__ == "__main__":
    main()
