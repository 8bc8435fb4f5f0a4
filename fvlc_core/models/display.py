"""Pieces of HTML and pictures, from which results draw themselves in a notebook.

They hold no script and ask nothing of the network. Text takes the notebook's own colour, so it
reads on light and on dark. Every string that comes in is escaped, apart from other pieces.
"""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from html import escape
from io import BytesIO

import numpy as np
import scipy
from PIL import Image

from fvlc_core.arrays import Floats
from fvlc_core.data.images import to_image, to_pixels

# From Okabe and Ito's colour-blind-safe palette.
POSITIVE, NEGATIVE = "#0072b2", "#d55e00"
BAR_WIDTH, PICTURE_WIDTH = 160, 224
HEAT_SIDE = 448
# It grows lighter all the way, so it reads in any colour vision.
RAMP = np.array([(0, 0, 0.15), (0.55, 0.12, 0.45), (0.95, 0.45, 0.2), (1, 0.95, 0.3)])


def panel(title: str, about: str, *pieces: str) -> str:
    """A result in words, above pieces that lie side by side while there is room."""
    return (
        # Without these classes, a notebook would take a name between dollar signs for a formula.
        '<div class="tex2jax_ignore mathjax_ignore" style="overflow-wrap:anywhere">'
        f"<p><strong>{escape(title)}</strong><br>{escape(about)}</p>"
        '<div style="display:flex;flex-wrap:wrap;gap:16px;align-items:flex-start">'
        f"{''.join(pieces)}</div></div>"
    )


def picture(image: Image.Image, caption: str) -> str:
    """Lossless, since compression would hide a faint perturbation."""
    source = data_url(image, lossless=True)
    return (
        f'<figure style="margin:0;width:{PICTURE_WIDTH}px">'
        f'<img src="{source}" alt="{escape(caption)}" width="{PICTURE_WIDTH}">'
        f"<figcaption>{escape(caption)}</figcaption></figure>"
    )


def bars(heading: str, names: Sequence[str], columns: Mapping[str, Sequence[float]]) -> str:
    """A table with a row for each name, and a bar beside each number. All share one scale."""
    values = [0.0, *(value for column in columns.values() for value in column)]
    low, scale = min(values), BAR_WIDTH / (max(values) - min(values) or 1)

    def cell(tag: str, html: str, align: str = "left", span: int = 1) -> str:
        return f'<{tag} colspan="{span}" style="text-align:{align};padding:2px 6px">{html}</{tag}>'

    def bar(value: float) -> str:
        start, length = (min(value, 0) - low) * scale, abs(value) * scale
        shape = f"margin-left:{start:.1f}px;width:{length:.1f}px;height:12px"
        drawn = f'<div style="{shape};background:{NEGATIVE if value < 0 else POSITIVE}"></div>'
        return cell("td", f"{value:z.2f}", "right") + cell("td", drawn)

    rows = [cell("th", escape(heading)) + "".join(cell("th", escape(c), span=2) for c in columns)]
    for name, *row in zip(names, *columns.values(), strict=True):
        rows.append(cell("td", escape(name)) + "".join(map(bar, row)))
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>"


def spread_over(cells: Floats, side: int) -> Floats:
    """A coarse map as a smooth one, from 0 to 1. A blank one stays blank."""
    coarse = Image.fromarray(cells.astype(np.float32))
    smooth = np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC)).clip(min=0)
    return np.asarray(smooth / (smooth.max() or 1))


def with_heat(pixels: Floats, heat: Floats) -> Image.Image:
    """Brighter is hotter, with a white line round the hottest fifth, or less."""
    photo = to_pixels(to_image(pixels).resize((HEAT_SIDE,) * 2, Image.Resampling.BICUBIC))
    level = np.asarray(Image.fromarray(heat).resize((HEAT_SIDE,) * 2, Image.Resampling.BICUBIC))
    # The cooler half is all dark, or one cold spot would light up the rest.
    steps = np.linspace(np.median(level), 1, len(RAMP))
    shown = 0.55 * photo + 0.45 * np.stack([np.interp(level, steps, part) for part in RAMP.T], -1)
    hottest = level > max(np.quantile(level, 0.8), 0.4)
    shown[hottest & ~scipy.ndimage.binary_erosion(hottest, iterations=2, border_value=1)] = 1
    return to_image(shown)


def data_url(image: Image.Image, lossless: bool = False) -> str:
    file = BytesIO()
    image.save(file, "WEBP", lossless=lossless)
    return f"data:image/webp;base64,{b64encode(file.getvalue()).decode()}"
