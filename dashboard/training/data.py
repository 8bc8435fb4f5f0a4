"""Step one: choosing photos or class names, and seeing what was read."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from fvlc_core.data import archives
from fvlc_core.data.datasets import as_folder, cautions, read_dataset, without_unreadable
from fvlc_core.data.photos import SPLITS, ClassNames, Dataset, Photo, files_under
from fvlc_core.data.text import Choices, distinct
from fvlc_core.errors import FvlcError
from fvlc_core.jobs.drafts import Answer, Draft, StoredDraft, all_drafts, delete_upload
from fvlc_core.jobs.runs import all_runs
from fvlc_core.training.splits import Assignment

from .. import confirm, review, text, uploads
from ..waiting import progress_bar
from .draft import OpenDraft

state = st.session_state

CLASSES_SHOWN = 24
NAMES, SERVER, UPLOADED = "Class names", "On the server", "Uploaded"
PATH, TABLE = "A folder or a zip", "Its table of labels, if that lies elsewhere"


def resume() -> bool:
    """Fill a new tab in from the latest drafts. True if one was open since the last run began."""
    drafts = {s: time for s, time in all_drafts().items() if not s.photos or s.photos.exists()}
    uploaded, source = archives.stored_folders(), None
    for stored in reversed(drafts):
        if not stored.photos:
            source, state["class-names"] = NAMES, ", ".join(stored.classes)
        elif stored.photos in uploaded:
            source, state.uploaded = UPLOADED, stored.photos
        else:
            source, state[PATH] = SERVER, str(stored.photos)
    if not drafts or any(run.request.created > max(drafts.values()) for run in all_runs()):
        return False
    state.source = source
    return True


def choose() -> OpenDraft | None:
    sources: dict[str, Callable[[], OpenDraft | None]] = {
        "Zip": _zip,
        "Folder": _folder,
        NAMES: _names,
        SERVER: _on_the_server,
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


def start_again(stored: StoredDraft, title: str) -> None:
    def discard() -> None:
        state.pop("draft", None)
        stored.discard()

    if st.button("Start again", icon=":material/restart_alt:"):
        lost = f"Your concepts and settings for “{title}” will be gone. Photos and models stay."
        confirm.ask("Discard this draft?", lost, "Discard the draft", discard)


def _zip() -> None:
    file = st.file_uploader(
        "A zip with a folder for each class, or with photos and a CSV or Excel table of labels",
        key=uploads.key("photos-zip"),
    )
    if file:
        _taken(uploads.asking(file.file_id, lambda choices: uploads.unpacked(file, choices)))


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


def _uploaded() -> OpenDraft | None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        folder = st.selectbox(
            "Photos that you have uploaded",
            archives.stored_folders(),
            format_func=_title,
            key="uploaded",
            width=360,
            persist_state="session",
        )
        if st.button("Delete", icon=":material/delete:"):
            files = text.count(len(files_under(folder)), "file")
            confirm.ask(
                "Delete this upload?",
                f"“{_title(folder)}” and its {files} will be gone, with your draft for it. Its "
                "models keep working, but lose their mistakes, top photos and validation photos.",
                "Delete these photos",
                lambda: _delete(folder),
            )
    return _photos(folder, archives.title_of(folder))


def _title(folder: Path) -> str:
    return f"{archives.title_of(folder)} ({folder.name[-4:]})"


def _delete(folder: Path) -> None:
    for name in ("draft", "editor", "uploaded"):
        state.pop(name, None)
    delete_upload(folder)
    review.forget_thumbnails()


def _on_the_server() -> OpenDraft | None:
    with st.container(horizontal=True, vertical_alignment="bottom"):
        path = uploads.typed_path(st.text_input(PATH, key=PATH, persist_state="session"))
        if st.button("Read again", icon=":material/refresh:"):
            state.pop("draft", None)
    if not path:
        text.hint(
            "CIFAR-10, CIFAR-100, CUB, Places365 and HAM10000 are read as they are distributed."
        )
        return None

    def opened(choices: Choices) -> Path:
        source = path, choices.get("zip_encoding")
        last, folder = state.get("opened", (None, None))
        if not ("draft" in state and last == source and folder.exists()):
            state.opened = source, (folder := as_folder(*source))
        return Path(folder)

    if not (folder := uploads.asking(str(path), opened)):
        return None
    _table_elsewhere(StoredDraft.for_photos(folder))
    return _photos(folder, path.stem)


def _table_elsewhere(stored: StoredDraft) -> None:
    """It becomes the first answer. Any others were about other labels."""

    def take() -> None:
        table, state[TABLE] = uploads.typed_path(state[TABLE]), ""
        if table:
            answer = Answer("Where is the table of labels?", str(table), {"labels": str(table)})
            _keep(stored, (answer,))

    st.text_input(TABLE, key=TABLE, on_change=take)


def _photos(folder: Path, name: str) -> OpenDraft | None:
    def read(choices: Choices) -> OpenDraft:
        def opened() -> OpenDraft:
            stored.touch()  # So a reload comes back to it, even in the middle of a question.
            dataset = without_unreadable(read_dataset(folder, **choices))
            return OpenDraft(stored, name, dataset, folder)

        return _draft((folder, choices), opened)

    if not (saved := _readable(stored := StoredDraft.for_photos(folder), name)):
        return None
    return uploads.picker(stored.folder.name, read, saved.answers, lambda new: _keep(stored, new))


def _keep(stored: StoredDraft, answers: uploads.Answers) -> None:
    state.pop("draft", None)
    stored.change(lambda draft: replace(draft, answers=answers))


def _names() -> OpenDraft | None:
    typed = st.text_input(
        "Class names, with commas between them. Press Enter when you have them all.",
        placeholder="puffin, penguin, flamingo, pelican, owl",
        key="class-names",
        persist_state="session",
    )
    if not (names := distinct(re.split("[,;\uff0c\u3001]", typed))):
        return None
    stored, title = StoredDraft.for_classes(names), "-".join(names[:3])

    def read() -> OpenDraft:
        training_set = ClassNames.of(names)
        _, last = state.get("draft", (None, None))
        # Adding a class or mending a name goes on with the same work.
        if last and not stored.folder.exists() and _are_alike(names, last.stored.classes):
            stored.change(lambda _: last.saved)
        return OpenDraft(stored, title, training_set)

    return _draft(names, read) if _readable(stored, title) else None


def _are_alike(names: Sequence[str], others: Sequence[str]) -> bool:
    return 2 * len(set(names) & set(others)) >= min(len(names), len(others)) > 0


def _readable(stored: StoredDraft, title: str) -> Draft | None:
    try:
        return stored.read()
    except FvlcError as error:
        text.notice(str(error))
        start_again(stored, title)
        return None


def _draft(source: object, read: Callable[[], OpenDraft]) -> OpenDraft:
    """Reading photos is slow, so it is done again only for another source."""
    if state.get("draft", [None])[0] != source:
        state.draft = source, read()
    draft: OpenDraft = state.draft[1]
    return draft


def report(dataset: Dataset, folder: Path | None) -> DeltaGenerator:
    """What was found, and what was left out and why.

    Returns the place for `report_splits`, which depend on settings that are read later.
    """
    by_class: dict[str, list[Photo]] = defaultdict(list)
    for example in sorted(dataset.examples, key=lambda example: example.label):
        by_class[example.label].append(example.photo)
    left_out = {"Duplicates": dataset.duplicates, "Skipped files": dataset.skipped}
    text.heading(
        f"{text.count(len(dataset.examples), 'photo')} in {text.count(len(by_class), 'class')}",
        f"{text.count(len(dataset.duplicates), 'duplicate')} and "
        f"{text.count(len(dataset.skipped), 'skipped file')}. "
        + _short(" ".join(dataset.notices), folder),
    )
    for caution in cautions(dataset.examples):
        text.notice(caution)
    shown = list(by_class.items())[:CLASSES_SHOWN]
    review.photos(
        (photos[0], f"{label}\n{text.count(len(photos), 'photo')}") for label, photos in shown
    )
    place = st.container()
    for title, sentences in left_out.items():
        if sentences:
            with st.expander(f"{title} ({len(sentences):,})", expanded=len(sentences) <= 5):
                text.lines(_short(sentence, folder) for sentence in sentences)
    return place


def report_splits(assignment: Assignment, folder: Path | None) -> None:
    for notice in assignment.notices:
        text.notice(_short(notice, folder))
    with st.expander("Every class, by split"):
        text.table(
            ["Class", *map(str.capitalize, SPLITS)],
            ([name, *(f"{n:,}" for n in counts)] for name, counts in assignment.counts().items()),
            "As training will split them.",
        )


def _short(sentence: str, folder: Path | None) -> str:
    return sentence.replace(f"{folder}{os.sep}", "").encode(errors="replace").decode()
