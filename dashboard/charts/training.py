"""Altair charts of a training run."""

from collections import Counter
from collections.abc import Sequence

import altair as alt

from fvlc_core.config import LOSSES
from fvlc_core.palette import VARIANTS

from .layout import numbered_ticks

MAX_CLASSES, CELL = 20, 26


def loss_curves(losses: Sequence[Sequence[float]], steps: int) -> dict[str, alt.Chart]:
    """By title, each loss against the step, on an axis that does not move as the run goes on."""
    return {
        f"L{number}: {name.lower()}": alt.Chart(
            alt.Data(values=[{"step": row[0], "loss": row[number]} for row in losses]), height=170
        )
        .mark_line(color=VARIANTS["fvlc"].colour)
        .encode(
            alt.X("step:Q", title="Step", scale={"domain": [0, steps]}, axis={"tickCount": 4}),
            alt.Y("loss:Q", title=None, scale={"zero": False}, axis={"format": ".2~g"}),
        )
        for number, name in enumerate(LOSSES, 1)
    }


def most_confused(confusion: Sequence[tuple[int, int, int]], classes: int) -> list[int]:
    """All the classes, or of many, those in the commonest mistakes."""
    mistakes = sorted(confusion, key=lambda cell: (cell[0] == cell[1], -cell[2]))
    ranked = dict.fromkeys([*(index for *pair, _ in mistakes for index in pair), *range(classes)])
    return sorted(list(ranked)[:MAX_CLASSES])


def confusion_matrix(
    confusion: Sequence[tuple[int, int, int]], classes: Sequence[str], variant: str
) -> alt.LayerChart:
    shown, totals = most_confused(confusion, len(classes)), Counter[int]()
    for label, _, count in confusion:
        totals[label] += count
    cells = [
        {"_row": shown.index(label), "_column": shown.index(answer)}
        | {"class": classes[label], "answer": classes[answer]}
        | {"count": count, "share": count / totals[label]}
        for label, answer, count in confusion
        if label in shown and answer in shown
    ]
    names = numbered_ticks([classes[index] for index in shown])
    axis = {"labelExpr": names, "labelLimit": 110, "labelOverlap": False, "grid": True}
    scale = {"domain": list(range(len(shown)))}
    grid = alt.Chart(alt.Data(values=cells)).encode(
        alt.X(
            "_column:O",
            title="Answer",
            scale=scale,
            axis=axis | {"labelAngle": -50, "tickBand": "extent"},
        ),
        alt.Y("_row:O", title="True class", scale=scale, axis=axis | {"tickBand": "extent"}),
    )
    shade = alt.Opacity("share:Q", scale={"domain": [0, 1], "range": [0.2, 0.8]}, legend=None)
    colour = alt.when("datum._row == datum._column").then(alt.value(VARIANTS[variant].colour))
    return alt.LayerChart(
        layer=[
            grid.mark_rect().encode(opacity=shade, color=colour.otherwise(alt.value("#d55e00"))),
            grid.mark_text(color="currentColor").encode(text="count:Q"),
        ],
        height=CELL * len(shown) + 130,
    )
