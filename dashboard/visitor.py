"""One visitor's photo and model, and the bar on every page that changes them."""

from dataclasses import dataclass
from functools import cache

import streamlit as st
from PIL import ImageOps

from fvlc_core.data.images import MAX_MEGABYTES, read_image
from fvlc_core.errors import ImageError
from fvlc_core.looks import VARIANTS
from fvlc_core.models.model import Model

from . import library, shelf, text, uploads
from .charts.photo import data_url
from .library import Picture

state = st.session_state


@dataclass(frozen=True)
class Choice:
    picture: Picture
    variants: dict[str, Model]

    @property
    def subject(self) -> str:
        """Differs for another photo or model."""
        return self.picture.id + self.model.card.weights_sha256

    @property
    def model(self) -> Model:
        """The variant that the visitor picked, or else the most stable."""
        *_, most_stable = self.variants.values()
        return self.variants.get(state.get("variant", ""), most_stable)


def choose() -> Choice:
    """Draw the bar, and return what is chosen in it."""
    with st.container(horizontal=True, vertical_alignment="center", key="source-bar"):
        # Any file is let in, because its content decides whether it is a photo.
        key = uploads.key("upload")
        st.file_uploader(
            "Upload a photo",
            key=key,
            on_change=_take,
            args=[key],
            label_visibility="collapsed",
            max_upload_size=MAX_MEGABYTES,
        )
        if st.button("Camera", icon=":material/photo_camera:", key="open-camera"):
            _camera()
        place = st.empty()
        variants = shelf.variants_of(choose_model())
        card = next(iter(variants.values())).card
        with place:
            picture = _gallery(library.gallery_for(card))
    for message in filter(None, [state.pop("problem", None), card.caution]):
        text.notice(message)
    if card.expects and not card.gallery:
        text.hint(f"This model expects {card.expects}. The gallery has none: upload your own.")
    return Choice(picture, variants)


def choose_model() -> str:
    names = shelf.names()
    # Streamlit forgets, on the next page, a value that the visitor did not pick themselves.
    # And what the browser sends back is not taken on trust.
    wanted = state.get("chosen-model")
    state.model = state["chosen-model"] = chosen = wanted if wanted in names else names[0]
    st.selectbox(
        "Model",
        names,
        format_func="Model: {}".format,
        key="model",
        on_change=lambda: switch_to(state.model),
        label_visibility="collapsed",
        width=240,
    )
    return str(chosen)


def switch_to(model: str) -> None:
    state["chosen-model"] = model


def choose_variant(choice: Choice) -> None:
    if len(choice.variants) < 2:
        return
    state.variant = choice.model.variant
    st.segmented_control(
        "Variant",
        list(choice.variants),
        format_func=lambda name: VARIANTS[name].title,
        required=True,
        key="variant",
        help="  \n".join(f"**{look.title}**: {look.about}" for look in VARIANTS.values()),
        persist_state="session",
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
    if (file := state[key]) is None:
        return
    try:
        state.picture = Picture(
            read_image(file.getvalue(), file.name), "Your photo, held in memory only"
        )
    except ImageError as error:
        state.problem = str(error)
    uploads.forget()


def _gallery(names: list[str]) -> Picture:
    """Until the visitor picks or uploads a photo, they see the first that suits the model."""
    picture: Picture = state.get("picture") or library.picture(names[0])
    state.gallery = next((name for name in names if library.picture(name) is picture), None)
    st.pills(
        "Gallery",
        names,
        format_func=_thumbnail,
        key="gallery",
        on_change=_take_from_gallery,
        label_visibility="collapsed",
    )
    return picture


def _take_from_gallery() -> None:
    if state.gallery:
        state.picture = library.picture(state.gallery)


@cache
def _thumbnail(name: str) -> str:
    return f"![{name}]({data_url(ImageOps.fit(library.picture(name).image, (96, 96)))})"
