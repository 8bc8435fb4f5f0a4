"""Step two, for concepts that are learned from a table of labels or from example photos."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import streamlit as st
from streamlit.typing import UploadedFile

from fvlc_core.concepts.cav import MIN_EXAMPLES, ConceptExamples
from fvlc_core.config import Supervision
from fvlc_core.data import tables
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.text import ChoiceError, Choices
from fvlc_core.errors import FvlcError
from fvlc_core.evaluation.tables import csv_text
from fvlc_core.storage import file_name
from fvlc_core.training.splits import classes_of
from fvlc_core.training.supervision import read_bank, read_concept_labels

from .. import figures, review, text, uploads
from .draft import OpenDraft, Read

state = st.session_state

CONCEPTS_SHOWN = 24


def labels(draft: OpenDraft) -> ConceptLabels | None:
    def read(path: Path, choices: Choices) -> ConceptLabels:
        return read_concept_labels(path, draft.training_set, encoding=choices.get("encoding"))

    def read_upload(file: UploadedFile, choices: Choices) -> ConceptLabels:
        with TemporaryDirectory() as scratch:
            copy = Path(scratch, f"table.{file_name(Path(file.name).suffix)}")
            copy.write_bytes(file.getvalue())
            try:
                return read(copy, choices)
            except ChoiceError as error:
                question = error.question.replace(str(copy), file.name)
                raise ChoiceError(question, error.options) from error
            except FvlcError as error:
                raise FvlcError(str(error).replace(str(copy), file.name)) from error

    heading = st.empty()
    left, right = st.columns(2, gap="large")
    with left:
        asked = "A CSV or Excel table, with a class or an image column and one for each concept"
        _upload(asked, draft, "labels", read_upload, tables.MAX_MEGABYTES)
        blank = ([name, "", ""] for name in classes_of(draft.training_set))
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
    def read(path: Path, choices: Choices) -> ConceptExamples:
        return read_bank(path, choices.get("zip_encoding"))

    def read_upload(file: UploadedFile, choices: Choices) -> ConceptExamples:
        return read_bank(uploads.unpacked(file, choices))

    heading = st.empty()
    left, right = st.columns(2, gap="large")
    with left:
        asked = f"A zip with a folder of {MIN_EXAMPLES} or more photos for each concept"
        _upload(asked, draft, "examples", read_upload, None)
    with right:
        _path("Or such a folder on the server", draft, "examples", read)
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
    taught_by: Supervision,
    read: Callable[[UploadedFile, Choices], Read],
    max_megabytes: int | None,
) -> None:
    file = st.file_uploader(label, key=uploads.key(taught_by), max_upload_size=max_megabytes)
    if file and _take(draft, taught_by, file.file_id, lambda choices: read(file, choices)):
        state.pop(f"unread-{taught_by}-{draft.id}", None)
        uploads.forget()
        st.rerun()


def _path(
    label: str, draft: OpenDraft, taught_by: Supervision, read: Callable[[Path, Choices], Read]
) -> None:
    key, unread = (f"{part}-{taught_by}-{draft.id}" for part in ("path", "unread"))

    def changed() -> None:
        # Emptied, as an upload is, so that the same path can be read again after an edit.
        path, state[key] = uploads.typed_path(state[key]), None
        if path:
            uploads.forget()  # One that still has a question open is overruled.
            state[unread] = uuid4().hex, (draft.folder or Path()) / path

    offered = draft.tables if taught_by == "labels" else []
    st.selectbox(
        label,
        offered,
        index=None,
        key=key,
        on_change=changed,
        accept_new_options=True,
        placeholder="Choose one, or type a path" if offered else "Type a path",
    )
    if unread in state:
        source, path = state[unread]
        if _take(draft, taught_by, source, lambda choices: read(path, choices)):
            del state[unread]
            st.rerun()


def _take(
    draft: OpenDraft, taught_by: Supervision, source: str, read: Callable[[Choices], Read]
) -> bool:
    """False while a question is open.

    The last ones are dropped then, and after a mistake, or they would be trained on unnoticed.
    """
    given = None
    try:
        given = uploads.asking(source, read)
    except FvlcError as error:
        state["supervision-problem"] = str(error)
    draft.stored.give(taught_by, given)
    if isinstance(given, ConceptLabels):
        notices = tuple(given.notices)
        draft.change(lambda now: replace(now, label_notices=notices))
    return bool(given) or "supervision-problem" in state


def _given(draft: OpenDraft, taught_by: Supervision) -> Read | None:
    try:
        return draft.stored.given(taught_by)
    except FvlcError as error:
        text.notice(f"{error} Give them again.")
        return None


def _problem() -> None:
    if problem := state.pop("supervision-problem", None):
        text.notice(problem)
