"""The bar that changes a visitor's photo and model."""

from contextlib import suppress
from functools import cache

import streamlit as st
from PIL import ImageOps

from fvlc_core.data.names import english_only
from fvlc_core.errors import ImageError
from fvlc_core.looks import VARIANTS

from . import album, library, photo_uploads, shelf, text, uploads
from .charts.photo import data_url
from .choice import Choice, chosen, current, kept, model_name
from .picture import YOURS, Picture

state = st.session_state


def choose() -> Choice:
    """Draw the bar, and return what is chosen in it."""
    with st.container(horizontal=True, vertical_alignment="center", key="source-bar"):
        key = uploads.key("upload")
        photo_uploads.uploader("Upload photos", key, lambda: _take(key), "collapsed")
        if st.button("Camera", icon=":material/photo_camera:", key="open-camera"):
            _camera()
        place = st.empty()
        choose_model()
        card = (choice := current()).model.card
        with place:
            _gallery(library.gallery_for(card), choice.picture)
    photo_uploads.tray().preprocessing = choice.model.encoder.preprocessing
    unread = english_only(card.concepts) if card.taught_by == "words" else ""
    for message in filter(None, [state.pop("problem", None), card.caution, unread]):
        text.notice(message)
    if card.expects and not card.gallery:
        text.hint(f"This model expects {card.expects}. The gallery has none: upload your own.")
    elif not card.gallery and choice.picture.name and not choice.result.fits:
        text.hint("The gallery was not chosen for this model. Upload a photo of your own.")
    return choice


def choose_model() -> str:
    st.selectbox(
        "Model",
        shelf.names(),
        format_func="Model: {}".format,
        label_visibility="collapsed",
        width=240,
        **kept("model", name := model_name()),
    )
    return name


def switch_to(model: str) -> None:
    chosen()["model"] = model


def try_out(model: str) -> None:
    """On a photo of its own kind, since the gallery has none. An upload stays."""
    switch_to(model)
    uploaded = (picture := chosen()["picture"]) and picture.credit == YOURS
    if not uploaded and (validation := shelf.validation_of(model)):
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
    photos, problems = photo_uploads.take(key, album.MOST_PHOTOS)
    if photos:
        _show(Picture(photos[0].image))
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
            _show(library.picture(state.gallery))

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
    return f"![{name}]({data_url(ImageOps.fit(library.picture(name).image, (96, 96)))})"
