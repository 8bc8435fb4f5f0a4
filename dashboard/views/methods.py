"""How do the methods compare? A view of the Models page."""

from collections.abc import Callable
from functools import partial

import altair as alt
import streamlit as st

from fvlc_core.evaluation import charts
from fvlc_core.evaluation.charts import with_intervals
from fvlc_core.evaluation.report import Report, shipped_study
from fvlc_core.training.interventions import ORDERS
from fvlc_core.training.methods import BUILT_IN, method_named

from .. import figures, text
from ..session import widgets

ACCURACY, CORRECTIONS = "methods.accuracy", "Corrections"
FIRST_CURVES = ("cbm-independent", "cbm-joint", "cem", "pcbm-h")


def show() -> tuple[str, str]:
    report = shipped_study("methods")
    left, right = st.columns(2, gap="large")
    with left:
        drawn = _charts(report)
        title = widgets.select("Chart", "chart", [*drawn, CORRECTIONS], next(iter(drawn)))
        if title == CORRECTIONS:
            _corrections(report)
        else:
            about, chart = drawn[title]
            st.caption(about)
            figures.show(chart(), "methods-chart", title)
    with right:
        text.heading("The methods", "“Text” marks a bank made from the attributes' names alone.")
        text.facts({method.title: method.about for method in map(method_named, BUILT_IN)})
    text.folded({m.title: text.measurement_html(m) for m in report.measurements}, opened=1)
    return summary(report)


def _charts(report: Report) -> dict[str, tuple[str, Callable[[], alt.LayerChart]]]:
    """By title: how to read it, and how to draw it."""
    accuracy, stability = report[ACCURACY], report["methods.stability.seen"]
    planes = {
        report[key].title: (
            f"CEM's path through training, by embedding size, to the large point. {estimator}",
            partial(charts.information_plane, report[key]),
        )
        for key, estimator in charts.ESTIMATORS.items()
    }
    return {
        "Classes against concepts": (
            "Up and to the right is best. Always giving a concept's commonest label scores "
            f"{accuracy.row('commonest')['concept_accuracy']:.0%}.",
            partial(charts.against_accuracy, accuracy, "concept_accuracy"),
        ),
        "Concept alignment": (
            "Do photos with a like representation of a concept share its label? 1 means always.",
            partial(charts.against_accuracy, accuracy, "alignment"),
        ),
        "RandInt": (
            "Correcting concepts at random while a CEM trains teaches it to heed corrections.",
            partial(charts.curves, report["methods.randint"]),
        ),
        "Joint training": (
            "With a small lambda, the concepts serve the classes and lose their meaning.",
            partial(charts.lambdas, report["methods.lambda"]),
        ),
        **planes,
        "Stability of the concepts": (
            "One model sees each photo clean and perturbed. Lower is steadier.",
            lambda: with_intervals(stability, ["tcpc"]).properties(height=400),
        ),
        "Stability of the answers": (
            "This is on the same scale for every method. Lower is steadier.",
            lambda: with_intervals(stability, ["topc"]).properties(height=400),
        ),
    }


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
    st.caption("An expert sets more and more concepts to their true values.")
    chart = st.container()
    titles = {key: order.title for key, order in ORDERS.items()}
    order = widgets.buttons("Which concept is corrected first", "order", titles)
    curves = report[f"interventions.{order}"]
    first = [row for method in FIRST_CURVES for row in curves.rows(method)]
    shown = widgets.several("Methods", "methods", list(curves.figures), first, len(curves.figures))
    with chart:
        figures.show(charts.curves(curves, shown), "curves", "Accuracy by corrections")
