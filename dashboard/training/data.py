"""Step one: choosing photos or class names."""

import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import cast

import streamlit as st

from fvlc_core.data import archives
from fvlc_core.data.datasets import as_folder, read_dataset, without_unreadable
from fvlc_core.data.examples import Dataset
from fvlc_core.data.material import ClassNames
from fvlc_core.data.names import distinct
from fvlc_core.errors import FvlcError
from fvlc_core.jobs import queue

from .. import text, uploads
from ..waiting import progress_bar
from .draft import OWN, Draft

state = st.session_state

UPLOADED = "Uploaded"


def choose() -> Draft | None:
    sources: dict[str, Callable[[], Draft | None]] = {
        "Zip": _zip,
        "Folder": _folder,
        "Class names": _names,
        "On the server": _on_the_server,
        **({UPLOADED: _uploaded} if archives.stored_folders() else {}),
    }
    if just := state.pop("just-uploaded", None):
        state.source, state.uploaded = UPLOADED, just
    if state.get("source") not in sources:
        state.source = "Zip"
    source = st.pills(
        "Learn from",
        list(sources),
        required=True,
        key="source",
        label_visibility="collapsed",
        persist_state="session",
    )
    return sources[source or "Zip"]()


def _zip() -> None:
    file = st.file_uploader(
        "A zip with a folder for each class, or with photos and a CSV or Excel table of labels",
        key=uploads.key("photos-zip"),
    )
    if file:
        with progress_bar():
            _taken(uploads.unpacked(file))


def _folder() -> None:
    files = st.file_uploader(
        "A folder with a subfolder for each class, or with photos and a table of labels. "
        "For thousands of photos, a zip is quicker.",
        accept_multiple_files="directory",
        key=uploads.key("photos-folder"),
    )
    if files:
        with progress_bar():
            _taken(archives.store({file.name: file.getvalue() for file in files}))


def _taken(folder: Path | None) -> None:
    if folder:
        uploads.forget()
        state["just-uploaded"] = folder
        st.rerun()


def _uploaded() -> Draft | None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        folder = st.selectbox(
            "Photos that you have uploaded",
            archives.stored_folders(),
            format_func=lambda path: f"{archives.title_of(path)} ({path.name[-4:]})",
            key="uploaded",
            width=360,
            persist_state="session",
        )
        with st.popover("Delete", icon=":material/delete:"):
            st.write("Models keep working, but can no longer show these photos.")
            delete = st.button("Delete these photos", type="primary")
    if delete:
        if any(status.is_active for status in queue.statuses()):
            raise FvlcError("A run may be reading them. Wait for it, or cancel it.")
        shutil.rmtree(folder)
        state.pop("draft", None)
        st.rerun()
    return _photos(folder, archives.title_of(folder))


def _on_the_server() -> Draft | None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        path, table = (
            # Windows copies a path with quotes around it.
            st.text_input(label, key=label, persist_state="session").strip().strip("\"'")
            for label in ("A folder or a zip", "Its table of labels, if that lies elsewhere")
        )
        if st.button("Read again", icon=":material/refresh:"):
            state.pop("draft", None)
    if not path:
        text.hint(
            "CIFAR-10, CIFAR-100, CUB, Places365 and HAM10000 are read as they are distributed."
        )
        return None
    given = Path(path).expanduser()
    if (draft := state.get("draft")) and state.get("opened") == (given, draft.folder):
        return _photos(draft.folder, given.stem, table)
    with progress_bar():
        folder = uploads.asking_for_names(lambda names: as_folder(given, names))
    state.opened = given, folder
    return _photos(folder, given.stem, table) if folder else None


def _photos(folder: Path, name: str, table: str = "") -> Draft | None:
    def read(column: str | None) -> Draft:
        with progress_bar():
            dataset = without_unreadable(read_dataset(folder, table or None, column))
        return Draft((source, column), name, dataset, folder)

    source = folder, table
    if not (columns := state.get(f"unused-{source}")):
        draft = uploads.asking_for_column(source, lambda c: _draft((source, c), lambda: read(c)))
        if not (draft and (columns := cast(Dataset, draft.material).unused_columns)):
            return draft
        state[f"unused-{source}"] = columns
    column = st.selectbox(
        "A table names these photos too. Where are the classes?",
        [None, *columns],
        format_func=lambda name: f"In the column “{name}”" if name else "In the folders' names",
        key=f"instead-{source}",
        width=400,
        persist_state="session",
    )
    return _draft((source, column), lambda: read(column))


def _names() -> Draft | None:
    typed = st.text_input(
        "Class names, with commas between them. Press Enter when you have them all.",
        placeholder="puffin, penguin, flamingo, pelican, owl",
        key="class-names",
        persist_state="session",
    )
    if not (names := distinct(re.split("[,;\uff0c\u3001]", typed))):
        return None
    return _draft(names, lambda: Draft(names, "-".join(names[:3]), ClassNames.of(names)))


def _draft(source: object, read: Callable[[], Draft]) -> Draft:
    if "draft" not in state or state.draft.source != source:
        was_used, state.draft = "draft" in state and state.draft.submitted, read()
        if was_used:  # Its list would lie folded away, and slip into a model of other things.
            state[OWN] = ""
    draft: Draft = state.draft
    return draft
