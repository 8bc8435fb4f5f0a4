"""Does the explanation survive a perturbation?"""

from collections.abc import Mapping

import streamlit as st

from fvlc_core.models.model import Model
from fvlc_core.palette import title_of
from fvlc_core.stability.comparison import Comparison
from fvlc_core.stability.metrics import TOP_K
from fvlc_core.stability.perturbations import (
    KINDS,
    UNSEEN,
    Perturbation,
    kinds_for,
    swapped_concepts,
)

from .. import text, visitor
from ..session.state import MAX_SEED, chosen, kept, perturbation_for
from .stability_panels import METRICS, PANELS, Scene


def show() -> None:
    top = st.container()
    choice = visitor.choose()
    pair, controls = st.columns([1, 2], gap="large", vertical_alignment="center")
    with controls:
        perturbation, k = _controls(choice.model)
    comparisons = choice.compared(perturbation)
    scene = Scene(choice, perturbation, comparisons, min(k, len(choice.model.concepts)))
    with top:
        text.lead(*summary(comparisons, perturbation, scene.k))
    with pair:
        photos(scene)
    with st.container():
        if KINDS[perturbation.kind].reword:
            _swaps(scene)
    panel = st.pills(
        "Show",
        list(PANELS),
        default=next(iter(PANELS)),
        required=True,
        key="panel",
        label_visibility="collapsed",
        persist_state="session",
    )
    with st.container():
        PANELS[panel](scene)
    st.caption("This is one photo. The Models page has figures over hundreds.")
    with st.expander("What the numbers mean"):
        st.write("One model sees both photos. With $c$ the activations and $y$ the probabilities:")
        st.markdown(rf"**TCPC** $= \lVert c - c' \rVert / \lVert c \rVert$. {METRICS['TCPC']}")
        st.markdown(rf"**TOPC** $= \lVert y - y' \rVert / \lVert y \rVert$. {METRICS['TOPC']}")
        st.markdown(f"**Overlap**. {METRICS['Overlap']}")


def _controls(model: Model) -> tuple[Perturbation, int]:
    perturbation = perturbation_for(model)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.selectbox(
            "Perturbation",
            kinds_for(model.card),
            format_func=lambda name: (
                KINDS[name].title + (" (new to FVLC+)" if name in UNSEEN else "")
            ),
            **kept("perturbation", perturbation.kind),
        )
        with st.popover("More", icon=":material/settings:"):
            k = st.slider(
                "Top concepts compared", 1, 20, TOP_K, key="stability-k", persist_state="session"
            )
            st.number_input("Random seed", 0, MAX_SEED, **kept("seed", perturbation.seed))
    st.slider("Strength", 0, 100, step=5, format="%d%%", **kept("strength", chosen()["strength"]))
    st.caption(f"Applied: {perturbation.description}. {KINDS[perturbation.kind].note}")
    return perturbation, k


def photos(scene: Scene) -> None:
    variant = scene.choice.model.variant
    shown, after = scene.comparisons[variant], "After"
    if KINDS[scene.perturbation.kind].attack:
        after = f"Aimed at {title_of(variant)}"
    elif KINDS[scene.perturbation.kind].inside:
        after = "The same photo"
    columns = st.container(key="pair").columns(2, wrap=False)
    images = {"Before": shown.clean_image, after: shown.perturbed_image}
    for column, (caption, image) in zip(columns, images.items(), strict=True):
        # PNG, or the page's own compression would add to the perturbation on show.
        column.image(image, caption, "stretch", output_format="PNG", alt=caption)


def _swaps(scene: Scene) -> None:
    concepts = scene.choice.model.concepts
    if not (swaps := swapped_concepts(concepts, scene.perturbation)):
        if scene.perturbation.strength:
            text.notice("No word of these concepts is in the table of English synonyms.")
        return
    shown = scene.comparisons[scene.choice.model.variant]
    before, after = (
        dict(zip(concepts, side.activations.tolist(), strict=True))
        for side in (shown.before, shown.after)
    )
    rows = [
        {
            "Concept": name,
            "Reworded": swaps[name],
            "Before": round(value, 2),
            "After": round(after[name], 2),
        }
        for name, value in sorted(before.items(), key=lambda item: -item[1])
        if name in swaps
    ]
    text.heading(
        f"{len(swaps):,} of {len(concepts):,} concepts were reworded",
        f"With their activations in {title_of(scene.choice.model.variant)}, the highest first. "
        "The charts keep each concept's own name.",
    )
    st.dataframe(rows, height=min(len(rows) + 1, 5) * 37, key="swaps")


def summary(
    comparisons: Mapping[str, Comparison], perturbation: Perturbation, k: int
) -> tuple[str, str]:
    by_title = {title_of(name): comparison for name, comparison in comparisons.items()}
    replaced = {title: comparison.replaced(k) for title, comparison in by_title.items()}
    k = len(next(iter(comparisons.values())).top_concepts(k)[0]) or k  # Fewer may be visible.
    cause = KINDS[perturbation.kind].title
    where = " in every variant" if len(replaced) > 1 else ""
    headline = f"{cause} left the top {k} concepts in place{where}."
    if any(replaced.values()):
        first, *others = replaced
        counts = [
            f"{replaced[first]} of {first}'s top {k} concepts",
            *(f"{replaced[title]} of {title}'s" for title in others),
        ]
        headline = f"{cause} replaced {text.listed(counts)}."
    changed = [
        title
        for title, comparison in by_title.items()
        if comparison.before.label != comparison.after.label
    ]
    moves = [f"{comparison.tcpc:.0%} in {title}" for title, comparison in by_title.items()]
    answers = f"The answer changed in {text.listed(changed)}." if changed else "No answer changed."
    return headline, f"Taken together, the concepts moved by {text.listed(moves)}. {answers}"
