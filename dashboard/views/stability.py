"""Does the explanation survive a perturbation?"""

from collections.abc import Mapping

import streamlit as st

from fvlc_core.stability.comparison import Comparison, compare_variants
from fvlc_core.stability.metrics import TOP_K
from fvlc_core.stability.perturbations import KINDS, Perturbation

from .. import text, visitor
from ..charts.layout import CONFIG
from ..charts.stability import before_and_after
from ..theme import VARIANTS

TCPC = "How far all the concepts moved, as a share of their size. Lower is steadier."
TOPC = "How far the class probabilities moved, as a share of their size. Lower is steadier."
OVERLAP = "The share of the top concepts that stayed on top. Higher is steadier."


def show() -> None:
    top = st.container()
    choice = visitor.choose()
    photos, controls = st.columns([1, 2], gap="large", vertical_alignment="center")
    with controls:
        perturbation, k = _controls()
    comparisons = compare_variants(choice.variants.values(), choice.picture.image, perturbation)
    k = min(k, len(choice.model.concepts))
    with top:
        text.lead(*summary(comparisons, perturbation, k))
    with photos.container(key="pair"):
        shown, (clean, perturbed) = comparisons[choice.model.variant], st.columns(2, wrap=False)
        # PNG, or the page's own compression would add to the perturbation on show.
        clean.image(
            shown.clean_image, "Before", "stretch", output_format="PNG", alt="The clean photo"
        )
        perturbed.image(
            shown.perturbed_image,
            "After",
            "stretch",
            output_format="PNG",
            alt="The perturbed photo",
        )

    charts = before_and_after(comparisons, k)
    for column, (name, comparison) in zip(
        st.columns(len(charts), border=True), comparisons.items(), strict=True
    ):
        with column:
            look, sides = VARIANTS[name], (comparison.before, comparison.after)
            answers = " → ".join(
                f"{side.label} {text.percent(side.probabilities.max())}" for side in sides
            )
            text.heading(f"{look.title}: {answers}", look.about, look.colour)
            with st.container(horizontal=True, wrap=False):
                st.metric("TCPC", f"{comparison.tcpc:.3f}", help=TCPC)
                st.metric("TOPC", f"{comparison.topc:.3f}", help=TOPC)
                st.metric("Overlap", f"{comparison.overlap(k):.0%}", help=OVERLAP)
            st.plotly_chart(
                charts[name],
                key=name,
                config=CONFIG,
                alt=f"{look.title}'s concepts before and after",
            )
    st.caption(
        f"▲ in and ▼ out mark concepts that entered or left a variant's top {k}. Faint bars were "
        "never in it. This is one photo: try others before you draw a conclusion."
    )
    with st.expander("What the numbers mean"):
        st.write("One model sees both photos. With $c$ the activations and $y$ the probabilities:")
        st.markdown(rf"**TCPC** $= \lVert c - c' \rVert / \lVert c \rVert$. {TCPC}")
        st.markdown(rf"**TOPC** $= \lVert y - y' \rVert / \lVert y \rVert$. {TOPC}")
        st.markdown(f"**Overlap**. {OVERLAP}")


def _controls() -> tuple[Perturbation, int]:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        kind = st.selectbox(
            "Perturbation",
            list(KINDS),
            format_func=lambda name: KINDS[name].title,
            key="kind",
            persist_state="session",
        )
        with st.popover("More", icon=":material/settings:"):
            k = st.slider(
                "Top concepts compared", 1, 20, TOP_K, key="stability-k", persist_state="session"
            )
            seed = st.number_input("Random seed", 0, 2**31, 0, key="seed", persist_state="session")
    strength = st.slider("Strength", 0, 100, 70, 5, "%d%%", key="strength", persist_state="session")
    perturbation = Perturbation(kind, strength / 100, seed)
    st.caption(f"Applied: {perturbation.description}.")
    return perturbation, k


def summary(
    comparisons: Mapping[str, Comparison], perturbation: Perturbation, k: int
) -> tuple[str, str]:
    by_title = {VARIANTS[name].title: comparison for name, comparison in comparisons.items()}
    replaced = {
        title: round(k * (1 - comparison.overlap(k))) for title, comparison in by_title.items()
    }
    cause = KINDS[perturbation.kind].title
    headline = f"{cause} left the top {k} concepts in place in every variant."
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
