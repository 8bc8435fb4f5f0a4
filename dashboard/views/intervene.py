"""What happens when I correct a concept?"""

import streamlit as st

from fvlc_core.errors import FvlcError
from fvlc_core.models.explanation import Explanation

from .. import text, visitor
from ..components.mixer import Edits, edits_for, mixer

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
    choice = visitor.choose()
    model, before = choice.model, choice.result
    edits = edits_for(choice.subject, before)
    after = before.intervene(edits.values)
    with top:
        text.lead(*summary(before, after, len(edits.values)))

    with st.container(horizontal=True, vertical_alignment="bottom"):
        # The likeliest other class comes first, in an order that the sliders do not disturb.
        others = list(before.top_classes(len(model.classes)))
        target = st.selectbox(
            "Smallest change that makes this a…", others[1:] + others[:1], width=255
        )
        st.button("Show me", type="primary", on_click=_reach, args=[target, before, edits])
        visitor.choose_variant(choice)
    if problem := st.session_state.pop("unreachable", None):
        text.notice(problem)
    mixer(before, choice.pixels, model.variant, edits)
    with st.expander("How the sliders work"):
        scale = PROBABILITIES if model.bottleneck.gives_probabilities else DEVIATIONS
        st.write(
            f"{GROUNDED if before.is_grounded else scale} A class only "
            "listens to its own concepts, so moving any other leaves its score alone. The smallest "
            "change is the one that moves the sliders the least distance in all."
        )


def _reach(target: str, before: Explanation, edits: Edits) -> None:
    try:
        if change := before.intervene(edits.values).smallest_change(target):
            edits.apply(change)
        else:
            st.session_state.unreachable = f"The answer is already “{target}”."
    except FvlcError as error:
        st.session_state.unreachable = str(error)


def summary(before: Explanation, after: Explanation, changed: int) -> tuple[str, str]:
    was, now = text.answer(before), text.answer(after)
    if not changed:
        return (
            f"The model says {was}.",
            "Drag a slider to correct a concept, and watch the answer follow.",
        )
    made = []
    if after.look != before.look:
        changed -= 1
        made.append(f"the overall look {f'at {after.look:.0%}' if after.look else 'off'}")
    if changed or not made:
        made.insert(0, f"{text.count(changed, 'concept')} changed")
    changes = f"With {text.listed(made)}"
    verb = "still" if after.label == before.label else "now"
    return f"{changes}, the model {verb} says {now}.", f"Before, it said {was}."
