"""What is in my photo, why, and where?"""

from collections.abc import Mapping, Sequence

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from fvlc_core.data.images import to_image
from fvlc_core.data.text import english_only, tidy
from fvlc_core.errors import FvlcError
from fvlc_core.models.display import with_heat
from fvlc_core.models.explanation import OVERALL_LOOK, Explanation, Ranking
from fvlc_core.palette import title_of
from fvlc_core.stability.attribution import TRIED, ConceptAttribution, whole_photo_concepts
from fvlc_core.stability.perturbations import KINDS, UNSEEN

from .. import figures, source_bar, text
from ..charts.explanation import class_bars, concept_bars, whole_photo_bars
from ..charts.photo import heat_rows, hottest_place, with_crop_marked
from ..components.places import outlined_photo
from ..session import widgets
from ..session.choice import Choice
from ..session.state import MAX_SHOWN, OWN, visitor
from . import album
from .intervene import mention_corrections

MAX_LISTED = 500  # With more concepts, only those in the chart are offered for a map.
MAX_NOT_VISIBLE, WHOLE_PHOTO_SHOWN = 6, 10
TAP = " Touch a bar for its place."
SHARES = {  # In words: the concepts' share of the evidence, then the overall look's.
    0.1: ("Nine tenths", "a tenth"),
    0.2: ("Four fifths", "a fifth"),
    0.25: ("Three quarters", "a quarter"),
    1 / 3: ("Two thirds", "a third"),
    0.4: ("Three fifths", "two fifths"),
    0.5: ("Half", "half"),
    0.6: ("Two fifths", "three fifths"),
    2 / 3: ("A third", "two thirds"),
    0.75: ("A quarter", "three quarters"),
    0.9: ("A tenth", "nine tenths"),
}
SUM = (
    "The model scores the photo against every concept. A class's score is its bias plus the "
    "contributions of the concepts that it uses, so its list can be shorter than you ask for. The "
    "softmax of the scores gives the probabilities."
)
GROUNDED = (
    "Each concept is read at one place in the photo. With no place it is not visible, and adds "
    "nothing. The model can still be wrong about a place, so check the outlines."
)
LOOK = (
    "The overall look is how like the class's name the whole photo is. This model has seen no "
    "labelled photos, and plain concepts alone cannot tell all its classes apart. The whole photo "
    "can also veto a concept, when it is unlike every class that has it. When many concepts show, "
    "all bars are scaled down alike, so that the model is not too sure."
)
RESIDUAL = (
    "This model also has a way around its concepts: PCBM-h's residual head, or what CEM's "
    "embeddings carry beside their probabilities. No slider reaches that part."
)
RANKINGS: dict[Ranking, str] = {
    "contribution": "What each concept adds.",
    "activation": "The concepts that show most, used by this answer or not.",
}


def show() -> None:
    top = st.container()
    choice, state = source_bar.choose(), visitor()
    # The table leads, unless the photo on show is from elsewhere.
    above, answer, below = st.container(), st.container(key="answer"), st.container()
    lead = summary(choice.result)
    if is_in_table := state.photo == OWN and state.upload in state.album:
        with above:
            lead = album.show(choice.model)
        with answer:
            text.heading(*summary(choice.result), live=True)
    with top:
        text.lead(*lead)
    with answer:
        _answer(choice)
    if state.album and not is_in_table:
        with below:
            heading, many = st.container(), album.show(choice.model)
            with heading:
                text.heading(*many)


