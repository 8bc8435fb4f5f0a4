"""Upload widgets that hold a file only until it has been taken."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import streamlit as st
from streamlit.runtime.scriptrunner import get_script_run_ctx
from streamlit.runtime.uploaded_file_manager import UploadedFile

from fvlc_core.data import archives
from fvlc_core.errors import LabelColumnError, ZipNamesError

Read = TypeVar("Read")

# An upload is held in memory, twice over at its peak.
OWNER_MEGABYTES = 2000


def key(purpose: str) -> str:
    return f"{purpose}-{st.session_state.get('uploads', 0)}"


def forget() -> None:
    # A new key empties the widget, but Streamlit would hold the file and its metadata regardless.
    st.session_state.uploads = st.session_state.get("uploads", 0) + 1
    if context := get_script_run_ctx():
        context.uploaded_file_mgr.remove_session_files(context.session_id)


def unpacked(file: UploadedFile) -> Path | None:
    """The owner's zip as a folder, once it is known how its names read."""
    return asking_for_names(lambda names: archives.unpack(file, file.name, names))


def asking_for_names(unpack: Callable[[str | None], Path]) -> Path | None:
    try:
        return unpack(None)
    except ZipNamesError as error:
        encoding = st.selectbox(
            "This zip does not say how its names are encoded. Which of these reads right?",
            list(error.readings),
            index=None,
            format_func=lambda name, readings=error.readings: f"{readings[name]} ({name})",  # type: ignore[misc]
        )
        return unpack(encoding) if encoding else None


def asking_for_column(source: object, read: Callable[[str | None], Read]) -> Read | None:
    """What `read` gives, once it is known which column of a table holds the classes."""
    state = st.session_state
    if state.get("unclear", [None])[0] != source:
        try:
            return read(None)
        except LabelColumnError as error:
            state.unclear = source, error.columns
    column = st.selectbox(
        "Which column of the table holds the classes?",
        state.unclear[1],
        index=None,
        key=f"column-{source}",
        persist_state="session",
    )
    return read(column) if column else None
