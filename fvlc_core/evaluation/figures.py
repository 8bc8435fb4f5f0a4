"""Measurements as statistical charts, for reports and for the Models page."""

from collections.abc import Iterable, Sequence

import altair as alt

from fvlc_core.evaluation.studies import charts_of
from fvlc_core.evaluation.tables import FIGURES
from fvlc_core.looks import COLOURS, NEUTRAL, VARIANTS, title_of
from fvlc_core.models.card import Measurement
from fvlc_core.storage import file_name

SIMILARITY, LEAST_SIMILARITY = "top10_overlap_with_base", 0.7
LEADING: Sequence[str] = ("tcpc", "accuracy", "tcav")
CURVE_KEY = "Grey: FVLC+ with one filter strength for every concept."
GUARD_KEY = "Dashed: the least overlap with base that counts as similar."
CHEAT_COLOUR = "#cc79a7"


def colour_by(field: str, subjects: Iterable[str], legend: bool = False) -> alt.Color:
    """Each variant in its own colour, and anything else in grey."""
    colours = {title: COLOURS.get(title, NEUTRAL) for title in map(title_of, subjects)}
    scale = alt.Scale(domain=list(colours), range=list(colours.values()))
    shown = alt.Legend(title=None, orient="top") if legend else None
    return alt.Color(f"{field}:N", scale=scale, legend=shown)


def figures_of(measurements: Sequence[Measurement]) -> dict[str, alt.LayerChart]:
    """By file name, a chart for each measurement that has one."""
    charts: dict[str, alt.LayerChart] = {}
    keys: dict[str, list[str]] = {}
    for measurement in measurements:
        names = [name for figures in measurement.figures.values() for name in figures]
        if particular := charts_of(measurement):
            charts |= particular
        elif is_trade_off(measurement):
            charts[measurement.title] = trade_off(measurement)
            has_curve = "fvlc-plus" in measurement.figures
            keys[measurement.title] = [CURVE_KEY, GUARD_KEY] if has_curve else [GUARD_KEY]
        else:
            leading = [name for name in LEADING if name in names][:1]
            shown = leading or list(dict.fromkeys(names))
            charts[measurement.title] = with_intervals(measurement, shown)
    return {
        file_name(title.lower().replace("'", "")): chart.properties(
            title=alt.Title(title, subtitle=keys.get(title, []))
        )
        for title, chart in charts.items()
    }


def is_trade_off(measurement: Measurement) -> bool:
    others = [figures for name, figures in measurement.figures.items() if name not in VARIANTS]
    return any(SIMILARITY in figures for figures in others)


def with_intervals(measurement: Measurement, names: Sequence[str]) -> alt.LayerChart:
    """Values and their 95% intervals: a row a subject for one figure, or else a row a figure."""
    points = [
        {"subject": title_of(subject), "figure": name, "value": value, "low": low, "high": high}
        for subject, figures in measurement.figures.items()
        for name, value in figures.items()
        if name in names
        for low, high in [measurement.intervals.get(subject, {}).get(name, (value, value))]
    ]
    one, subjects = len(names) == 1, list(measurement.figures)
    rows = alt.Y(
        "subject:N" if one else "figure:N", sort=None, title=None, axis={"labelLimit": 260}
    )
    colour = colour_by("subject", subjects, legend=not one)
    chart = alt.Chart(alt.Data(values=points)).encode(y=rows, color=colour)
    if not one:
        if len(set(subjects) - set(VARIANTS)) > 1:
            colour = alt.Color("subject:N", sort=None, legend={"title": None})
        chart = chart.encode(yOffset=alt.YOffset("subject:N", sort=None), color=colour)
    title = FIGURES.get(names[0], names[0]) if one else "Value"
    if any(point["low"] != point["high"] for point in points):
        title += ", with its 95% interval"
    return alt.LayerChart(
        layer=[
            chart.mark_rule(size=2).encode(alt.X("low:Q", scale={"zero": False}), x2="high:Q"),
            chart.mark_point(filled=True, size=60, opacity=1).encode(alt.X("value:Q", title=title)),
        ],
        height=26 * len(subjects) if one else (10 + 7 * len(subjects)) * len(names),
    )


def trade_off(measurement: Measurement) -> alt.LayerChart:
    """Steadiness is only worth having right of the dashed guard, and with its detail kept."""
    points = [
        {
            "subject": title_of(subject),
            "_label": title_of(subject)
            + (f", detail {figures['detail']:z.2f}" if "detail" in figures else ""),
            "_on_curve": subject.startswith("One filter"),
            **figures,
        }
        for subject, figures in measurement.figures.items()
    ]
    across = alt.Scale(zero=False, nice=False, padding=14)
    chart = alt.Chart(alt.Data(values=points)).encode(
        alt.X(f"{SIMILARITY}:Q", title=FIGURES[SIMILARITY], scale=across),
        alt.Y("tcpc:Q", title="TCPC (lower is steadier)"),
    )
    curve = chart.transform_filter("datum._on_curve")
    labels = {
        str(point["_label"]): VARIANTS[subject].colour if subject in VARIANTS else CHEAT_COLOUR
        for subject, point in zip(measurement.figures, points, strict=True)
        if not point["_on_curve"]
    }
    colour = alt.Color(
        "_label:N",
        scale=alt.Scale(domain=list(labels), range=list(labels.values())),
        legend=alt.Legend(title=None, orient="bottom", direction="vertical", labelLimit=300),
    )
    named = chart.transform_filter("!datum._on_curve").encode(colour)
    guard = alt.Chart(alt.Data(values=[{SIMILARITY: LEAST_SIMILARITY}])).mark_rule(
        strokeDash=[4, 4], color=NEUTRAL
    )
    return alt.LayerChart(
        layer=[
            guard.encode(x=alt.X(f"{SIMILARITY}:Q")),
            curve.mark_line(color=NEUTRAL, point={"color": NEUTRAL}).encode(tooltip="_label:N"),
            named.mark_point(filled=True, size=130, opacity=1).encode(tooltip="_label:N"),
        ],
        height=400,
    )
