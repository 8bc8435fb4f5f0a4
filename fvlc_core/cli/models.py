"""`fvlc models`."""

from fvlc_core.cli.output import print_table
from fvlc_core.models.registry import model_cards


def run() -> None:
    rows = (
        [
            name,
            str(len(card.classes)),
            str(len(card.concepts)),
            ", ".join(card.variants),
            card.description,
        ]
        for name, card in model_cards().items()
    )
    print_table(["Model", "Classes", "Concepts", "Variants", "About"], rows)
