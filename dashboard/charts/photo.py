"""Photos as the pages show them."""

import numpy as np
from PIL import Image, ImageEnhance

from fvlc_core.arrays import Floats
from fvlc_core.data.images import Preprocessing

MAX_SIDE = 640


def with_crop_marked(image: Image.Image, preprocessing: Preprocessing) -> Image.Image:
    """The photo, with the part that the model did not see dimmed."""
    scale = MAX_SIDE / max(image.size)
    shown = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    left, top, right, bottom = (round(edge) for edge in preprocessing.crop_box(*shown.size))
    dimmed = ImageEnhance.Brightness(shown).enhance(0.4)
    dimmed.paste(shown.crop((left, top, right, bottom)), (left, top))
    return dimmed


def heat_rows(heat: Floats, cells: int = 7) -> list[dict[str, float]]:
    means = np.asarray(Image.fromarray(heat).resize((cells, cells), Image.Resampling.BOX))
    return [
        {"Row": number} | {f"Column {n}": value for n, value in enumerate(row.tolist(), 1)}
        for number, row in enumerate(means, 1)
    ]


def hottest_place(heat: Floats) -> str:
    row, column = (3 * int(at) // len(heat) for at in np.unravel_index(heat.argmax(), heat.shape))
    place = f"{('top', '', 'bottom')[row]} {('left', '', 'right')[column]}".strip()
    return f"at the {place}" if place else "in the middle"
