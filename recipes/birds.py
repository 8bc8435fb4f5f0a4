"""Rebuild the birds model: `python -m recipes.birds`."""

from fvlc_core.concepts.vocabulary import shipped_vocabulary
from recipes.audits import birds_audit, cub
from recipes.everyday_photos import REFERENCE_CREDIT
from recipes.shipping import CONCEPTS_CREDIT, evaluate, ship, train
from recipes.sources import CUB, CUB_PARTS

EXPECTS = "a close photo of one bird of its 50 species, such as a cardinal or an albatross"
TERMS = "For non-commercial research and teaching, as CUB's photos are."
PERTURBED = 175


def main() -> None:
    data = cub()
    concepts, points = shipped_vocabulary("birds"), CUB_PARTS.folder("parts")
    model = train("birds", data, concepts=concepts, points=points)
    ship(
        "birds",
        model.checkpoint,
        [*evaluate("birds", data, stability_photos=PERTURBED), *birds_audit(model.checkpoint)],
        description="50 species of bird, most of them North American.",
        expects=EXPECTS,
        credit=(CUB.credit, CUB_PARTS.credit, *REFERENCE_CREDIT, CONCEPTS_CREDIT),
        terms=TERMS,
    )


if __name__ == "__main__":
    main()
