"""The dashboard's pages."""

from contextlib import suppress
from pathlib import Path

import streamlit as st

from fvlc_core import storage
from fvlc_core.errors import FvlcError

from . import report, text, waiting
from .server import access, network, seats
from .session import links
from .session import photos as session_photos
from .session.state import NoModelError, chosen_checkpoint
from .views import concepts, explain, intervene, join, learn, models, stability, train

STYLE, SCRIPT = (Path(__file__).with_name(n).read_text("utf-8") for n in ("style.css", "page.js"))
PAGES = {
    "Explain": (explain.show, "image_search"),
    "Stability": (stability.show, "blur_on"),
    "Intervene": (intervene.show, "tune"),
    "Train": (train.show, "model_training"),
    "Models": (models.show, "deployed_code"),
    "Concepts": (concepts.show, "texture"),
    "Learn": (learn.show, "school"),
    "Join": (join.show, "qr_code"),
}
WITH_A_PHOTO, WITH_FILES = ("Explain", "Stability", "Intervene"), ("Train", "Models")


def main() -> None:
    icon = storage.assets() / "icon.svg"
    st.set_page_config(page_title="FVLC Studio", page_icon=str(icon), layout="wide")
    st.logo(str(storage.assets() / "logo.svg"), size="large")
    st.html(f"<style>{STYLE}</style>")
    with st.container(key="script"):
        st.html(f"<script>{SCRIPT}</script>", unsafe_allow_javascript=True)
    pages = [
        st.Page(
            show,
            title=title,
            icon=f":material/{icon}:",
            url_path=title.lower(),
            default=title == "Explain",
        )
        for title, (show, icon) in PAGES.items()
        if title != "Join" or network.joining
    ]
    st.session_state.home_page = pages[0]
    page = st.navigation(pages, position="top")
    session_photos.tray().turn_to(page.title, not (page.title in WITH_FILES and access.is_owner()))
    if not seats.has_a_seat():
        seats.wait_outside()
        return
    if st.session_state.pop("new-album", False) and page is not pages[0]:
        st.switch_page(pages[0])
    with waiting.progress_bar(waiting.floating_bar()), st.container():
        _run(page)
    # A phone folds the menu away, so the other pages are offered here too.
    with st.container(horizontal=True, vertical_alignment="center", key="other-pages"):
        if page.title in WITH_A_PHOTO:
            with suppress(FvlcError):  # The page has already said what is wrong.
                report.button()
        for other in pages:
            if other is not page:
                st.page_link(other)


def explain_error(error: Exception) -> bool:
    """For a callback, a fragment or a dialog, which run outside `main`."""
    if plain := isinstance(error, FvlcError):
        text.notice(f"{error} Reload the page to go on.")
    return plain


def _run(page: st.Page) -> None:
    notices = st.container(key="link-notice")
    try:
        if message := links.follow() or st.session_state.pop("notice", ""):
            with notices:
                text.notice(message)
        page.run()
        chosen_checkpoint()  # A page that uses no model also says when it has gone.
    except NoModelError as error:
        with notices:
            text.notice(str(error))
    except FvlcError as error:
        text.notice(str(error))
    links.update()
