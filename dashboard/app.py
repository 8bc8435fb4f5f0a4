"""The dashboard's pages."""

from pathlib import Path

import streamlit as st

from fvlc_core import settings
from fvlc_core.errors import FvlcError

from . import library, text
from .charts.explanation import concept_bars
from .views import concepts, explain, intervene, models, stability, train


def main() -> None:
    icon = settings.assets() / "icon.svg"
    st.set_page_config(page_title="FVLC Studio", page_icon=str(icon), layout="wide")
    st.logo(str(settings.assets() / "logo.svg"), size="large")
    st.html(Path(__file__).with_name("style.css"))
    pages = [
        st.Page(explain.show, title="Explain", icon=":material/image_search:", default=True),
        st.Page(stability.show, title="Stability", icon=":material/blur_on:", url_path="stability"),
        st.Page(intervene.show, title="Intervene", icon=":material/tune:", url_path="intervene"),
        st.Page(train.show, title="Train", icon=":material/model_training:", url_path="train"),
        st.Page(models.show, title="Models", icon=":material/deployed_code:", url_path="models"),
        st.Page(concepts.show, title="Concepts", icon=":material/texture:", url_path="concepts"),
    ]
    st.session_state.home_page = pages[0]
    page = st.navigation(pages, position="top")
    try:
        page.run()
    except FvlcError as error:
        text.notice(str(error))
    # A phone folds the menu away, so the other pages are offered here too.
    with st.container(horizontal=True, key="other-pages"):
        for other in pages:
            if other is not page:
                st.page_link(other)


def warm_up() -> None:
    """Do the slow first things before any visitor waits for them."""
    *_, model = library.variants_of(settings.DEFAULT_MODEL).values()
    results = model.explain(library.picture(name).image for name in model.card.gallery)
    concept_bars(results[0], 1, "contribution", model.variant).to_json()