def _answer(choice: Choice) -> None:
    """In two rows, so that a phone shows the photo and then its bars."""
    state, result = visitor(), choice.result
    with st.container():
        mention_corrections(choice)
    photo, bars = st.columns([5, 6], gap="large")
    asking, controls = st.columns([5, 6], gap="large")
    shown = list(result.top_concepts(state.shown, state.ranking))
    photos = photo.container(key="photos", gap="small")
    if result.is_grounded:
        with photos:  # Every map comes from the pass that gave the answer.
            outlined_photo(choice.picture.url, result, shown, state.concept, touchable=True)
            st.caption(choice.picture.credit)
    with bars:
        _concepts(choice, shown)
        _not_visible(result)
    with controls:
        _controls(choice)
    with asking:
        place = st.container()
        text.heading("Top classes", choice.model.card.description)
        figures.show(class_bars(result, choice.model.variant), "classes", "The top classes")
    _sum(result)
    with place:
        if result.is_grounded:
            _place(choice, shown)
        else:
            _photos(choice, shown, photos)


def _place(choice: Choice, shown: list[str]) -> None:
    if not (attributions := _choose_concept(choice, shown)):
        return
    try:
        attribution = attributions[choice.model.variant]
        text.heading(*map_summary(attribution))
        if attribution.heat.any():
            _heat_map(attribution)
        _warn_if_unread(attribution)
        if widgets.toggle("Test how steady it is", "steadiness"):
            _steadiness(attributions)
    except FvlcError as error:
        text.notice(str(error))


def _not_visible(result: Explanation) -> None:
    if missing := result.not_visible[:MAX_NOT_VISIBLE]:
        about = f"“{result.label}” often shows these too. The model may have missed some."
        text.heading(f"Not visible to the model: {', '.join(missing)}", about)


def whole_photo(choice: Choice) -> dict[str, float]:
    return whole_photo_concepts(choice.model, choice.result, WHOLE_PHOTO_SHOWN)


def whole_photo_switch(choice: Choice, field: str) -> None:
    if not widgets.toggle("Compare with whole-photo concepts", field):
        return
    scores = whole_photo(choice)
    placeless = sum(name not in choice.result.places for name in scores)
    text.heading(
        f"Read from the whole photo, {placeless} of the top {len(scores)} have no place",
        "These are the same concepts, scored against the photo as a whole, as a Label-free CBM "
        "does. Such a score rises with anything that brings the concept to mind.",
    )
    figures.show(whole_photo_bars(scores, choice.result), "whole-bars", "Whole-photo concepts")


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
            text.heading(*map_summary(attributions[model.variant]))
            _warn_if_unread(attributions[model.variant])
            _steadiness(attributions)
            return
        except FvlcError as error:
            text.notice(str(error))
    seen.image(to_image(choice.pixels), "What the model saw", "stretch", alt="The cropped photo")


def _concepts(choice: Choice, shown: Sequence[str]) -> None:
    result, by = choice.result, visitor().ranking
    about = RANKINGS[by]
    if by == "activation" and not result.calibration.of_probabilities:
        about += " 0 is average."
    if result.is_grounded and not shown:
        about = "None of the concepts that could show here is visible."
    with st.container(key="touchable", gap="xsmall"):
        text.heading(title_for(result, by), about + TAP * bool(shown))
        bars = concept_bars(result, visitor().shown, by, choice.model.variant)
        figures.show(bars, "concepts", f"The top concepts by {by}")


def title_for(result: Explanation, by: Ranking) -> str:
    return f"Why “{result.label}”?" if by == "contribution" else "What does the model see?"


def _controls(choice: Choice) -> None:
    with st.container(horizontal=True, gap="medium"):
        widgets.buttons("Rank by", "ranking", {by: by.capitalize() for by in RANKINGS})
        source_bar.choose_variant(choice)
    widgets.slider("Concepts shown", "shown", 1, MAX_SHOWN)
    if choice.result.is_grounded:
        whole_photo_switch(choice, "whole_photo")


