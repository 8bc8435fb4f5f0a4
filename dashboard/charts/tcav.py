"""What TCAV's test compares: a concept's effect on each class, and the effects of chance."""

from collections.abc import Mapping

import altair as alt

from fvlc_core.evaluation.tcav import Scores
from fvlc_core.palette import NEUTRAL

from .layout import DASHED, numbered_ticks

CHANCE, PROVEN, UNPROVEN = "Chance: the examples shuffled", "More than chance", "Not proven"
COLOURS = {CHANCE: NEUTRAL, PROVEN: "#7d6ff0", UNPROVEN: "#d55e00"}


def effects(scores: Mapping[str, Scores]) -> alt.LayerChart:
    """An effect is more than chance where it lies outside its row's grey band."""
    points = [
        {
            "_row": row,
            "class": label,
            "verdict": PROVEN if score.significant else UNPROVEN,
            "effect": score.effect,
            "chance reaches": score.chance,
            "_low": -score.chance,
        }
        for row, (label, score) in enumerate(scores.items())
    ]
    axis = {"labelExpr": numbered_ticks(list(scores)), "labelLimit": 130, "labelFontSize": 14}
    rows = alt.Chart(alt.Data(values=points)).encode(alt.Y("_row:O", title=None, axis=axis))
    colours = alt.Scale(domain=list(COLOURS), range=list(COLOURS.values()))
    legend = alt.Legend(orient="top", direction="vertical", labelLimit=260, title=None)
    across = alt.X("_low:Q", title="← lowers the class · raises it →", axis={"tickCount": 4})
    return alt.LayerChart(
        layer=[
            rows.mark_bar(size=26, opacity=0.4, color=NEUTRAL).encode(
                across, x2="chance reaches:Q"
            ),
            DASHED.encode(x=alt.datum(0)),
            rows.mark_circle(size=220, opacity=1).encode(
                alt.Color("verdict:N", scale=colours, legend=legend), x="effect:Q"
            ),
        ],
        height=50 * len(scores) + 140,
    )
