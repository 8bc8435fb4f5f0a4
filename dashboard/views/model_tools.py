"""What the owner can do with a model: publish, export, delete and import."""

from functools import partial

import streamlit as st

from fvlc_core.errors import FvlcError
from fvlc_core.models.exchange import MAX_MEGABYTES, SUFFIX, export_model, import_model
from fvlc_core.models.records import delete_model
from fvlc_core.models.registry import Sharing, find_model, is_shipped, share, sharing_of

from .. import confirm, text, uploads, visitor

state = st.session_state

SHARING = {
    Sharing.PRIVATE: "Private",
    Sharing.PUBLISHED: "Published",
    Sharing.WITH_PHOTOS: "Published with photos",
}


def show(name: str) -> None:
    if not is_shipped(find_model(name)):
        state.sharing = sharing_of(name)
        st.segmented_control(
            "Who sees it",
            list(SHARING),
            format_func=SHARING.__getitem__,
            required=True,
            key="sharing",
            on_change=lambda: share(name, state.sharing),
            label_visibility="collapsed",
        )
        if st.button("Delete", icon=":material/delete:"):
            confirm.ask(
                "Delete this model?",
                f"“{name}” will be gone from every page. If you saved it to a folder, that stays.",
                "Delete the model",
                partial(_delete, name),
            )
    st.download_button(
        "Export",
        partial(export_model, name),
        f"{name}{SUFFIX}",
        on_click="ignore",
        icon=":material/download:",
    )
    if st.button("Import", icon=":material/upload:"):
        _import()


def _delete(name: str) -> None:
    delete_model(name)
    visitor.switch_to("")


@st.dialog("Import a model")
def _import() -> None:
    label, limit = "An exported model. It stays private until you publish it.", MAX_MEGABYTES
    if file := st.file_uploader(
        label, key=uploads.key("model"), max_upload_size=sum(limit.values())
    ):
        try:
            visitor.switch_to(import_model(file, file.name))
        except FvlcError as error:
            text.notice(str(error))
        else:
            uploads.forget()
            st.rerun()
