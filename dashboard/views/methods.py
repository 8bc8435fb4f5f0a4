"""How do the methods compare? A view of the Models page."""

from itertools import count

import altair as alt
import streamlit as st

from fvlc_core.evaluation import charts
from fvlc_core.evaluation.charts import with_intervals
from fvlc_core.evaluation.report import Report, shipped_study
from fvlc_core.models.card import caption, grid
from fvlc_core.training.interventions import ORDERS
from fvlc_core.training.methods import BUILT_IN, method_named

from .. import figures, text
from ..session import widgets

ACCURACY = "methods.accuracy"
FIRST_CURVES = ("cbm-independent", "cbm-joint", "cem", "pcbm-h")


def show() -> tuple[str, str]:
    report = shipped_study("methods")
    accuracy = report[ACCURACY]
    cells = (column for _ in count() for column in st.columns(2, gap="large"))

    def draw(title: str, about: str, chart: alt.LayerChart) -> None:
        with next(cells):
            text.heading(title, about)
            figures.show(chart, title, title)

    draw(
        "Classes against concepts",
        "Up and to the right is best. Always giving a concept's commonest label scores "
        f"{accuracy.row('commonest')['concept_accuracy']:.0%}.",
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
        charts.curves(report["methods.randint"]),
    )
    draw(
        "Joint training",
        "With a small lambda, the concepts serve the classes and lose their meaning.",
        charts.lambdas(report["methods.lambda"]),
    )
    for key, estimator in charts.ESTIMATORS.items():
        about = f"CEM's path through training, by embedding size, to the large point. {estimator}"
        draw(report[key].title, about, charts.information_plane(report[key]))
    for figure, title, about in (
        ("tcpc", "Stability of the concepts", "One model sees each photo clean and perturbed."),
        ("topc", "Stability of the answers", "This is on the same scale for every method."),
    ):
        chart = with_intervals(report["methods.stability.seen"], [figure])
        draw(title, f"{about} Lower is steadier.", chart.properties(height=400))
    with next(cells):
        text.heading("The methods", "“Text” marks a bank made from the attributes' names alone.")
        text.facts({method.title: method.about for method in map(method_named, BUILT_IN)})
    for measurement in report.measurements:
        with st.expander(measurement.title, measurement is accuracy):
            text.table(*grid(measurement), caption=caption(measurement))
    return summary(report)


def summary(report: Report) -> tuple[str, str]:
    accuracy = report[ACCURACY]
    scores = {row: f["accuracy"] for row, f in accuracy.figures.items() if "accuracy" in f}
    probe = scores.pop(accuracy.rows("probe")[0])
    best = max(scores, key=scores.__getitem__)
    return (
        f"On CUB's birds, {best} is right most often: {scores[best]:.1%}, against {probe:.1%} "
        "with no concepts.",
        f"{accuracy.count:,} test photos of {report.about}",
    )


def _corrections(report: Report) -> None:
    text.heading("Corrections", "An expert sets more and more concepts to their true values.")
    chart = st.container()
    titles = {key: order.title for key, order in ORDERS.items()}
    order = widgets.buttons("Which concept is corrected first", "order", titles)
    curves = report[f"interventions.{order}"]
    first = [row for method in FIRST_CURVES for row in curves.rows(method)]
    shown = widgets.several("Methods", "methods", list(curves.figures), first, len(curves.figures))
    with chart:
        figures.show(charts.curves(curves, shown), "curves", "Accuracy by corrections")
