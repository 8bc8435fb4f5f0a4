"""How do the methods compare? A view of the Models page."""

from itertools import count

import altair as alt
import streamlit as st

from fvlc_core.evaluation import charts
from fvlc_core.evaluation.charts import with_intervals
from fvlc_core.evaluation.report import Report, shipped_study
from fvlc_core.evaluation.tables import caption, grid
from fvlc_core.training.interventions import ORDERS
from fvlc_core.training.methods import all_methods, method_named

from .. import figures, text

FIRST_CURVES = ("cbm-independent", "cbm-joint", "cem", "pcbm-h")


def show() -> tuple[str, str]:
    report = shipped_study("methods")
    accuracy = report[charts.ACCURACY]
    cells = (column for _ in count() for column in st.columns(2, gap="large"))

    def draw(title: str, about: str, chart: alt.LayerChart) -> None:
        with next(cells):
            text.heading(title, about)
            figures.show(chart, title, title)

    draw(
        "Classes against concepts",
        "Up and to the right is best. Always giving a concept's commonest label scores "
        f"{accuracy.figures[charts.COMMONEST]['concept_accuracy']:.0%}.",
        charts.against_accuracy(accuracy, "concept_accuracy"),
    )
    draw(
        "Concept alignment",
        "Do photos with a like representation of a concept share its label? 1 means always.",
        charts.against_accuracy(accuracy, "alignment"),
    )
    with next(cells):
        _corrections(report)
    draw(
        "RandInt",
        "Correcting concepts at random while a CEM trains teaches it to heed corrections.",
        charts.curves(report[charts.RANDINT]),
    )
    draw(
        "Joint training",
        "With a small lambda, the concepts serve the classes and lose their meaning.",
        charts.lambdas(report[charts.LAMBDA]),
    )
    for title, estimator in charts.ESTIMATORS.items():
        about = f"CEM's path through training, by embedding size, to the large point. {estimator}"
        draw(title, about, charts.information_plane(report[title]))
    for figure, title, about in (
        ("tcpc", "Stability of the concepts", "One model sees each photo clean and perturbed."),
        ("topc", "Stability of the answers", "This is on the same scale for every method."),
    ):
        chart = with_intervals(report[charts.STABILITY], [figure])
        draw(title, f"{about} Lower is steadier.", chart.properties(height=400))
    with next(cells):
        text.heading("The methods", "“Text” marks a bank made from the attributes' names alone.")
        text.facts({method.title: method.about for method in all_methods().values()})
    for measurement in report.measurements:
        with st.expander(measurement.title, measurement is accuracy):
            text.table(*grid(measurement), caption=caption(measurement))
    return summary(report)


def summary(report: Report) -> tuple[str, str]:
    rows = report[charts.ACCURACY].figures
    scores = {row: f["accuracy"] for row, f in rows.items() if "accuracy" in f}
    probe, best = scores.pop(charts.PROBE), max(scores, key=scores.__getitem__)
    return (
        f"On CUB's birds, {best} is right most often: {scores[best]:.1%}, against {probe:.1%} "
        "with no concepts.",
        f"{report[charts.ACCURACY].count:,} test photos of {report.about}",
    )


def _corrections(report: Report) -> None:
    text.heading("Corrections", "An expert sets more and more concepts to their true values.")
    chart = st.container()
    order = st.segmented_control(
        "Which concept is corrected first", list(ORDERS), default="Random", required=True
    )
    curves = report[charts.corrections(order)]
    shown = st.multiselect("Methods", curves.figures, [method_named(m).title for m in FIRST_CURVES])
    with chart:
        figures.show(charts.curves(curves, shown), "curves", "Accuracy by corrections")
