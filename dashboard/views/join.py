"""How do others get here? A page for the projector."""

from urllib.parse import urlencode

import segno
import streamlit as st

from fvlc_core.models.registry import published_models

from .. import text
from ..server import network, seats
from ..session import links, widgets
from ..session.state import OWN, visitor

PLACES = {
    "first": "The first page",
    "lessons": "The lessons",
    "explain": "My Explain page",
    "stability": "My Stability page",
    "intervene": "My Intervene page",
    "models": "My Models page",
    "concepts": "My Concepts page",
    "learn": "My lesson",
}
FRESH = {"first": "", "lessons": "learn"}  # These two carry no settings.
MAX_URL_LENGTH = 800  # A code with more in it cannot be read across a room.
MAX_TYPED = 70


def show() -> None:
    state, top, (left, right) = visitor(), st.container(), st.columns(2, gap="large")
    with right:
        place = widgets.select("The code opens", "joining", PLACES, "first", draw=st.radio)
        base = network.joining[0]
        if len(network.joining) > 1:
            label = "This machine is on several networks"
            base = widgets.select(label, "joining_at", network.joining, base)
        query = "" if place in FRESH else urlencode(links.parameters(), doseq=True)
        page = f"{base}/{FRESH.get(place, place).removeprefix('explain')}"
        url = f"{page}?{query}".rstrip("/?")
        st.code(url, language=None, wrap_lines=True)
        st.caption("“My” pages carry your model, your gallery photo and your settings.")
        if query and state.photo == OWN:
            text.notice("No link carries your own photo. Pick one from the gallery to share it.")
        if query and state.model_name not in published_models():
            text.notice(f"Others cannot see “{state.model_name}”. Publish it on Models first.")
        _count()
    with left.container(key="code"):
        if len(url) > MAX_URL_LENGTH:
            text.notice("That is too much for one code. Move fewer sliders, or send the address.")
        else:
            code = segno.make_qr(url).png_data_uri(scale=12, light="white")
            st.image(code, width="stretch", alt=f"A QR code for {url}")
    with top:
        if len(url) <= MAX_TYPED:
            text.lead(f"Join at {url}", "Be on the same network, then scan the code or type that.")
        else:
            about = "Be on the same network, then scan the code. Only it carries the settings."
            text.lead(f"Join at {page.rstrip('/')}", about)


@st.fragment(run_every=5)
def _count() -> None:
    st.caption(f"{len(seats.ROOM)} of {seats.ROOM.seats} seats are in use.")
