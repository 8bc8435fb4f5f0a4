"""Charts of a head's weights."""

from collections.abc import Mapping, Sequence

import plotly.graph_objects as go

from fvlc_core.palette import NEUTRAL, VARIANTS

from .layout import LEGEND, bar_chart, signed_bars, span_of


def weight_changes(
    concepts: Sequence[str], before: Mapping[str, float], after: Mapping[str, float]
) -> go.Figure:
    if before == after:
        return signed_bars({name: after[name] for name in concepts}, "Weight", "base")
    sides = {"Before": (before, NEUTRAL), "After": (after, VARIANTS["base"].colour)}
    bars = [
        go.Bar(name=title, x=values, text=[f"{v:+.2f}" for v in values], marker_color=colour)
        for title, (weights, colour) in sides.items()
        for values in [[weights.get(name, 0) for name in concepts]]
    ]
    span = span_of([*before.values(), *after.values()])
    figure = bar_chart(bars, concepts, "Weight", span, row_height=40)
    return figure.update_layout(showlegend=True, legend=LEGEND)
