"""Does the explanation survive a perturbation?"""

from io import BytesIO

import streamlit as st

from fvlc_core.models.model import Model
from fvlc_core.palette import title_of
from fvlc_core.stability.perturbations import KINDS, UNSEEN, kinds_for, swapped_concepts

from .. import source_bar, text
from ..session import widgets
from ..session.choice import perturbation_for
from ..session.state import MAX_K, MAX_SEED, visitor
from .intervene import mention_corrections
from .stability_panels import METRICS, PANELS, TITLES, Scene

TERMS = {
    "TCPC": f"{METRICS['TCPC']} With c the activations, it is ‖c - c'‖ / ‖c‖.",
    "TOPC": f"{METRICS['TOPC']} With y the probabilities, it is ‖y - y'‖ / ‖y‖.",
    "Overlap": METRICS["Overlap"],
}


def show() -> None:
    top = st.container()
    choice = source_bar.choose()
    with st.container():
        mention_corrections(choice)
    with st.container(horizontal=True, vertical_alignment="center", key="perturbing"):
        pair, controls = st.container(key="pair"), st.container(gap="small", key="controls")
    with controls:
        _controls(choice.model)
    scene = Scene.of(visitor(), choice)
    with top:
        text.lead(*summary(scene))
    with pair:
        photos(scene)
    panel = widgets.buttons("Show", "panel", TITLES, draw=st.pills, label_visibility="collapsed")
    with st.container(key=f"panel-{panel}"):
        PANELS[panel](scene)
    with st.container():
        if KINDS[scene.perturbation.kind].reword:
            _swaps(scene)
    st.caption(
        f"Applied: {scene.perturbation.description}. {KINDS[scene.perturbation.kind].note} "
        "This is one photo. The Models page has figures over hundreds."
    )
    text.folded({"What the numbers mean": text.facts_html(TERMS)})


def _controls(model: Model) -> None:
    def take_k(k: int) -> None:
        state = visitor()
        state.k, state.k1, state.k2 = k, 0, 0

    kinds = {
        name: KINDS[name].title + (" (new to FVLC+)" if name in UNSEEN else "")
        for name in kinds_for(model.card)
    }
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        shown = perturbation_for(visitor(), model).kind
        widgets.select("Perturbation", "perturbation", kinds, shown, label_visibility="collapsed")
        with st.popover("More"):
            widgets.slider("Top concepts compared", "k", 1, MAX_K, take_k)
            widgets.number("Random seed", "seed", 0, MAX_SEED, visitor().seed)
    widgets.slider("Strength", "strength", 0, 100, step=5, format="%d%%")


def photos(scene: Scene) -> None:
    variant = scene.choice.model.variant
    shown, after = scene.comparisons[variant], "After"
    if KINDS[scene.perturbation.kind].attack:
        after = f"Aimed at {title_of(variant)}"
    elif KINDS[scene.perturbation.kind].inside:
        after = "The same photo"
    images = {"Before": shown.clean_image, after: shown.perturbed_image}
    with st.container(horizontal=True, wrap=False, gap="xsmall"):
        for caption, image in images.items():
            # PNG, or the page's own compression would add to the perturbation on show.
            image.save(file := BytesIO(), "PNG", compress_level=1)
            st.image(file.getvalue(), caption, "stretch", output_format="PNG", alt=caption)


def swaps_in(scene: Scene) -> list[list[str]]:
    """Each reworded concept, its new words, and its activation before and after."""
    swaps = swapped_concepts(scene.choice.model.concepts, scene.perturbation)
    shown = scene.comparisons[scene.choice.model.variant]
    before, after = (
        dict(zip(side.concepts, side.activations.tolist(), strict=True))
        for side in (shown.before, shown.after)
    )
    ranked = sorted(swaps, key=lambda name: -before[name])
    return [[name, swaps[name], f"{before[name]:.2f}", f"{after[name]:.2f}"] for name in ranked]


def _swaps(scene: Scene) -> None:
    if not (rows := swaps_in(scene)):
        if scene.perturbation.strength:
            text.notice("No word of these concepts is in the table of English synonyms.")
        return
    model = scene.choice.model
    text.heading(
        f"{len(rows):,} of {len(model.concepts):,} concepts were reworded",
        f"With their activations in {title_of(model.variant)}, the highest first. "
        "The charts keep each concept's own name.",
    )
    with st.container(height=220 if len(rows) > 5 else "content", border=False, key="swaps"):
        text.table(["Concept", "Reworded", "Before", "After"], rows, wrap=True)


def summary(scene: Scene) -> tuple[str, str]:
    by_title = {title_of(name): comparison for name, comparison in scene.comparisons.items()}
    cause, counts = KINDS[scene.perturbation.kind].title, list[str]()
    for title, comparison in by_title.items():
        # As for the overlap, which is of the longer list where fewer than k are visible.
        listed = max(map(len, comparison.top_concepts(scene.k)))
        moved, noun = round(listed * (1 - comparison.overlap(scene.k))), " top concepts"
        counts.append(f"{moved} of {listed}{'' if counts else noun} in {title}")
    headline = f"{cause} changed {text.listed(counts)}."
    if all(comparison.overlap(scene.k) == 1 for comparison in by_title.values()):
        where = " in every variant" if len(by_title) > 1 else ""
        headline = f"{cause} left the top concepts in place{where}."
    changed = [title for title, c in by_title.items() if c.before.label != c.after.label]
    answers = f"The answer changed in {text.listed(changed)}." if changed else "No answer changed."
    return headline, f"{answers} “Top” is by activation: how clearly a concept shows."
