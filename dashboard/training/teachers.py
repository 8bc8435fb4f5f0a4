"""Step two, for concepts that are learned from a table of labels or from example photos."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from fvlc_core.data import tables
from fvlc_core.data.concept_examples import LEAST_EXAMPLES, ConceptExamples
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.errors import FvlcError
from fvlc_core.evaluation.tables import csv_text
from fvlc_core.options import Teacher
from fvlc_core.storage import file_name
from fvlc_core.training.concepts import read_bank, read_concept_labels
from fvlc_core.training.material import classes_of

from .. import figures, review, text, uploads
from ..waiting import progress_bar
from .draft import OpenDraft, Read

state = st.session_state

CONCEPTS_SHOWN = 24


def labels(draft: OpenDraft) -> ConceptLabels | None:
    def read(path: Path) -> ConceptLabels:
        return read_concept_labels(path, draft.material)

    def read_upload(file: UploadedFile) -> ConceptLabels:
        with TemporaryDirectory() as scratch:
            copy = Path(scratch, f"table.{file_name(Path(file.name).suffix)}")
            copy.write_bytes(file.getvalue())
            try:
                return read(copy)
            except FvlcError as error:
                raise FvlcError(str(error).replace(str(copy), file.name)) from error

    heading = st.empty()
    left, right = st.columns(2, gap="large")
    with left:
        asked = "A CSV or Excel table, with a class or an image column and one for each concept"
        _upload(asked, draft, "labels", read_upload, tables.MOST_MEGABYTES)
        blank = ([name, "", ""] for name in classes_of(draft.material))
        template = figures.BOM + csv_text(["class", "one concept", "another"], blank)
        st.download_button(
            "A table to fill in", template, "concepts.csv", icon=":material/download:"
        )
    with right:
        _path("Or a table on the server, or CUB's attribute files", draft, "labels", read)
    _problem()
    if not isinstance(given := _given(draft, "labels"), ConceptLabels):
        with heading:
            text.heading("Concept labels", "Yes or no, or a grade. Leave unknown ones empty.")
        return None
    rows = text.count(len(given.keys), "class" if given.by_class else "photo")
    with heading:
        text.heading(
            f"{len(given.concepts):,} concepts, labelled for {rows}",
            " ".join(draft.saved.label_notices),
        )
    with st.expander("Every concept"):
        text.table(["Concept", "Present", "Absent", "Unknown"], given.tally())
    return given


def examples(draft: OpenDraft) -> ConceptExamples | None:
    def read_upload(file: UploadedFile) -> ConceptExamples | None:
        folder = uploads.unpacked(file)
        return read_bank(folder) if folder else None

    heading = st.empty()
    left, right = st.columns(2, gap="large")
    with left:
        asked = f"A zip with a folder of {LEAST_EXAMPLES} or more photos for each concept"
        _upload(asked, draft, "examples", read_upload, None)
    with right:
        _path("Or such a folder on the server", draft, "examples", read_bank)
    _problem()
    given = _given(draft, "examples")
    shown = list(given.positives.items()) if isinstance(given, ConceptExamples) else []
    with heading:
        title = f"{len(shown):,} concepts, by example" if shown else "Example photos"
        text.heading(title, "Each is set against the others, or against a folder named “random”.")
    review.photos(
        (photos[0], f"{name}\n{text.count(len(photos), 'photo')}")
        for name, photos in shown[:CONCEPTS_SHOWN]
    )
    return given if isinstance(given, ConceptExamples) else None


def _upload(
    label: str,
    draft: OpenDraft,
    teacher: Teacher,
    read: Callable[[UploadedFile], Read | None],
    most: int | None,
) -> None:
    file = st.file_uploader(label, key=uploads.key(teacher), max_upload_size=most)
    if file and (_take(draft, teacher, lambda: read(file)) or "teacher-problem" in state):
        uploads.forget()
        st.rerun()


def _path(label: str, draft: OpenDraft, teacher: Teacher, read: Callable[[Path], Read]) -> None:
    key = f"{teacher}-path-{draft.id}"

    def changed() -> None:
        # Emptied, as an upload is, so that the same path can be read again after an edit.
        given, state[key] = state[key] or "", None
        # Windows copies a path with quotes around it.
        if typed := given.strip().strip("\"'"):
            state.unread = (draft.folder or Path()) / Path(typed).expanduser()

    offered = draft.tables if teacher == "labels" else []
    st.selectbox(
        label,
        offered,
        index=None,
        key=key,
        on_change=changed,
        accept_new_options=True,
        placeholder="Choose one, or type a path" if offered else "Type a path",
    )
    if path := state.pop("unread", None):
        _take(draft, teacher, lambda: read(path))


def _take(draft: OpenDraft, teacher: Teacher, read: Callable[[], Read | None]) -> Read | None:
    """After a mistake the last ones are dropped, or they would be trained on unnoticed."""
    given = None
    try:
        with progress_bar():
            given = read()
    except FvlcError as error:
        state["teacher-problem"] = str(error)
    draft.stored.give(teacher, given)
    if isinstance(given, ConceptLabels):
        notices = tuple(given.notices)
        draft.change(lambda now: replace(now, label_notices=notices))
    return given


def _given(draft: OpenDraft, teacher: Teacher) -> Read | None:
    try:
        return draft.stored.given(teacher)
    except FvlcError as error:
        text.notice(f"{error} Give them again.")
        return None


def _problem() -> None:
    if problem := state.pop("teacher-problem", None):
        text.notice(problem)
