"""The bar that changes a visitor's photo and model."""

from contextlib import suppress
from functools import cache

import streamlit as st
from PIL import ImageOps

from fvlc_core.data.text import english_only
from fvlc_core.errors import CheckpointError, FvlcError
from fvlc_core.models.display import data_url
from fvlc_core.palette import VARIANTS, title_of

from . import pictures, text
from .components.uploader import problems, uploader
from .session import models as session_models
from .session import widgets
from .session.choice import Choice, chosen_checkpoint, current, shipped_name
from .session.state import EXAMPLE, OWN, say, visitor

NOT_LINKED = "A link to this page does not carry your photo."


def choose() -> Choice:
    """Draw the bar, and return what is chosen in it."""
    with st.container(horizontal=True, vertical_alignment="center", key="source-bar"):
        upload_photos()
        choose_model()
        card = chosen_checkpoint().card
        _gallery(pictures.gallery_for(card), shipped_name(card))
    with st.container(gap="small", key="source-notes"):
        problems("album")
        choice = current()
        unread = english_only(card.concepts) if card.taught_by == "words" else ""
        for message in filter(None, [card.caution, unread]):
            text.notice(message)
        if visitor().photo == OWN:
            st.caption(NOT_LINKED)
        elif card.expects and not card.gallery:
            text.hint(f"This model expects {card.expects}. The gallery has none: upload your own.")
        elif not card.gallery and choice.picture.name and not choice.result.fits:
            text.hint("The gallery was not chosen for this model. Upload a photo of your own.")
    return choice


def upload_photos() -> None:
    crop = None
    with suppress(FvlcError):  # A photo can wait for a model to be chosen.
        crop = chosen_checkpoint().preprocessing
    uploader("Upload photos", "album", crop)


def choose_model() -> str:
    """Draw the list of models. If the visitor's cannot be used, the page ends there."""
    try:
        chosen_checkpoint()
    except FvlcError:
        _list_models(None)
        raise
    _list_models(visitor().model_name)
    return visitor().model_name


def _list_models(shown: str | None) -> None:
    titles = {name: f"Model: {name}" for name in session_models.names()}
    widgets.pick(
        "Model",
        "model",
        titles,
        shown,
        switch_to,
        placeholder="Choose a model",
        label_visibility="collapsed",
        width=240,
    )


def switch_to(model: str) -> None:
    """The variant stays too, if this model has it."""
    state = visitor()
    state.model, state.weights = model, ""
    if not state.variant or state.model_name not in session_models.names():
        return
    with suppress(CheckpointError):  # The page will say what is wrong.
        *_, most_stable = variants = session_models.checkpoint_of(state.model_name).variants
        if state.variant not in variants:
            state.variant = ""
            say(
                f"“{state.model_name}” lacks the variant that was chosen, so "
                f"{title_of(most_stable)} answers."
            )


def try_out(model: str) -> None:
    """On Explain, with a photo of its own kind, since the gallery has none. An upload stays."""
    switch_to(model)
    if visitor().photo != OWN:
        visitor().show(EXAMPLE)
    st.session_state.next_page = "explain"


def choose_variant(choice: Choice) -> None:
    if len(choice.variants) > 1:
        titles = {name: title_of(name) for name in choice.variants}
        about = "  \n".join(f"**{look.title}**: {look.about}" for look in VARIANTS.values())
        widgets.buttons("Variant", "variant", titles, choice.model.variant, help=about)


def _gallery(names: list[str], shown: str) -> None:
    def take(name: str) -> None:
        if name:
            visitor().show(name)
            visitor().problems.pop("album", None)

    value = shown if shown in names else None
    st.pills(
        "Gallery",
        names,
        default=value,
        format_func=_thumbnail,
        label_visibility="collapsed",
        **widgets.bound("gallery", value, take),
    )


@cache
def _thumbnail(name: str) -> str:
    return f"![{name}]({data_url(ImageOps.fit(pictures.shipped(name).image, (96, 96)))})"
