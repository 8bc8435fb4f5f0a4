"""Are the everyday model's reasons true? `python -m recipes.reasons` draws 50 test photos beside
their top five in `data/reasons.png`, and scores the verdicts in `reasons.toml`."""

import tomllib
from pathlib import Path

from PIL import Image, ImageDraw

import fvlc_core as fvlc
from fvlc_core.data.images import to_image
from fvlc_core.data.splits import sample
from recipes.everyday_photos import NO_CLASS, labelled_photos
from recipes.sources import ROOT

PHOTOS = {"Caltech-101": 20, "Grocery Store": 5, "Intel scenes": 5, "ImageNet sample": 20}
SHEET = ROOT / "data" / "reasons.png"
COLUMNS, CELL = 3, (470, 228)


def main() -> None:
    sources, model = labelled_photos("test"), fvlc.load("everyday")
    paths = [
        photo.path
        for source, count in PHOTOS.items()
        for photo in sample(
            (e.photo for e in sources[source] if e.label != NO_CLASS), count, "reasons judged"
        )
    ]
    verdicts = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    sheet = Image.new("RGB", (COLUMNS * CELL[0], -(-len(paths) // COLUMNS) * CELL[1]), "white")
    judged = []
    for place, (path, result) in enumerate(zip(paths, model.explain(paths), strict=True)):
        name, reasons = f"{path.parent.name}/{path.name}", list(result.top_concepts(5))
        judged += [verdicts.get(name, {}).get(reason) for reason in reasons]
        left, top = place % COLUMNS * CELL[0], place // COLUMNS * CELL[1]
        sheet.paste(to_image(model.pixels(path)), (left, top))
        caption = "\n".join([f"{place}: {result.label.upper()}", *reasons])
        ImageDraw.Draw(sheet).text((left + 228, top), caption, "black", font_size=16, spacing=10)
    sheet.save(SHEET)
    print(
        f"{judged.count(True)} of {len(judged)} reasons hold; {judged.count(None)} have no verdict."
    )


if __name__ == "__main__":
    main()
