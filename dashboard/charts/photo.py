"""Photos as the pages show them."""

from base64 import b64encode
from io import BytesIO

import numpy as np
from PIL import Image, ImageEnhance
from scipy.ndimage import binary_erosion

from fvlc_core.arrays import Floats
from fvlc_core.data.images import Preprocessing, to_image, to_pixels

MAX_SIDE, HEAT_SIDE = 640, 448
# It grows lighter all the way, so it reads in any colour vision.
RAMP = np.array([(0, 0, 0.15), (0.55, 0.12, 0.45), (0.95, 0.45, 0.2), (1, 0.95, 0.3)])


def with_crop_marked(image: Image.Image, preprocessing: Preprocessing) -> Image.Image:
    """The photo, with the part that the model did not see dimmed."""
    scale = MAX_SIDE / max(image.size)
    shown = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    left, top, right, bottom = (round(edge) for edge in preprocessing.crop_box(*shown.size))
    dimmed = ImageEnhance.Brightness(shown).enhance(0.4)
    dimmed.paste(shown.crop((left, top, right, bottom)), (left, top))
    return dimmed


def with_heat(pixels: Floats, heat: Floats) -> Image.Image:
    """Brighter is hotter, with a white line round the hottest fifth."""
    photo = to_pixels(to_image(pixels).resize((HEAT_SIDE,) * 2, Image.Resampling.BICUBIC))
    level = np.asarray(Image.fromarray(heat).resize((HEAT_SIDE,) * 2, Image.Resampling.BICUBIC))
    # The cooler half is all dark, or one cold spot would light up the rest.
    steps = np.linspace(np.median(level), 1, len(RAMP))
    shown = 0.55 * photo + 0.45 * np.stack([np.interp(level, steps, part) for part in RAMP.T], -1)
    hottest = level > np.quantile(level, 0.8)
    shown[hottest & ~binary_erosion(hottest, iterations=2, border_value=1)] = 1
    return to_image(shown)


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


def data_url(image: Image.Image, lossless: bool = False) -> str:
    file = BytesIO()
    image.save(file, "WEBP", lossless=lossless)
    return f"data:image/webp;base64,{b64encode(file.getvalue()).decode()}"
