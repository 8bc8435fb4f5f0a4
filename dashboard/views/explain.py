"""What is in my photo, and why?"""

import streamlit as st

from fvlc_core.data.pixels import to_image
from fvlc_core.models.explanation import Explanation, Ranking

from .. import text, visitor
from ..charts.explanation import class_bars, concept_bars
from ..charts.layout import CONFIG
from ..charts.photo import with_crop_marked

RANKINGS: dict[Ranking, str] = {
    "contribution": "How much each concept adds to this answer: its activation times its weight.",
    "activation": "The concepts that show most, used by this answer or not.",
}


def show() -> None:
    top = st.container()
    choice = visitor.choose()
    model, image = choice.model, choice.picture.image
    pixels = model.pixels(image)
    [result] = model.explain_pixels([pixels])
    with top:
        text.lead(*summary(result))

    left, right = st.columns([5, 6], gap="large")
    with left:
        with st.container(key="photos"):
            whole, seen = st.columns([3, 2], wrap=False, vertical_alignment="center")
            whole.image(
                with_crop_marked(image, model.encoder.preprocessing),
                choice.picture.credit,
                "stretch",
                alt="The whole photo",
            )
            seen.image(to_image(pixels), "What the model saw", "stretch", alt="The cropped photo")
        text.heading("Top classes", model.card.description)
        st.plotly_chart(
            class_bars(result, model.variant), key="classes", config=CONFIG, alt="The top classes"
        )
    with right:
        chart = st.container()
        with st.container(horizontal=True, gap="medium"):
            by = st.segmented_control(
                "Rank by",
                list(RANKINGS),
                default="contribution",
                format_func=str.capitalize,
                required=True,
                key="ranking",
                persist_state="session",
            )
            visitor.choose_variant(choice)
        k = st.slider("Concepts shown", 1, 30, 10, key="explain-k", persist_state="session")
        standardised = not model.bottleneck.gives_probabilities
        with chart:
            text.heading(
                f"Why “{result.label}”?" if by == "contribution" else "What does the model see?",
                RANKINGS[by] + " 0 is average." * (by == "activation" and standardised),
            )
            st.plotly_chart(
                concept_bars(result, k, by, model.variant),
                key="concepts",
                config=CONFIG,
                alt=f"The top concepts by {by}",
            )
    with st.expander("How the answer adds up"):
        st.write(
            "The model scores the photo against every concept. A class's score is its bias plus "
            "the contributions of the concepts that it uses, so its list can be shorter than you "
            "ask for. The softmax of the scores gives the probabilities."
        )
        terms = {"bias": result.bias, "contributions": result.contributions.sum()}
        if result.residual is not None:
            st.write(
                "This model also has a way around its concepts: PCBM-h's residual head, or what "
                "CEM's embeddings carry beside their probabilities. No slider reaches that part."
            )
            terms |= {"bias": result.bias - result.residual, "residual": result.residual}
        summed = " + ".join(f"{name} {value:.2f}" for name, value in terms.items())
        st.text(f"{result.label}: {summed} = score {result.logits.max():.2f}")


def summary(result: Explanation) -> tuple[str, str]:
    answer = text.answer(result)
    reasons = [f"“{name}”" for name, value in result.top_concepts(3).items() if value > 0]
    because = (
        f"Mostly because of {text.listed(reasons)}." if reasons else "No concept speaks for it."
    )
    if reasons and (result.residual or 0) > sum(result.top_concepts(3).values()):
        because = f"Partly because of {text.listed(reasons)}, but more by what no concept explains."
    if result.fits:
        return f"This looks like {answer}.", because
    return (
        f"No class fits well. The nearest is {answer}.",
        f"The photo may show something that this model does not know. {because}",
    )
