"""Five ways to look at what a perturbation did. The Stability page shows one at a time."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import streamlit as st

from fvlc_core.config import DELTA_RADIUS, RHO_RADIUS
from fvlc_core.palette import VARIANTS, title_of
from fvlc_core.progress import track
from fvlc_core.stability.comparison import (
    Check,
    Comparison,
    Thresholds,
    check_properties,
    check_under,
)
from fvlc_core.stability.perturbations import Perturbation

from .. import figures, text
from ..charts.stability import before_and_after, papers_figure, rank_changes, sweep_curves
from ..session.state import Choice

METRICS = {
    "TCPC": "How far all the concepts moved, as a share of their size. Lower is steadier.",
    "TOPC": "How far the class probabilities moved, as a share of their size. Lower is steadier.",
    "Overlap": "The share of the top concepts that stayed on top. Higher is steadier.",
}
SWEEP = (0, 0.2, 0.4, 0.6, 0.8, 1)


@dataclass(frozen=True)
class Scene:
    choice: Choice
    perturbation: Perturbation
    comparisons: Mapping[str, Comparison]
    k: int


def top_concepts(scene: Scene) -> None:
    charts = before_and_after(scene.comparisons, scene.k)
    for name in _a_column_each(scene):
        alt = f"{title_of(name)}'s concepts before and after"
        figures.show(charts[name], name, alt)
    st.caption(
        f"▲ in and ▼ out mark concepts that entered or left a variant's top {scene.k}. Faint bars "
        "were never in it."
    )


def ranks(scene: Scene) -> None:
    charts = rank_changes(scene.comparisons, scene.k)
    for name in _a_column_each(scene):
        figures.show(charts[name], f"ranks-{name}", f"{title_of(name)}'s rank changes")
    st.caption(
        "Each line takes a concept from its rank before (the ring) to its rank after (the dot). "
        f"The dashed line is the edge of the top {scene.k}."
    )


def sweep(scene: Scene) -> None:
    perturbations = [replace(scene.perturbation, strength=strength) for strength in SWEEP]
    compared = {p: scene.choice.compared(p) for p in track(perturbations, "Strengths", "step")}
    charts = sweep_curves(compared, scene.k, scene.perturbation.strength)
    for column, (metric, about) in zip(st.columns(3, border=True), METRICS.items(), strict=True):
        with column:
            text.heading(metric, about)
            figures.show(charts[metric], f"sweep-{metric}", f"{metric} by strength")
    st.caption("The dashed line marks the strength that is set above.")


def properties(scene: Scene) -> None:
    list_properties(scene, _thresholds())


def list_properties(scene: Scene, thresholds: Thresholds) -> None:
    choice, variants, seed = scene.choice, scene.choice.variants, scene.perturbation.seed
    found = choice.picture.recall(
        (choice.subject, *variants, thresholds, seed),
        lambda: {
            name: check_properties(variants["base"], model, choice.pixels, thresholds, seed)
            for name, model in variants.items()
        },
    )
    for column, (name, checks) in zip(
        st.columns(len(found), border=True), found.items(), strict=True
    ):
        held = sum(check.holds for check in checks.values())
        under, look = check_under(scene.comparisons[name], thresholds), VARIANTS[name]
        fails = "" if all(c.holds for c in under.values()) else ", but this perturbation breaks it"
        with column:
            text.heading(f"{look.title}: {held} of 4 hold{fails}", look.about, look.colour)
            _list_checks(checks)
            st.caption("The last two are against tiny changes. Against the perturbation above:")
            _list_checks(under)
    st.caption(
        "KL divergence is how far two sets of class probabilities differ: 0 if they are the same. "
        "Closeness and similarity compare a variant with Base, which has them by construction. "
        f"The tiny changes are the paper's δ (up to {DELTA_RADIUS} on each activation) and ρ (up "
        f"to {RHO_RADIUS} on each feature), at the worst that a search finds. So it can "
        "refute stability, but never prove it."
    )


def figure(scene: Scene) -> None:
    base, *others = scene.comparisons
    name = (
        st.segmented_control(
            "c̃ is from",
            others,
            default=others[-1],
            format_func=title_of,
            required=True,
            key="tilde",
        )
        if len(others) > 1
        else [base, *others][-1]
    )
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


PANELS: dict[str, Callable[[Scene], None]] = {
    "Top concepts": top_concepts,
    "Rank changes": ranks,
    "Strength sweep": sweep,
    "Four properties": properties,
    "The paper's figure": figure,
}


def _a_column_each(scene: Scene) -> Iterator[str]:
    """Open each variant's column under its answers and figures, and yield its name."""
    columns = st.columns(len(scene.comparisons), border=True)
    for column, (name, comparison) in zip(columns, scene.comparisons.items(), strict=True):
        look, sides = VARIANTS[name], (comparison.before, comparison.after)
        answers = " → ".join(f"{s.label} {text.percent(s.confidence)}" for s in sides)
        values = (
            f"{comparison.tcpc:.3f}",
            f"{comparison.topc:.3f}",
            f"{comparison.overlap(scene.k):.0%}",
        )
        with column:
            text.heading(f"{look.title}: {answers}", look.about, look.colour)
            with st.container(horizontal=True, wrap=False):
                for (metric, about), value in zip(METRICS.items(), values, strict=True):
                    st.metric(metric, value, help=about)
            yield name


def _thresholds() -> Thresholds:
    usual = Thresholds()
    inputs = {
        "alpha": ("α, most KL divergence", 0.0, 10.0, 0.01),
        "beta": ("β, least overlap", 0.0, 1.0, 0.05),
        "k1": ("k₁, for similarity", 1, 100, 1),
        "k2": ("k₂, for stability", 1, 100, 1),
    }
    with st.container(horizontal=True):
        values = {
            name: st.number_input(
                label,
                low,
                high,
                getattr(usual, name),
                step,
                key=name,
                width=170,
                persist_state="session",
            )
            for name, (label, low, high, step) in inputs.items()
        }
    return Thresholds(**values)


def _list_checks(checks: Mapping[str, Check]) -> None:
    lines = (
        f"{':green[**✓**]' if check.holds else ':red[**✗**]'} **{name}**: {check.wording}"
        for name, check in checks.items()
    )
    st.markdown("  \n".join(lines))
