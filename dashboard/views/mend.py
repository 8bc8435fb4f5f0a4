"""Can I mend this model? A view of the Models page."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import streamlit as st

from fvlc_core import storage
from fvlc_core.data.datasets import read_dataset
from fvlc_core.data.text import Choices
from fvlc_core.errors import FvlcError
from fvlc_core.evaluation.editing import HEAVIEST, Changed, Editor, encode
from fvlc_core.evaluation.report import shipped_study
from fvlc_core.models.card import caption, grid
from fvlc_core.models.records import Validation, if_kept
from fvlc_core.models.registry import free_name
from fvlc_core.storage import file_name

from .. import confirm, figures, review, text, uploads, visitor
from ..charts.weights import weight_changes
from ..server import access
from ..session import models as session_models

state = st.session_state

WEIGHTS_SHOWN, PHOTOS_SHOWN = 8, 12


def show(name: str) -> tuple[str, str]:
    editor = _editor_for(name)
    left, right = st.columns(2, gap="large")
    with left:
        _controls(editor)
    with right:
        if editor.edits:
            text.heading(text.count(len(editor.edits), "edit"), "Nobody else sees them.")
            text.lines(map(str, editor.edits))
            _saver(editor, name)
        if not editor.validation:
            text.hint("This model came without validation photos, so edits cannot be previewed.")
        elif editor.edits:
            preview, with_photos = editor.preview(), session_models.may_see_photos(name)
            _changed("Fixed", preview.fixed, with_photos)
            _changed("Broken", preview.broken, with_photos)
        else:
            text.hint(
                "Make an edit, and the validation photos that it fixes and breaks appear here. "
                "The model “shortcut” has a fault to practise on."
            )
        if access.is_owner():
            _other_photos(editor, name)
    with st.expander("How much each edit recovers from a planted shortcut"):
        for measurement in shipped_study("shortcut").measurements:
            text.table(*grid(measurement), caption=f"{measurement.title}. {caption(measurement)}")
    return summary(name, editor)


def summary(name: str, editor: Editor) -> tuple[str, str]:
    if not editor.edits or not editor.validation:
        return f"Mend “{name}”.", "Does a class lean on a concept that it should not? Take it away."
    preview = editor.preview()
    return (
        f"Your edits fix {len(preview.fixed):,} and break {len(preview.broken):,} of "
        f"{preview.count:,} validation photos.",
        f"Base was right on {preview.accuracy_before:.1%} of them, and would be on "
        f"{preview.accuracy_after:.1%}.",
    )


def _editor_for(name: str) -> Editor:
    """Only the edits are kept of the other models, since an edited head can be large."""
    checkpoint = session_models.checkpoint_of(name)
    if "editing" not in state or state.editing.original.card != checkpoint.card:
        unsaved = state.setdefault("unsaved", {})
        if last := state.get("editing"):
            unsaved[last.original.card.weights_sha256] = last.validation, last.edits
        fresh = session_models.validation_of(name), ()
        validation, edits = unsaved.get(checkpoint.card.weights_sha256, fresh)
        state.editing = Editor(checkpoint, validation, edits=edits)
    if state.editing.validation and not if_kept(state.editing.validation):
        state.editing = replace(state.editing, validation=session_models.validation_of(name))
    editor: Editor = state.editing
    return editor


def _controls(editor: Editor) -> None:
    card = editor.original.card
    digest = card.weights_sha256
    label = st.selectbox(
        "Class",
        card.classes,
        card.classes.index(editor.weakest_class),
        key=f"mended-{digest}",
        persist_state="session",
    )
    before, after = replace(editor, edits=()).weights(label), editor.weights(label)
    heaviest = sorted(before | after, key=lambda c: -max(abs(w.get(c, 0)) for w in (before, after)))
    chart = weight_changes(heaviest[:WEIGHTS_SHOWN], before, after)
    figures.show(chart, "weights", "The class's weights, and your edits")
    concept = st.selectbox(
        "Concept", list(dict.fromkeys([*before, *card.concepts])), key=f"edited-{digest}-{label}"
    )
    weight, used = after.get(concept, 0.0), concept in after
    with st.container(horizontal=True, vertical_alignment="bottom"):
        _button("Prune", "Zero this weight.", used, lambda e: e.prune(label, concept))
        _button(
            "PruneNormalize",
            "Zero it, and let the class's other weights grow to make up for it.",
            used,
            lambda e: e.prune(label, concept, normalize=True),
        )
        _button(
            "Fine-tune",
            "Retrain the head on half of the validation photos. The other half is then previewed.",
            bool(editor.validation),
            Editor.fine_tune,
        )
        _button("Undo", "Take back the last edit.", bool(editor.edits), Editor.undo)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        key = f"weight-{digest}-{label}-{concept}-{weight}"
        limit = float(HEAVIEST)
        st.number_input("Weight", -limit, limit, weight, 0.1, "%.2f", key=key, width=160)
        _button("Set weight", None, True, lambda e: e.set_weight(label, concept, state[key]))
    if problem := state.pop("edit-problem", None):
        text.notice(problem)


def _button(title: str, about: str | None, on: bool, edit: Callable[[Editor], Editor]) -> None:
    """It acts on the edits that were on show, so a second click on it adds or undoes no more."""
    shown: Editor = state.editing

    def click() -> None:
        try:
            state.editing = edit(shown)
        except FvlcError as error:
            state["edit-problem"] = str(error)

    key = f"edit-{title}-{len(shown.edits)}"
    st.button(title, help=about, disabled=not on, on_click=click, key=key)


def _changed(title: str, changed: Sequence[Changed], with_photos: bool) -> None:
    shown = changed[:PHOTOS_SHOWN]
    if with_photos and any(review.is_on_show(change.photo) for change in shown):
        text.heading(f"{title}: {len(changed):,}", "The answer before, and after.")
        review.photos((change.photo, f"{change.before} → {change.after}") for change in shown)
        changed = changed[PHOTOS_SHOWN:]
    else:
        text.heading(f"{title}: {len(changed):,}", "Its photos are not on show." if changed else "")
    if counts := Counter((c.label, c.before, c.after) for c in changed):
        rows = ([*names, str(count)] for names, count in counts.most_common())
        with st.container(height=230 if len(counts) > 6 else "content", border=False):
            text.table(["True class", "Before", "After", "Photos"], rows, wrap=True)


def _saver(editor: Editor, name: str) -> None:
    def save() -> str:
        if not owner:
            return session_models.keep(editor, name, called)
        editor.save(storage.trained_models() / (free := free_name(file_name(called))))
        return free

    owner = access.is_owner()
    try:
        with st.container(horizontal=True, vertical_alignment="bottom"):
            called = st.text_input("Name", file_name(f"{name} mended"), width=240)
            about = None if owner else "It stays in this browser tab, until you reload or close it."
            saved = confirm.button("Save as a new model", "save", save, type="primary", help=about)
    except FvlcError as error:
        text.notice(str(error))
        return
    if saved:
        state.editing = replace(editor, edits=())
        state["next-view"] = "Card"
        visitor.switch_to(saved)
        st.rerun()


def _other_photos(editor: Editor, name: str) -> None:
    with st.expander("Check on other photos"):
        label = (
            "A zip with a folder for each class. Its own validation photos share any shortcut that "
            "it learned, so photos from where it will be used say more."
        )
        if not (file := st.file_uploader(label, key=uploads.key("checked-zip"))):
            return

        def read(choices: Choices) -> Validation:
            dataset = read_dataset(uploads.unpacked(file, choices), **choices)
            return encode(dataset, session_models.variants_of(name)["base"])

        try:
            photos = uploads.asking(file.file_id, read)
        except FvlcError as error:
            text.notice(str(error))
            return
        if photos:
            state.editing = replace(editor, validation=photos)
            uploads.forget()
            st.rerun()
