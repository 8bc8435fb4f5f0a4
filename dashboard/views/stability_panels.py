"""Five ways to look at what a perturbation did. The Stability page shows one at a time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import streamlit as st

from fvlc_core.config import DELTA_RADIUS, RHO_RADIUS
from fvlc_core.palette import title_of
from fvlc_core.progress import track
from fvlc_core.stability.comparison import (
    Check,
    Comparison,
    Thresholds,
    check_properties,
    check_under,
)
from fvlc_core.stability.metrics import TOP_K
from fvlc_core.stability.perturbations import Perturbation

from .. import figures, text
from ..charts.stability import before_and_after, papers_figure, rank_changes, sweep_curves
from ..session import widgets
from ..session.choice import Choice, perturbation_for
from ..session.state import Panel, Visitor, visitor

type Table = tuple[list[str], list[list[str]]]  # Its headings and its rows.

METRICS = {
    "TCPC": "How far all the concepts moved, as a share of their size. Lower is steadier.",
    "TOPC": "How far the class probabilities moved, as a share of their size. Lower is steadier.",
    "Overlap": "The share of the top concepts that stayed on top. Higher is steadier.",
}
TITLES: dict[Panel, str] = {
    "top": "Top concepts",
    "ranks": "Rank changes",
    "sweep": "Strength sweep",
    "properties": "Four properties",
    "figure": "The paper's figure",
}
PROPERTIES = {
    "Prediction closeness": "Answers as Base does",
    "Explanation similarity": "Names Base's top concepts",
    "Prediction stability": "Its answer survives a tiny change",
    "Explanation stability": "Its top concepts survive a tiny change",
    "Prediction": "Its answer survives this perturbation",
    "Explanation": "Its top concepts survive this perturbation",
}
SWEEP = (0, 0.2, 0.4, 0.6, 0.8, 1)


@dataclass(frozen=True)
class Scene:
    """One photo under one perturbation. The page and the report both draw from it."""

    choice: Choice
    perturbation: Perturbation
    k: int = TOP_K
    thresholds: Thresholds = Thresholds()

    @classmethod
    def of(cls, state: Visitor, choice: Choice) -> Scene:
        k = min(state.k, len(choice.model.concepts))
        thresholds = Thresholds(state.alpha, state.beta, state.k1 or k, state.k2 or k)
        return cls(choice, perturbation_for(state, choice.model), k, thresholds)

    @property
    def comparisons(self) -> dict[str, Comparison]:
        return self.choice.compared(self.perturbation)

    def sweep(self) -> dict[Perturbation, dict[str, Comparison]]:
        """It takes in the strength that is set."""
        strengths = sorted({*SWEEP, self.perturbation.strength})
        steps = [replace(self.perturbation, strength=strength) for strength in strengths]
        return {step: self.choice.compared(step) for step in track(steps, "Strengths", "step")}

    def checks(self) -> dict[str, dict[str, Check]]:
        """For each variant, by the names in `PROPERTIES`."""
        choice, seed, limits = self.choice, self.perturbation.seed, self.thresholds
        variants = choice.variants
        found = choice.picture.recall(
            (choice.subject, *variants, limits, seed),
            lambda: {
                name: check_properties(variants["base"], model, choice.pixels, limits, seed)
                for name, model in variants.items()
            },
        )
        return {name: found[name] | check_under(self.comparisons[name], limits) for name in found}


def figures_of(scene: Scene) -> Table:
    def row(title: str, cell: Callable[[Comparison], str]) -> list[str]:
        return [title, *map(cell, scene.comparisons.values())]

    return ["", *map(title_of, scene.comparisons)], [
        row("Answer before", lambda c: f"{c.before.label} {text.percent(c.before.confidence)}"),
        row("Answer after", lambda c: f"{c.after.label} {text.percent(c.after.confidence)}"),
        row("Top concepts kept (overlap)", lambda c: f"{c.overlap(scene.k):.0%}"),
        row("Concepts moved (TCPC)", lambda c: f"{c.tcpc:.3f}"),
        row("Answer moved (TOPC)", lambda c: f"{c.topc:.3f}"),
    ]


def properties_of(scene: Scene, with_figures: bool) -> Table:
    def cell(check: Check) -> str:
        return ("✓" if check.holds else "✗") + (f" {check.wording}" if with_figures else "")

    checks = scene.checks()
    return ["", *map(title_of, checks)], [
        [f"{name}: {plain}" if with_figures else plain, *(cell(c[name]) for c in checks.values())]
        for name, plain in PROPERTIES.items()
    ]


def properties_held(scene: Scene) -> str:
    held = [
        f"{title_of(name)} has {sum(check.holds for check in list(checks.values())[:4])}"
        for name, checks in scene.checks().items()
    ]
    return f"Of the four properties, {text.listed(held)}"


def top_concepts(scene: Scene) -> None:
    chart, table = st.columns([7, 5], gap="large")
    with chart:
        bars = before_and_after(scene.comparisons, scene.k)
        figures.show(bars, "before-and-after", "Concepts before and after")
        st.caption(
            "Grey is before, and colour is after. ▲ in and ▼ out mark concepts that entered or "
            f"left a variant's top {scene.k}."
        )
    with table.container(key="moves"):
        text.table(*figures_of(scene), wrap=True)


def ranks(scene: Scene) -> None:
    figures.show(rank_changes(scene.comparisons, scene.k), "ranks", "Rank changes")
    st.caption(
        "Each line takes a concept from its rank before (the ring) to its rank after (the dot). "
        f"The dashed line is the edge of the top {scene.k}."
    )


def sweep(scene: Scene) -> None:
    charts = sweep_curves(scene.sweep(), scene.k, scene.perturbation.strength)
    for column, (metric, about) in zip(st.columns(3), METRICS.items(), strict=True):
        with column:
            text.heading(metric, about)
            figures.show(charts[metric], f"sweep-{metric}", f"{metric} by strength")
    st.caption("The dashed line marks the strength that is set above.")


def properties(scene: Scene) -> None:
    list_properties(scene)
    limits = scene.thresholds
    with st.expander("Change the thresholds"), st.container(horizontal=True):
        widgets.number("α, most KL divergence", "alpha", 0.0, 10.0, limits.alpha, width=170)
        widgets.number("β, least overlap", "beta", 0.0, 1.0, limits.beta, step=0.05, width=170)
        widgets.number("k₁, for similarity", "k1", 1, 100, limits.k1, width=170)
        widgets.number("k₂, for stability", "k2", 1, 100, limits.k2, width=170)


def list_properties(scene: Scene) -> None:
    about = "They are the first four rows. The last two are about the perturbation on show."
    text.heading(properties_held(scene), about)
    with st.container(key="properties"):
        text.table(*properties_of(scene, with_figures=False), wrap=True)
    with st.expander("The figures behind each mark"):
        text.table(*properties_of(scene, with_figures=True), wrap=True)
        st.caption(
            "KL divergence is how far two sets of class probabilities differ: 0 if they are the "
            f"same. Overlap is of the top {scene.thresholds.k1} concepts for similarity, and the "
            f"top {scene.thresholds.k2} for stability. The tiny changes are the paper's δ (up to "
            f"{DELTA_RADIUS} on each activation) and ρ (up to {RHO_RADIUS} on each feature), at "
            "the worst that a search finds. So it can refute stability, but never prove it."
        )


def steadier_variant(state: Visitor, comparisons: Mapping[str, Comparison]) -> str:
    """The one that the paper's figure sets against Base."""
    return state.against if state.against in comparisons else list(comparisons)[-1]