def _sum(result: Explanation) -> None:
    terms = {"bias": result.bias, "contributions": result.contributions.sum()}
    paragraphs = [SUM, GROUNDED] if result.is_grounded else [SUM]
    if result.residual is not None:
        paragraphs.append(RESIDUAL if result.look is None else LOOK)
        name = "residual" if result.look is None else OVERALL_LOOK
        terms |= {"bias": result.bias - result.residual, name: result.residual}
    summed = " + ".join(f"{name} {value:.2f}" for name, value in terms.items())
    paragraphs.append(f"{result.label}: {summed} = score {result.logits.max():.2f}")
    text.folded({"How the answer adds up": text.paragraphs_html(paragraphs)})


def summary(result: Explanation) -> tuple[str, str]:
    answer = text.answer(result)
    reasons = [f"“{name}”" for name, value in result.top_concepts(3).items() if value > 0]
    because = (
        f"Mostly because of {text.listed(reasons)}." if reasons else "No concept speaks for it."
    )
    if result.look_share and reasons:
        nearest = min(SHARES, key=lambda share: abs(share - result.look_share))
        concepts, look = SHARES[nearest]
        such_as = text.listed(reasons)
        because = f"{concepts} for reasons such as {such_as}, and {look} for its overall look."
    elif result.look_share:
        because = "That is by its overall look alone: none of its concepts is visible."
    elif reasons and (result.residual or 0) > sum(result.top_concepts(3).values()):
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
    words = tidy(visitor().concept)
    listed = [
        *offered,
        *(concepts if len(concepts) <= MAX_LISTED or not reads_text else ()),
        *filter(None, [words]),
    ]
    widgets.pick(
        "Where is it? Pick a concept" + (", or type any other" if reads_text else ""),
        "concept",
        list(dict.fromkeys(listed)),
        words or None,
        placeholder=f"Such as “{offered[0]}”" if offered else None,
        accept_new_options=reads_text,
        clearable=True,
    )
    if not reads_text:
        st.caption(text.OWN_CONCEPTS_ONLY)
    return choice.attributions(words) if words else None


def _heat_map(attribution: ConceptAttribution) -> None:
    about = f"Where “{attribution.concept}” shows"
    with st.container(gap=None, key="heat"):
        st.image(with_heat(attribution.pixels, attribution.heat), width="stretch", alt=about)
        figures.tools(heat_rows(attribution.heat), about)


def _warn_if_unread(attribution: ConceptAttribution) -> None:
    if attribution.concept not in attribution.model.concepts and (
        unread := english_only([attribution.concept])
    ):
        text.notice(unread)


def _steadiness(attributions: Mapping[str, ConceptAttribution]) -> None:
    moves = [f"{seen.wobble:.2f} in {title_of(name)}" for name, seen in attributions.items()]
    with st.expander(f"Perturbed, it moves by {text.listed(moves)}"):
        rows = [["Unperturbed", *(f"{seen.score:+.2f}" for seen in attributions.values())]]
        rows += [
            [KINDS[kind].title + (" *" if kind in UNSEEN else "")]
            + [f"{seen.perturbed[kind]:+.2f}" for seen in attributions.values()]
            for kind in (change.kind for change in TRIED)
        ]
        about = f"The mean move over {len(TRIED)} kinds at half strength. * is new to FVLC+."
        text.table(["Its score", *map(title_of, attributions)], rows, about)


def map_summary(attribution: ConceptAttribution) -> tuple[str, str]:
    own, score = attribution.concept in attribution.model.concepts, attribution.score
    if attribution.is_grounded:
        unused = "" if own else " It is not one of this model's concepts, so no answer uses it."
        if not score:
            return f"“{attribution.concept}” is not visible", f"It has no place here.{unused}"
        return (
            f"“{attribution.concept}” shows {hottest_place(attribution.heat)}",
            f"Its activation is {score:.2f}, on a scale from 0 to 1.{unused}",
        )
    if own and attribution.model.bottleneck.gives_probabilities:
        shown, about = f"is {text.percent(score)} likely", ""
    else:
        shown = f"scores {score:+.1f}"
        about = "An average photo scores 0, and few score over 2. "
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
