"""What the charts share."""

import json
from collections.abc import Collection, Mapping, Sequence
from html import escape
from textwrap import wrap

import altair as alt
import plotly.graph_objects as go
from rich.cells import cell_len

from fvlc_core.palette import NEUTRAL, VARIANTS

ROW_HEIGHT = 32
LABEL_WIDTH = 30
DASHED = alt.Chart(alt.Data(values=[{}])).mark_rule(strokeDash=[4, 4], color=NEUTRAL, aria=False)
LEGEND = {"orientation": "h", "x": 1, "xanchor": "right", "y": 1, "yanchor": "bottom"}


def tick(name: str) -> str:
    """A user's words as a label of at most two lines. Plotly would read tags in them."""
    width = LABEL_WIDTH * len(name) // max(1, cell_len(name))  # A Chinese character takes two.
    lines = wrap(name, min(width, LABEL_WIDTH) or LABEL_WIDTH, max_lines=2, placeholder="…")
    # Bare, a name such as "constructor" would be looked up as a JavaScript property.
    return "<span>{}</span>".format("<br>".join(escape(line, quote=False) for line in lines))


def numbered_ticks(names: Sequence[str]) -> str:
    """A Vega expression that labels the ticks 0, 1, ... with a user's words."""
    # Bare, a name such as "__proto__" would be looked up by Vega as a property.
    return f"{json.dumps([f'{name} ' for name in names])}[datum.value]"


def bar_chart(
    bars: Sequence[go.Bar],
    names: Sequence[str],
    axis: str,
    span: tuple[float, float],
    row_height: int = ROW_HEIGHT,
    bold: Collection[str] = (),
    text_size: int = 13,
) -> go.Figure:
    """Horizontal bars, top row first. Rows are numbered, since equal labels would share a bar."""
    rows = list(range(len(names)))
    series = {bar.name or axis: bar.x for bar in bars}
    numbers = [
        {"Name": name.strip()} | {title: float(x[row]) for title, x in series.items()}
        for row, name in enumerate(names)
    ]
    for bar in bars:
        bar.update(
            y=rows,
            orientation="h",
            textposition="outside",
            cliponaxis=False,
            constraintext="none",
            textfont_size=text_size,
        )
    layout = {
        "meta": {"rows": numbers},
        "height": row_height * len(rows) + (55 if axis else 5),
        "margin": {"l": 0, "r": 4, "t": 0, "b": 0},
        "barcornerradius": 3,
        "showlegend": False,
        "xaxis": {
            "title": {"text": axis, "font": {"size": 14}},
            "range": span,
            "visible": bool(axis),
            "zeroline": True,
        },
        "yaxis": {
            "tickvals": rows,
            "ticktext": [f"<b>{tick(name)}</b>" if name in bold else tick(name) for name in names],
            "range": [len(rows) - 0.5, -0.5],
            "tickfont": {"size": 14},
        },
    }
    return go.Figure(bars, layout)


def signed_bars(named: Mapping[str, float], axis: str, variant: str) -> go.Figure:
    """In a variant's colour, or grey below zero."""
    values = list(named.values())
    colours = [VARIANTS[variant].colour if value > 0 else NEUTRAL for value in values]
    bars = go.Bar(x=values, text=[f"{value:+.2f}" for value in values], marker_color=colours)
    return bar_chart([bars], list(named), axis, span_of(values))


def span_of(values: Sequence[float]) -> tuple[float, float]:
    """An axis that holds zero and every value, with room for the text at the bars' ends."""
    low, high = min([0.0, *values]), max([0.0, *values])
    margin = 0.35 * (high - low or 1)
    return (low - margin if low < 0 else 0, high + margin)
