"""The bar that changes a visitor's photo and model."""

from contextlib import suppress
from functools import cache

import streamlit as st
from PIL import ImageOps

from fvlc_core.data.text import english_only
from fvlc_core.errors import CheckpointError, FvlcError, ImageError
from fvlc_core.models.display import data_url
from fvlc_core.palette import VARIANTS, title_of

from . import pictures, text, uploads
from .pictures import YOURS, Picture
from .session import models as session_models
from .session import photos as session_photos
from .session.state import Choice, chosen, chosen_checkpoint, current, kept, model_name
from .views import album

state = st.session_state

NO_MODEL = ""


def choose() -> Choice:
    """Draw the bar, and return what is chosen in it."""
    with st.container(horizontal=True, vertical_alignment="center", key="source-bar"):
        key = uploads.key("upload")
        session_photos.uploader("Upload photos", key, lambda: _take(key), "collapsed")
        if st.button("Camera", icon=":material/photo_camera:", key="open-camera"):
            _camera()
        place = st.empty()
        choose_model()
        card = (choice := current()).model.card
        with place:
            _gallery(pictures.gallery_for(card), choice.picture)
    session_photos.tray().preprocessing = choice.model.encoder.preprocessing
    unread = english_only(card.concepts) if card.taught_by == "words" else ""
    for message in filter(None, [state.pop("problem", None), card.caution, unread]):
        text.notice(message)
    if card.expects and not card.gallery:
        text.hint(f"This model expects {card.expects}. The gallery has none: upload your own.")
    elif not card.gallery and choice.picture.name and not choice.result.fits:
        text.hint("The gallery was not chosen for this model. Upload a photo of your own.")
    return choice


def choose_model() -> str:
    """Draw the list of models. If the visitor's cannot be used, the page ends there."""
    try:
        chosen_checkpoint()
    except FvlcError:
        _list_models([NO_MODEL, *session_models.names()], NO_MODEL)
        raise
    _list_models(session_models.names(), model_name())
    return model_name()


def _list_models(names: list[str], shown: str) -> None:
    def take() -> None:
        if state.model != NO_MODEL:
            switch_to(state.model)

    st.selectbox(
        "Model",
        names,
        format_func=lambda name: "Choose a model" if name == NO_MODEL else f"Model: {name}",
        label_visibility="collapsed",
        width=240,
        key=kept("model", shown)["key"],
        on_change=take,
    )


def switch_to(model: str) -> None:
    """The variant stays too, if this model has it."""
    chosen()["model"] = model
    chosen().pop("weights", None)
    if not (variant := chosen()["variant"]) or model_name() not in session_models.names():
        return
    with suppress(CheckpointError):  # The page will say what is wrong.
        *_, most_stable = variants = session_models.checkpoint_of(model_name()).variants
        if variant not in variants:
            chosen()["variant"] = ""
            state.notice = (
                f"“{model_name()}” lacks the variant that was chosen, so {title_of(most_stable)} "
                "answers."
            )


def try_out(model: str) -> None:
    """On a photo of its own kind, since the gallery has none. An upload stays."""
    switch_to(model)
    uploaded = (picture := chosen()["picture"]) and picture.credit == YOURS
    if not uploaded and (validation := session_models.validation_of(model)):
        with suppress(ImageError):  # The demonstration's are no files, and others may be gone.
            _show(Picture(validation.photos[0].read(), "One of its validation photos"))


def choose_variant(choice: Choice) -> None:
    if len(choice.variants) > 1:
        st.segmented_control(
            "Variant",
            list(choice.variants),
            format_func=lambda name: VARIANTS[name].title,
            required=True,
            help="  \n".join(f"**{look.title}**: {look.about}" for look in VARIANTS.values()),
            **kept("variant", choice.model.variant),
        )


@st.dialog("Take a photo")
def _camera() -> None:
    key = uploads.key("camera")
    if st.camera_input("Camera", key=key, label_visibility="collapsed"):
        _take(key)
        st.rerun()
    st.caption(
        "Browsers allow the camera on localhost and over HTTPS. Elsewhere, take one through Upload."
    )


def _take(key: str) -> None:
    photos, problems = session_photos.take(key, album.MAX_PHOTOS)
    if photos:
        _show(Picture(photos[0].image, is_cropped=bool(photos[0].cropped_by)))
    if len(photos) > 1:
        album.keep(photos, problems)
    else:
        state.problem = " ".join(problems[:5])


def _show(picture: Picture) -> None:
    chosen()["picture"] = picture
    # Or they would hold on to the last photo.
    for name in ("album", "mixer_data", "report"):
        state.pop(name, None)


def _gallery(names: list[str], picture: Picture) -> None:
    def take() -> None:
        if state.gallery:
            _show(pictures.shipped(state.gallery))

    state.gallery = picture.name if picture.name in names else None
    st.pills(
        "Gallery",
        names,
        format_func=_thumbnail,
        key="gallery",
        on_change=take,
        label_visibility="collapsed",
    )


@cache
def _thumbnail(name: str) -> str:
    return f"![{name}]({data_url(ImageOps.fit(pictures.shipped(name).image, (96, 96)))})"
