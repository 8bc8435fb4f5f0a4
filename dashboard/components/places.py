"""The photo with its reasons outlined. An outline and its bar in the chart light each other up."""

from collections.abc import Sequence

import numpy as np
from contourpy import contour_generator

from fvlc_core.arrays import Floats
from fvlc_core.models.display import spread_over
from fvlc_core.models.explanation import Explanation
from fvlc_core.palette import PLACE_COLOURS

from .mounting import mount

SIDE, LEVEL = 56, 0.6  # An outline is drawn on a grid of this side, at this share of the peak.
MAX_OUTLINES, MIN_CROP = 2, 0.3


def outlined_photo(
    photo: str,
    result: Explanation,
    bars: Sequence[str],
    chosen: str = "",
    touchable: bool = False,
) -> None:
    """`bars` are the concepts in the chart. The first few are outlined until another is touched."""
    places = [
        {
            "name": name,
            "colour": PLACE_COLOURS[min(row, len(PLACE_COLOURS) - 1)],
            "always": row < len(PLACE_COLOURS) - 1,
            "peak": peak_of(result.places[name]).round(3).tolist(),
            "outlines": [line.round(3).tolist() for line in outlines(result.places[name])],
        }
        for row, name in enumerate(bars)
    ]

    mount("places", {"photo": photo, "places": places, "chosen": chosen, "touchable": touchable})


def peak_of(place: Floats) -> Floats:
    """Its (x, y), as shares of the photo."""
    heat = spread_over(place, SIDE)
    return (np.array(np.unravel_index(heat.argmax(), heat.shape))[::-1] + 0.5) / SIDE


def outlines(place: Floats) -> list[Floats]:
    """Closed lines round a map's hottest regions, as rows of (x, y). The peak's comes first."""
    # With a border of nothing, a line that meets the photo's edge still closes.
    lines = contour_generator(z=np.pad(spread_over(place, SIDE), 1)).lines(LEVEL)
    shares = [((np.asarray(line) - 0.5) / SIDE).clip(0.004, 0.996) for line in lines]
    peak = peak_of(place)

    def rank(line: Floats) -> tuple[bool, int]:
        holds_peak = (line.min(axis=0) <= peak) & (peak <= line.max(axis=0))
        return bool(holds_peak.all()), len(line)

    return sorted(shares, key=rank, reverse=True)[:MAX_OUTLINES]


def crop_of(place: Floats) -> list[float]:
    """Left, top and side of the square that shows a place, as shares of the photo."""
    line = outlines(place)[0]
    side = float(np.clip(1.2 * np.ptp(line, axis=0).max(), MIN_CROP, 1))
    corner = ((line.min(axis=0) + line.max(axis=0) - side) / 2).clip(0, 1 - side)
    return [*corner.round(3).tolist(), round(side, 3)]
