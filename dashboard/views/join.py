"""How do others get here? A page for the projector."""

from urllib.parse import urlencode

import segno
import streamlit as st

from fvlc_core.models.registry import published_models

from .. import text
from ..server import network, seats
from ..session import links
from ..session.state import model_name

PLACES = {
    "The first page": "",
    "The lessons": "learn",
    "My Explain page": "",
    "My Stability page": "stability",
    "My Intervene page": "intervene",
}
MAX_URL_LENGTH = 800  # A code with more in it cannot be read across a room.


def show() -> None:
    top, (left, right) = st.container(), st.columns(2, gap="large")
    with right:
        place = st.radio("The code opens", list(PLACES))
        base = network.joining[0]
        if len(network.joining) > 1:
            base = st.selectbox("This machine is on several networks", network.joining)
        query = urlencode(links.parameters(), doseq=True) if place.startswith("My") else ""
        url = f"{base}/{PLACES[place]}?{query}".rstrip("/?")
        st.code(url, language=None, wrap_lines=True)
        st.caption("“My” pages carry your model, gallery photo and settings, but no upload.")
        if query and (name := model_name()) not in published_models():
            text.notice(f"Others cannot see “{name}”. Publish it on the Models page first.")
        _count()
    with left.container(key="code"):
        if len(url) > MAX_URL_LENGTH:
            text.notice("That is too much for one code. Move fewer sliders, or send the address.")
        else:
            code = segno.make_qr(url).png_data_uri(scale=12, light="white")
            st.image(code, width="stretch", alt=f"A QR code for {url}")
    with top:
        text.lead(f"Join at {base}", "Be on the same network, then scan the code or type that.")


@st.fragment(run_every=5)
def _count() -> None:
    st.caption(f"{len(seats.ROOM)} of {seats.ROOM.seats} seats are in use.")
