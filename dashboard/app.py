"""The dashboard's pages."""

from contextlib import suppress
from pathlib import Path

import streamlit as st

from fvlc_core import storage
from fvlc_core.errors import FvlcError

from . import report, text, waiting
from .components.uploader import ask_for
from .server import network, seats
from .session import links, tab
from .session.choice import NoModelError, NoPhotoError, check_anew, chosen_checkpoint
from .session.photos import NotHereError
from .session.state import say, visitor
from .views import concepts, explain, intervene, join, learn, models, stability, train

STYLE = Path(__file__).with_name("style.css").read_text("utf-8")
PAGES = {
    "explain": (explain.show, "image_search"),
    "stability": (stability.show, "blur_on"),
    "intervene": (intervene.show, "tune"),
    "train": (train.show, "model_training"),
    "models": (models.show, "deployed_code"),
    "concepts": (concepts.show, "texture"),
    "learn": (learn.show, "school"),
    "join": (join.show, "qr_code"),
}
WITH_A_PHOTO = ("explain", "stability", "intervene")


def main() -> None:
    icon = storage.assets() / "icon.svg"
    st.set_page_config(page_title="FVLC Studio", page_icon=str(icon), layout="wide")
    st.logo(str(storage.assets() / "logo.svg"), size="large")
    st.html(f"<style>{STYLE}</style>")
    pages = {
        name: st.Page(
            show,
            title=name.capitalize(),
            icon=f":material/{icon}:",
            url_path=name,
            default=name == "explain",
        )
        for name, (show, icon) in PAGES.items()
        if name != "join" or network.joining
    }
    name = st.navigation(list(pages.values()), position="top").title.lower()
    if not seats.has_a_seat():
        seats.wait_outside()
        return
    check_anew()
    with st.container(key="unseen"):
        if not tab.meet(name):
            return
    if (wanted := st.session_state.pop("next_page", name)) != name:
        st.switch_page(pages[wanted])
    with waiting.progress_bar(waiting.floating_bar()), st.container():
        _run(pages[name])
    # A phone folds the menu away, so the other pages are offered here too.
    with st.container(horizontal=True, vertical_alignment="center", key="other-pages"):
        if name in WITH_A_PHOTO:
            with suppress(FvlcError):  # The page has already said what is wrong.
                report.button()
        for other in pages.values():
            if other is not pages[name]:
                st.page_link(other)


def explain_error(error: Exception) -> bool:
    """For a callback, a fragment or a dialog, which run outside `main`."""
    if plain := isinstance(error, FvlcError):
        text.notice(f"{error} Reload the page to go on.")
    return plain


def _run(page: st.Page) -> None:
    top = st.container(key="notices")
    try:
        page.run()
        chosen_checkpoint()  # A page that uses no model also says when it has gone.
    except NoModelError as error:
        say(str(error))
    except NoPhotoError as error:
        with top:
            text.lead(f"Upload a photo to try “{visitor().model_name}”.", str(error))
    except NotHereError as error:
        with top:
            ask_for(error)
            tab.wait_for_answer()
            text.lead("One moment.", str(error))
    except FvlcError as error:
        text.notice(str(error))
    with top:
        for notice in st.session_state.pop("notices_due", ()):
            text.notice(notice)
    links.update()
