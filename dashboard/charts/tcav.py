"""TCAV scores beside their random baseline."""

from collections.abc import Mapping

import altair as alt

from fvlc_core.evaluation.tcav import Scores
from fvlc_core.palette import NEUTRAL

from .layout import DASHED, numbered_ticks

KINDS = {"This concept": "#7d6ff0", "Random photos as the concept": NEUTRAL}


def tcav_strips(scores: Mapping[str, Scores]) -> alt.LayerChart:
    """A dot for each CAV, and a bar at their mean."""
    points = [
        {"_row": row, "class": label, "kind": kind, "score": float(value)}
        for row, (label, score) in enumerate(scores.items())
        for kind, values in zip(KINDS, (score.concept, score.random), strict=True)
        for value in values
    ]
    names = numbered_ticks(list(scores))
    axis = {"labelExpr": names, "labelLimit": 130, "labelFontSize": 14}
    colours = alt.Scale(domain=list(KINDS), range=list(KINDS.values()))
    legend = alt.Legend(orient="top", direction="vertical", labelLimit=260, symbolOpacity=1)
    rows = alt.Chart(alt.Data(values=points)).encode(
        alt.Y("_row:O", title=None, scale={"paddingInner": 0.5}, axis=axis),
        alt.YOffset("kind:N", sort=list(KINDS)),
        alt.Color("kind:N", scale=colours, legend=legend, title=None),
    )
    across = alt.X("score:Q", title="TCAV score", scale={"domain": [0, 1]}, axis={"tickCount": 5})
    return alt.LayerChart(
        layer=[
            DASHED.encode(x=alt.datum(0.5)),
            rows.mark_circle(size=110, opacity=0.25).encode(across),
            rows.mark_tick(thickness=4, size=18, opacity=1).encode(x="mean(score):Q"),
        ],
        height=80 * len(scores) + 110,
    )
