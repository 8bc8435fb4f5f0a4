"""Restate the shipped tables that were measured with a bootstrap: `python -m recipes.restate`.

It needs no photos, and changes no value or weight. A table from a newer run stays as it is.
"""

import msgspec
from msgspec.structs import replace

from fvlc_core import settings
from fvlc_core.evaluation.report import shipped_study
from fvlc_core.models.card import CARD_FILE, Card, Measurement
from fvlc_core.storage import write_whole

# The tables whose photos show only some of the classes that the model chose among.
PARTIAL = {"everyday": "Test photos: ", "scenes": "Test photos: both sets"}
OVER_SEEDS = "the intervals resample photos and seeds"
OVER_PHOTOS = "the intervals allow for the draw of photos"


def restated(table: Measurement, model: str = "") -> Measurement:
    if table.groups is not None:
        return table
    protocol = table.protocol.replace(OVER_SEEDS, OVER_PHOTOS)
    table = replace(table.restated(), protocol=protocol)
    if table.title == "Accuracy" and model in PARTIAL and table.photos.startswith(PARTIAL[model]):
        names = {"balanced_accuracy": "mean_recall"}
        figures = {
            row: {names.get(name, name): value for name, value in cells.items()}
            for row, cells in table.figures.items()
        }
        note = "The photos show only some of the classes, so there is no balanced accuracy."
        return replace(table, figures=figures, protocol=f"{protocol} {note}")
    return table


def main() -> None:
    for file in settings.shipped_models().glob(f"*/{CARD_FILE}"):
        card = msgspec.json.decode(file.read_bytes(), type=Card)
        card = replace(card, results=tuple(restated(m, file.parent.name) for m in card.results))
        write_whole(file, msgspec.json.format(msgspec.json.encode(card), indent=1) + b"\n")
    for name in ("methods", "shortcut"):
        study = shipped_study(name)
        about = study.about.replace(OVER_SEEDS, OVER_PHOTOS)
        study = replace(study, about=about, measurements=tuple(map(restated, study)))
        write_whole(
            settings.assets() / "studies" / f"{name}.json", msgspec.json.encode(study) + b"\n"
        )


if __name__ == "__main__":
    main()
