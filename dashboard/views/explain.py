"""What is in my photo, why, and where?"""

from collections.abc import Mapping, Sequence

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from fvlc_core.data.images import to_image
from fvlc_core.data.text import english_only, tidy
from fvlc_core.errors import FvlcError
from fvlc_core.models.display import with_heat
from fvlc_core.models.explanation import Explanation, Ranking
from fvlc_core.palette import title_of
from fvlc_core.stability.attribution import TRIED, ConceptAttribution
from fvlc_core.stability.perturbations import KINDS, UNSEEN

from .. import figures, text, visitor
from ..charts.explanation import class_bars, concept_bars
from ..charts.photo import heat_rows, hottest_place, with_crop_marked
from ..session.state import Choice, chosen, kept
from . import album

state = st.session_state

MAX_LISTED = 500  # With more concepts, only those in the chart are offered for a map.
TAP = " Click a bar for its map."
RANKINGS: dict[Ranking, str] = {
    "contribution": "What each adds: its activation times its weight.",
    "activation": "The concepts that show most, used by this answer or not.",
}


def show() -> None:
    top = st.container()
    choice = visitor.choose()
    with st.container():
        many = album.show(state.album, choice.model) if "album" in state else None
    with top:
        text.lead(*many or summary(choice.result))
    with st.container():
        if many:
            text.heading(*summary(choice.result), live=True)
    left, right = st.columns([5, 6], gap="large")
    with right:
        shown = _concepts(choice)
    with left:
        photos, place = st.container(key="photos"), st.container()
        text.heading("Top classes", choice.model.card.description)
        figures.show(class_bars(choice.result, choice.model.variant), "classes", "The top classes")
    _sum(choice.result)
    with place:
        _photos(choice, shown, photos)


def _photos(choice: Choice, shown: list[str], photos: DeltaGenerator) -> None:
    """With the map of any concept that is asked about, which is the slow part."""
    model, attributions = choice.model, _choose_concept(choice, shown)
    widths = [2, 3] if attributions else [3, 2]
    whole, seen = photos.columns(widths, wrap=False, vertical_alignment="center")
    marked = with_crop_marked(choice.picture.image, choice.preprocessing)
    whole.image(marked, choice.picture.credit, "stretch", alt="The whole photo")
    if attributions:
        try:
            with seen:
                _heat_map(attributions[model.variant])
            _concept_scores(attributions, model.variant)
            return
        except FvlcError as error:
            text.notice(str(error))
    seen.image(to_image(choice.pixels), "What the model saw", "stretch", alt="The cropped photo")


def _concepts(choice: Choice) -> list[str]:
    """Draw the chart with its controls, and return the concepts in it."""
    result, chart = choice.result, st.container()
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
    shown, about = list(result.top_concepts(k, by)), RANKINGS[by]
    if by == "activation" and not result.calibration.of_probabilities:
        about += " 0 is average."

    def ask_about(row: int) -> None:
        if row < len(shown):  # The last bar may be the residual's.
            chosen()["concept"] = shown[row]

    with chart:
        text.heading(
            f"Why “{result.label}”?" if by == "contribution" else "What does the model see?",
            about + TAP,
        )
        bars = concept_bars(result, k, by, choice.model.variant)
        figures.show(bars, "concepts", f"The top concepts by {by}", ask_about)
    return shown


def _sum(result: Explanation) -> None:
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


def _choose_concept(choice: Choice, offered: Sequence[str]) -> dict[str, ConceptAttribution] | None:
    concepts = choice.model.concepts
    reads_text = choice.model.encoder.reads_text
    words = chosen()["concept"]
    listed = [
        *offered,
        *(concepts if len(concepts) <= MAX_LISTED or not reads_text else ()),
        *filter(None, [words]),
    ]
    st.selectbox(
        "Where is it? Pick a concept" + (", or type any other" if reads_text else ""),
        list(dict.fromkeys(listed)),
        index=None,
        placeholder=f"Such as “{offered[0]}”" if offered else None,
        accept_new_options=reads_text,
        **kept("concept", words),
    )
    if not reads_text:
        st.caption(text.OWN_CONCEPTS_ONLY)
    return choice.attributions(tidy(words)) if tidy(words or "") else None


def _heat_map(attribution: ConceptAttribution) -> None:
    about = f"Where “{attribution.concept}” shows"
    with st.container(gap=None, key="heat"):
        st.image(with_heat(attribution.pixels, attribution.heat), width="stretch", alt=about)
        figures.tools(heat_rows(attribution.heat), about)


def _concept_scores(attributions: Mapping[str, ConceptAttribution], variant: str) -> None:
    attribution = attributions[variant]
    text.heading(*map_summary(attribution))
    if attribution.concept not in attribution.model.concepts and (
        unread := english_only([attribution.concept])
    ):
        text.notice(unread)
    moves = [f"{seen.wobble:.2f} in {title_of(name)}" for name, seen in attributions.items()]
    with st.expander(f"Perturbed, it moves by {text.listed(moves)}"):
        rows = [["Unperturbed", *(f"{seen.score:+.2f}" for seen in attributions.values())]]
        rows += [
            [KINDS[kind].title + (" *" if kind in UNSEEN else "")]
            + [f"{seen.perturbed[kind]:+.2f}" for seen in attributions.values()]
            for kind in attribution.perturbed
        ]
        about = f"The mean move over {len(TRIED)} kinds at half strength. * is new to FVLC+."
        text.table(["Its score", *map(title_of, attributions)], rows, about)


def map_summary(attribution: ConceptAttribution) -> tuple[str, str]:
    own, score = attribution.concept in attribution.model.concepts, attribution.score
    if own and attribution.model.bottleneck.gives_probabilities:
        shown, about = f"is {text.percent(score)} likely", ""
    else:
        shown = f"scores {score:+.1f}"
        about = "That is in standard deviations from an average photo. "
    if not own:
        about += "It is not one of this model's concepts, so no answer uses it. "
    if not attribution.heat.any():
        return (
            f"“{attribution.concept}” {shown}",
            "Nothing in the photo moves it, so its map is blank.",
        )
    about += f"The map is hottest {hottest_place(attribution.heat)}"
    weak = score < (0.5 if own and attribution.model.bottleneck.gives_probabilities else 1)
    ending = ", but a concept that hardly shows still has a hottest place." if weak else "."
    return f"“{attribution.concept}” {shown}", about + ending
