"""Are everyday's concepts in the photo? `python -m recipes.reasons` scores `reasons.toml`.

It also draws the sheets that the verdicts are given on, in `data/reasons`. Each photo stands beside
every concept that any variant lists for it, in alphabetical order, with no variant or rank named.
"""

import tomllib
from collections.abc import Mapping, Sequence
from itertools import batched
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from fvlc_core.cli.output import print_measurement
from fvlc_core.data.photos import Photo
from fvlc_core.data.splits import sample
from fvlc_core.models.model import load_variants
from fvlc_core.stability.metrics import Estimate, Estimator
from recipes.new_photos import NAME, new_photos_of_every_theme
from recipes.shipping import use_own_home
from recipes.sources import ROOT

PHOTOS, PER_THEME, REASONS, ACTIVE = 100, 8, 5, 10
SHEETS = ROOT / "data" / "reasons"
COLUMNS, ROWS, SIDE, CELL = 3, 3, 400, 640
INKS = {True: "green", False: "red", None: "black"}
HOW = "Model-judged. A concept counts only if it can be pointed at in that photo."

type Verdicts = Mapping[str, bool]


def main() -> None:
    use_own_home()
    judged = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    photos = sample(new_photos_of_every_theme(PER_THEME), PHOTOS, "reasons judged")
    verdicts = [verdicts_in(judged["photos"].get(photo.path.name, {})) for photo in photos]
    estimator, rows = Estimator(np.arange(PHOTOS)), {}
    listed: list[set[str]] = [set() for _ in photos]
    kinds = [dict.fromkeys(judged["kinds_or_uses"], True)] * PHOTOS
    for variant, model in load_variants("everyday").items():
        results = model.explain([photo.path for photo in photos])
        reasons = [list(result.top_concepts(REASONS)) for result in results]
        active = [list(result.top_concepts(ACTIVE, "activation")) for result in results]
        for own, *lists in zip(listed, reasons, active, strict=True):
            own.update(*lists)
        rows[variant] = {
            "Top reasons visible": share(reasons, verdicts),
            "Most active visible": share(active, verdicts),
            "Reasons naming a kind or use": share(reasons, kinds),
            "Reasons listed": estimator.mean([len(names) for names in reasons]),
            "Most active listed": estimator.mean([len(names) for names in active]),
        }
    draw_sheets(photos, listed, verdicts)
    if missing := sum(len(own - set(given)) for own, given in zip(listed, verdicts, strict=True)):
        raise SystemExit(f"{missing} concepts have no verdict. They are black in {SHEETS}.")
    print_measurement(estimator.measurement("reasons", "In the photo", NAME, HOW, rows))


def verdicts_in(entry: Mapping[str, list[str]]) -> Verdicts:
    return {name: key == "visible" for key, names in entry.items() for name in names}


def share(lists: Sequence[Sequence[str]], verdicts: Sequence[Verdicts]) -> Estimate:
    """Over all that is listed. One photo's concepts are one trial together."""
    pairs = [(number, name) for number, names in enumerate(lists) for name in names]
    photos = Estimator(np.array([number for number, _ in pairs]))
    return photos.share([verdicts[number].get(name, False) for number, name in pairs])


def draw_sheets(photos: list[Photo], listed: list[set[str]], verdicts: list[Verdicts]) -> None:
    SHEETS.mkdir(parents=True, exist_ok=True)
    entries = zip(photos, listed, verdicts, strict=True)
    for number, batch in enumerate(batched(entries, COLUMNS * ROWS, strict=False), 1):
        sheet = Image.new("RGB", (COLUMNS * CELL, ROWS * (SIDE + 20)), "white")
        draw = ImageDraw.Draw(sheet)
        for place, (photo, names, given) in enumerate(batch):
            left, top = place % COLUMNS * CELL, place // COLUMNS * (SIDE + 20)
            draw.text((left, top), photo.path.name, "black", font_size=15)
            sheet.paste(ImageOps.contain(photo.read(), (SIDE, SIDE)), (left, top + 18))
            for line, name in enumerate(sorted(names)):
                at = (left + SIDE + 6, top + 17 * line)
                draw.text(at, f"{line} {name}", INKS[given.get(name)], font_size=15)
        sheet.save(SHEETS / f"{number}.png")


if __name__ == "__main__":
    main()
