"""What happens when I correct a concept?"""

from collections.abc import Mapping

import streamlit as st

from fvlc_core.errors import FvlcError
from fvlc_core.models.explanation import OVERALL_LOOK, Explanation

from .. import source_bar, text
from ..components.mixer import mixer, mixer_data, sliders_for
from ..session import widgets
from ..session.choice import Choice
from ..session.state import say, visitor

PROBABILITIES = "A slider sets the probability of a concept: 0 is **absent**, and 1 is **present**."
GROUNDED = (
    "A slider sets how clearly a concept shows: 0 is **absent**, or not visible, and 1 is "
    "**present**. Beside it is the part of the photo where the model read it. If the model has an "
    "**overall look**, turn that off to see what the concepts alone would answer."
)
DEVIATIONS = (
    "A slider sets a concept's activation, in standard deviations from its mean over the training "
    "photos. So 0 means average, not absent: **absent** and **present** mark the 5th and 95th "
    "percentiles."
)


def show() -> None:
    top = st.container()
    choice = source_bar.choose()
    model, before = choice.model, choice.result
    # The mixer rewrites the headline from here on.
    data = mixer_data(choice, "sliders", lead=summary(before, choice.corrections(visitor())))
    with top:
        text.lead(*data["lead"])

    with st.container(horizontal=True, vertical_alignment="center", key="smallest-change"):
        # The likeliest other class comes first, in an order that the sliders do not disturb.
        first, *others = before.top_classes(len(model.classes))
        target = widgets.select(
            "Smallest change that makes this a…",
            "target",
            {name: f"Make it: {name}" for name in (*others, first)},
            [*others, first][0],
            label_visibility="collapsed",
            width=240,
        )
        about = "Move the sliders as little as it takes to get that answer."
        st.button("Show me", type="primary", help=about, on_click=_reach, args=[target, choice])
    mixer(data)
    source_bar.choose_variant(choice)
    with st.expander("How the sliders work"):
        scale = PROBABILITIES if model.bottleneck.gives_probabilities else DEVIATIONS
        st.write(
            f"{GROUNDED if before.is_grounded else scale} A class only "
            "listens to its own concepts, so moving any other leaves its score alone. The smallest "
            "change is the one that moves the sliders the least distance in all."
        )


def _reach(target: str, choice: Choice) -> None:
    sliders = sliders_for(choice, visitor().sliders)
    try:
        if change := choice.result.intervene(sliders.values).smallest_change(target):
            visitor().sliders = sliders.changed(change)
        else:
            say(f"The answer is already “{target}”.")
    except FvlcError as error:
        say(str(error))


def summary(before: Explanation, values: Mapping[str, float]) -> tuple[str, str]:
    after = before.intervene(values)
    was, now = text.answer(before), text.answer(after)
    changed = sum(name != OVERALL_LOOK or before.look is None for name in values)
    made = [f"{text.count(changed, 'concept')} changed"] if changed else []
    if after.look != before.look:
        made.append(f"the overall look {f'at {after.look:.0%}' if after.look else 'off'}")
    if not made:
        return f"The model says {was}.", "Drag a slider to correct a concept."
    verb = "still" if after.label == before.label else "now"
    return f"With {text.listed(made)}, the model {verb} says {now}.", f"Before, it said {was}."


def mention_corrections(choice: Choice) -> None:
    """For a page that shows the model's own reading."""
    if values := choice.corrections(visitor()):
        corrected = text.answer(choice.result.intervene(values))
        text.hint(f"This page leaves out your corrections. On Intervene, they give {corrected}.")
