"""Measurements as statistical charts, for reports and for the Models page."""

from collections.abc import Iterable, Sequence

import altair as alt

from fvlc_core.models.card import FIGURES, Measurement
from fvlc_core.palette import COLOURS, NEUTRAL, VARIANTS, title_of
from fvlc_core.storage import file_name

_BOUND = "Kolchinsky and Tracey's (2017) kernel upper bound, with a noise variance of "
# By the key of its table, how mutual information is estimated.
ESTIMATORS = {
    "methods.information": f"{_BOUND}a hundredth of the bottleneck's width, as in the paper.",
    "methods.information-scaled": f"{_BOUND}a tenth of the bottleneck's total variance.",
}
HEIGHT, LEGEND_ROW = 340, 28  # A page counts the legend into a chart's height.
# From Tol, and from Okabe and Ito: none is a variant's.
OTHERS = ("#0072b2", "#7d6ff0", "#aa4499", "#d55e00", "#999933", "#a6761d", "#cc79a7", "#8c8c9e")
SHAPES = ("circle", "square", "triangle-up", "diamond", "cross", "triangle-down")

SIMILARITY, MIN_SIMILARITY = "top10_overlap_with_base", 0.7
LEADING: Sequence[str] = ("tcpc", "accuracy", "tcav")
CURVE_KEY = "Grey: FVLC+ with one filter strength for every concept."
GUARD_KEY = "Dashed: the least overlap with base that counts as similar."
CHEAT_COLOUR = "#cc79a7"


def curves(measurement: Measurement, only: Sequence[str] = ()) -> alt.LayerChart:
    """Accuracy against the number of concepts corrected, with a line for each row."""
    points = [
        {"row": row, "count": int(count), "value": value, "low": low, "high": high}
        for row, figures in measurement.figures.items()
        for count, value in figures.items()
        for low, high in [measurement.intervals.get(row, {}).get(count, (value, value))]
        if row in only or not only
    ]
    chart = alt.Chart(alt.Data(values=points)).encode(
        alt.X(
            "count:Q", title="Concepts corrected", scale={"nice": False}, axis={"tickMinStep": 1}
        ),
        _colour(list(measurement.figures), only),
    )
    accuracy = alt.Y("value:Q", title="Accuracy", scale={"zero": False}, axis={"format": ".1~%"})
    return alt.LayerChart(
        layer=[
            chart.mark_area(opacity=0.12).encode(y="low:Q", y2="high:Q"),
            chart.mark_line(point=True).encode(accuracy, tooltip=["row:N", "count:Q", "value:Q"]),
        ],
        height=_height(len(only or measurement.figures)),
    )


def against_accuracy(measurement: Measurement, across: str) -> alt.LayerChart:
    """A point for each method, under a dashed line for the probe."""
    rows = {row: f for row, f in measurement.figures.items() if {across, "accuracy"} <= set(f)}
    points = _plane([{"row": row, **f} for row, f in rows.items()], across, "accuracy")
    marks = [SHAPES[place % len(SHAPES)] for place in range(len(rows))]
    shape = alt.Shape("row:N", scale={"domain": list(rows), "range": marks}, title=None)
    name = measurement.rows("probe")[0]
    probe = alt.Chart(alt.Data(values=[measurement.figures[name]])).encode(y="accuracy:Q")
    return alt.LayerChart(
        layer=[
            probe.mark_rule(strokeDash=[4, 4], color=NEUTRAL),
            probe.mark_text(text=name, align="left", dy=-8, x=4, color=NEUTRAL),
            points.mark_point(filled=True, size=130, opacity=1).encode(_colour(list(rows)), shape),
        ],
        height=_height(len(rows)),
    )


def lambdas(measurement: Measurement) -> alt.LayerChart:
    points = [
        {"lambda": weight, "row": FIGURES[name], "value": value}
        for weight, figures in measurement.figures.items()
        for name, value in figures.items()
    ]
    lines = alt.Chart(alt.Data(values=points)).encode(
        alt.X("lambda:O", title="Lambda", sort=None, axis={"labelAngle": 0}),
        alt.Y("value:Q", title=None, axis={"format": "%"}),
        _colour(list(dict.fromkeys(str(point["row"]) for point in points))),
        tooltip=["row:N", "value:Q"],
    )
    return alt.LayerChart(layer=[lines.mark_line(point=True)], height=_height(3))


