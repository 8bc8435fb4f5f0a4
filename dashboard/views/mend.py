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
from fvlc_core.evaluation.tables import caption, grid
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
    mending = _mending(name)
    left, right = st.columns(2, gap="large")
    with left:
        _editor(mending)
    with right:
        if mending.edits:
            text.heading(text.count(len(mending.edits), "edit"), "Nobody else sees them.")
            text.lines(map(str, mending.edits))
            _saver(mending, name)
        if not mending.validation:
            text.hint("This model came without validation photos, so edits cannot be previewed.")
        elif mending.edits:
            preview, with_photos = mending.preview(), session_models.may_see_photos(name)
            _changed("Fixed", preview.fixed, with_photos)
            _changed("Broken", preview.broken, with_photos)
        else:
            text.hint(
                "Make an edit, and the validation photos that it fixes and breaks appear here. "
                "The model “shortcut” has a fault to practise on."
            )
        if access.is_owner():
            _other_photos(mending)
    with st.expander("How much each edit recovers from a planted shortcut"):
        for measurement in shipped_study("shortcut").measurements:
            text.table(*grid(measurement), caption=f"{measurement.title}. {caption(measurement)}")
    return summary(name, mending)


def summary(name: str, mending: Editor) -> tuple[str, str]:
    if not mending.edits or not mending.validation:
        return f"Mend “{name}”.", "Does a class lean on a concept that it should not? Take it away."
    preview = mending.preview()
    return (
        f"Your edits fix {len(preview.fixed):,} and break {len(preview.broken):,} of "
        f"{preview.count:,} validation photos.",
        f"Base was right on {preview.accuracy_before:.1%} of them, and would be on "
        f"{preview.accuracy_after:.1%}.",
    )


def _mending(name: str) -> Editor:
    """Only the edits are kept of the other models, since an edited head can be large."""
    base = session_models.variants_of(name)["base"]
    if "mending" not in state or state.mending.original.card != base.card:
        unsaved = state.setdefault("unsaved", {})
        if last := state.get("mending"):
            unsaved[last.original.card.weights_sha256] = last.validation, last.edits
        begun = unsaved.get(base.card.weights_sha256, (session_models.validation_of(name), ()))
        state.mending = Editor(base, *begun)
    if state.mending.validation and not if_kept(state.mending.validation):
        state.mending = replace(state.mending, validation=session_models.validation_of(name))
    mending: Editor = state.mending
    return mending


def _editor(mending: Editor) -> None:
    model, digest = mending.original, mending.original.card.weights_sha256
    label = st.selectbox(
        "Class",
        model.classes,
        model.classes.index(mending.weakest_class),
        key=f"mended-{digest}",
        persist_state="session",
    )
    before, after = replace(mending, edits=()).weights(label), mending.weights(label)
    heaviest = sorted(before | after, key=lambda c: -max(abs(w.get(c, 0)) for w in (before, after)))
    chart = weight_changes(heaviest[:WEIGHTS_SHOWN], before, after)
    figures.show(chart, "weights", "The class's weights, and your edits")
    concept = st.selectbox(
        "Concept", list(dict.fromkeys([*before, *model.concepts])), key=f"edited-{digest}-{label}"
    )
    weight, used = after.get(concept, 0.0), concept in after
    with st.container(horizontal=True, vertical_alignment="bottom"):
        _button("Prune", "Zero this weight.", used, lambda m: m.prune(label, concept))
        _button(
            "PruneNormalize",
            "Zero it, and let the class's other weights grow to make up for it.",
            used,
            lambda m: m.prune(label, concept, normalize=True),
        )
        _button(
            "Fine-tune",
            "Retrain the head on half of the validation photos. The other half is then previewed.",
            bool(mending.validation),
            Editor.fine_tune,
        )
        _button("Undo", "Take back the last edit.", bool(mending.edits), Editor.undo)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        key, most = f"weight-{digest}-{label}-{concept}-{weight}", float(HEAVIEST)
        st.number_input("Weight", -most, most, weight, 0.1, "%.2f", key=key, width=160)
        _button("Set weight", None, True, lambda m: m.set_weight(label, concept, state[key]))
    if problem := state.pop("edit-problem", None):
        text.notice(problem)


def _button(title: str, about: str | None, on: bool, edit: Callable[[Editor], Editor]) -> None:
    """It acts on the edits that were on show, so a second click on it adds or undoes no more."""
    shown: Editor = state.mending

    def click() -> None:
        try:
            state.mending = edit(shown)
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
        text.heading(f"{title}: {len(changed):,}", "Its photos are not on show." * bool(changed))
    if counts := Counter((c.label, c.before, c.after) for c in changed):
        rows = ([*names, str(count)] for names, count in counts.most_common())
        with st.container(height=230 if len(counts) > 6 else "content", border=False):
            text.table(["True class", "Before", "After", "Photos"], rows, wrap=True)


def _saver(mending: Editor, name: str) -> None:
    def save() -> str:
        if not owner:
            return session_models.keep(mending, name, called)
        mending.save(storage.trained_models() / (free := free_name(file_name(called))))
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
        state.mending = replace(mending, edits=())
        state["next-view"] = "Card"
        visitor.switch_to(saved)
        st.rerun()


def _other_photos(mending: Editor) -> None:
    with st.expander("Check on other photos"):
        label = (
            "A zip with a folder for each class. Its own validation photos share any shortcut that "
            "it learned, so photos from where it will be used say more."
        )
        if not (file := st.file_uploader(label, key=uploads.key("checked-zip"))):
            return

        def read(choices: Choices) -> Validation:
            dataset = read_dataset(uploads.unpacked(file, choices), **choices)
            return encode(dataset, mending.original)

        try:
            photos = uploads.asking(file.file_id, read)
        except FvlcError as error:
            text.notice(str(error))
            return
        if photos:
            state.mending = replace(mending, validation=photos)
            uploads.forget()
            st.rerun()
