"""Every chart comes with its numbers as a table, and downloads as an image or as CSV."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any
from urllib.parse import quote

import altair as alt
import plotly.graph_objects as go
import streamlit as st

from fvlc_core.evaluation.tables import csv_text
from fvlc_core.storage import file_name

from . import text

type Rows = Sequence[Mapping[str, Any]]

# Charts are for reading: a touch on one should scroll the page.
STATIC = {"staticPlot": True}
BOM = "\ufeff"  # Without it, Excel garbles any name that is not English.


def show(chart: go.Figure | alt.Chart | alt.LayerChart, key: str, about: str) -> None:
    with st.container(gap=None):
        if isinstance(chart, go.Figure):
            st.plotly_chart(chart, key=key, config=STATIC, alt=about)
        else:
            # Checking it against Vega-Lite's schema would take longer than all the rest of a page.
            spec = chart.to_dict(validate=False)
            spec.pop("config")  # Altair's sizes, where the page's should hold.
            st.vega_lite_chart(spec, key=key, alt=about)
        tools(numbers_of(chart), about)


def numbers_of(chart: go.Figure | alt.Chart | alt.LayerChart) -> Rows:
    """Fields that start with an underscore only place the marks."""
    if isinstance(chart, go.Figure):
        return list(chart.layout.meta["rows"])
    sources: Iterable[Any] = (part.data for part in [chart, *getattr(chart, "layer", ())])
    points = max((data["values"] for data in sources if data is not alt.Undefined), key=len)
    return [{k: v for k, v in point.items() if not k.startswith("_")} for point in points]


def table_of(rows: Rows) -> tuple[list[str], list[list[str]]]:
    """Headings, and cells that are rounded for reading."""
    headings = list(dict.fromkeys(name for row in rows for name in row))
    cells = ([row.get(name, "") for name in headings] for row in rows)
    return headings, [[f"{c:.3g}" if isinstance(c, float) else str(c) for c in r] for r in cells]


def tools(rows: Rows, about: str) -> None:
    """For the chart or the image just above. page.js makes the buttons work."""
    headings, shown = table_of(rows)
    cells = [[row.get(name, "") for name in headings] for row in rows]
    name, label = (
        escape(file_name(about.lower().replace("+", " plus").replace("'s", ""))),
        escape(about),
    )
    st.html(
        f'<div class="chart-tools" data-name="{name}">'
        f'<details><summary aria-label="Numbers: {label}">Numbers</summary>'
        f"{text.table_html(headings, shown, about)}</details><span>"
        f'<button aria-label="Image: {label}">Image</button>'
        f'<button aria-label="CSV: {label}" data-csv="{quote(BOM + csv_text(headings, cells))}">'
        "CSV</button></span></div>"
    )