def information_plane(measurement: Measurement) -> alt.LayerChart:
    """Each embedding size's path through training, which ends at its large point."""
    keys = measurement.row_keys
    names = {key: row for row, key in keys.items()}  # A path goes by its last row.
    points = [
        {"row": names[keys[row]], "order": order, **figures}
        for order, (row, figures) in enumerate(measurement.figures.items())
    ]
    ends = {point["row"]: point for point in points}
    paths, last = (
        _plane(rows, "about_photo", "about_class").encode(_colour(list(map(str, ends))))
        for rows in (points, list(ends.values()))
    )
    return alt.LayerChart(
        layer=[
            paths.mark_line(point=True).encode(order="order:Q"),
            last.mark_point(filled=True, size=160, opacity=1),
        ],
        height=_height(len(ends)),
    )


def _height(entries: int) -> int:
    return HEIGHT + LEGEND_ROW * ((entries + 1) // 2)


def _plane(points: Sequence[object], across: str, up: str) -> alt.Chart:
    scale = alt.Scale(zero=False, nice=False, padding=16)
    chart: alt.Chart = alt.Chart(alt.Data(values=list(points))).encode(
        alt.X(f"{across}:Q", title=FIGURES[across], scale=scale),
        alt.Y(f"{up}:Q", title=FIGURES[up], scale=scale),
        tooltip=["row:N", f"{across}:Q", f"{up}:Q"],
    )
    return chart


def _colour(rows: Sequence[str], only: Sequence[str] = ()) -> alt.Color:
    """A row keeps its colour when only some are shown."""
    spare = iter(OTHERS * len(rows))
    colours = {row: COLOURS.get(row) or next(spare) for row in rows}
    shown = [row for row in rows if row in only or not only]
    scale = alt.Scale(domain=shown, range=[colours[row] for row in shown])
    legend = alt.Legend(orient="bottom", columns=2, labelLimit=200, symbolOpacity=1)
    return alt.Color("row:N", scale=scale, legend=legend, title=None)


def colour_by(field: str, subjects: Iterable[str], legend: bool = False) -> alt.Color:
    """Each variant in its own colour, and anything else in grey."""
    colours = {title: COLOURS.get(title, NEUTRAL) for title in map(title_of, subjects)}
    scale = alt.Scale(domain=list(colours), range=list(colours.values()))
    shown = alt.Legend(title=None, orient="top") if legend else None
    return alt.Color(f"{field}:N", scale=scale, legend=shown)


def figures_of(measurements: Iterable[Measurement]) -> dict[str, alt.LayerChart]:
    """By file name, the charts of each measurement."""
    charts = {}
    for measurement in measurements:
        notes = []
        if measurement.key == "trade-off":
            notes = [CURVE_KEY, GUARD_KEY] if measurement.rows("filter") else [GUARD_KEY]
        for title, chart in charts_of(measurement).items():
            name = file_name(title.lower().replace("'", ""))
            charts[name] = chart.properties(title=alt.Title(title, subtitle=notes))
    return charts


def charts_of(measurement: Measurement) -> dict[str, alt.LayerChart]:
    """By title. Most tables have one."""
    key, title = measurement.key, measurement.title
    names = list(dict.fromkeys(name for row in measurement.figures.values() for name in row))
    if key == "methods.accuracy" and "concept_accuracy" in names:
        return {
            title: against_accuracy(measurement, "concept_accuracy"),
            FIGURES["alignment"]: against_accuracy(measurement, "alignment"),
        }
    if key == "methods.accuracy":
        return {title: against_accuracy(measurement, "concepts_per_class")}
    if key == "methods.randint" or key.partition(".")[0] == "interventions":
        return {title: curves(measurement)}
    if key == "methods.lambda":
        return {title: lambdas(measurement)}
    if key in ESTIMATORS:
        return {title: information_plane(measurement)}
    if key == "trade-off":
        return {title: trade_off(measurement)}
    leading = [name for name in LEADING if name in names][:1]
    return {title: with_intervals(measurement, leading or names)}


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
            "_on_curve": subject in measurement.rows("filter"),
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
    guard = alt.Chart(alt.Data(values=[{SIMILARITY: MIN_SIMILARITY}])).mark_rule(
        strokeDash=[4, 4], color=NEUTRAL
    )
    line = curve.mark_line(color=NEUTRAL, point={"color": NEUTRAL}).encode(tooltip="_label:N")
    return alt.LayerChart(
        layer=[
            guard.encode(x=alt.X(f"{SIMILARITY}:Q")),
            *([line] if measurement.rows("filter") else []),
            named.mark_point(filled=True, size=130, opacity=1).encode(tooltip="_label:N"),
        ],
        height=400,
    )