def figure(scene: Scene) -> None:
    base, *others = scene.comparisons
    name = steadier_variant(visitor(), scene.comparisons)
    if len(others) > 1:
        widgets.buttons("c̃ is from", "against", {each: title_of(each) for each in others}, name)
    reference = scene.comparisons[base]
    charts = papers_figure(reference, scene.comparisons[name], name, scene.k)
    titles = {
        "c": f"Base on the clean photo: {text.answer(reference.before)}",
        "Perturbed c": f"Base, perturbed: {text.answer(reference.after)}",
        "Perturbed c̃": f"{title_of(name)}, perturbed: {text.answer(scene.comparisons[name].after)}",
        "Final layer": f"The weights toward “{reference.before.label}”",
    }
    row, (photo, last) = st.columns(3, border=True), st.columns([1, 2], border=True)
    with photo.container(key="photos"):
        text.heading("Image", "What the model saw, before the perturbation")
        st.image(reference.clean_image, width="stretch", alt="The clean photo")
    columns = [*row, last]
    for column, chart, (title, about) in zip(columns, charts, titles.items(), strict=True):
        with column:
            text.heading(title, about)
            figures.show(chart, f"paper-{title}", about)
    st.caption("The rows are the concepts that add most to Base's clean answer.")


PANELS: dict[Panel, Callable[[Scene], None]] = {
    "top": top_concepts,
    "ranks": ranks,
    "sweep": sweep,
    "properties": properties,
    "figure": figure,
}
