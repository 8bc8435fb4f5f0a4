"""Can I mend this model? A view of the Models page."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile
from operator import eq
from typing import NamedTuple, cast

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

from .. import confirm, figures, review, source_bar, text, uploads
from ..charts.weights import weight_changes
from ..server import access
from ..session import models as session_models
from ..session import widgets
from ..session.state import Edit, Edits, visitor

state = st.session_state

WEIGHTS_SHOWN, PHOTOS_SHOWN = 8, 12


class Checked(NamedTuple):
    """The owner's own photos, which take the place of a model's validation photos."""

    weights: str
    file: str
    photos: Validation
    notices: Sequence[str]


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
    tables = (
        text.table_html(*grid(measurement), f"{measurement.title}. {caption(measurement)}")
        for measurement in shipped_study("shortcut").measurements
    )
    text.folded({"How much each edit recovers from a planted shortcut": "".join(tables)})
    return summary(name, editor)


def summary(name: str, editor: Editor) -> tuple[str, str]:
    if not editor.edits or not editor.validation:
        return f"Mend “{name}”.", "Does a class lean on a concept that it should not? Take it away."
    preview = editor.preview()
    return (
        f"Your edits fix {len(preview.fixed):,} and break {len(preview.broken):,} of "
        f"{preview.count:,} photos.",
        f"Base was right on {preview.accuracy_before:.1%} of them, and would be on "
        f"{preview.accuracy_after:.1%}.",
    )


def _editor_for(name: str) -> Editor:
    """The visitor's edits, of which only the new ones are made now."""
    checkpoint = session_models.checkpoint_of(name)
    digest, checked = checkpoint.card.weights_sha256, _checked_on(name)
    validation = checked.photos if checked else session_models.validation_of(name)
    edits = visitor().edits.get(digest, ())
    start = state.get("unedited")
    if not start or start.original is not checkpoint or start.validation is not validation:
        state.unedited = start = Editor(checkpoint, validation)
        state.editing = (), start
    made, editor = state.editing
    shared = len(list(takewhile(bool, map(eq, made, edits, strict=False))))
    if shared < len(made):
        editor = replace(editor, edits=editor.edits[:shared]) if shared else start
    for count, edit in enumerate(edits[shared:], shared):
        try:
            editor = session_models.edited(editor, [edit])
        except FvlcError as error:
            edits = visitor().edits[digest] = edits[:count]
            text.notice(str(error))
            break
    state.editing = edits, editor
    return cast(Editor, editor)


def _controls(editor: Editor) -> None:
    card = editor.original.card
    label = widgets.select("Class", "mended_class", card.classes, state.unedited.weakest_class)
    before, after = state.unedited.weights(label), editor.weights(label)
    heaviest = sorted(before | after, key=lambda c: -max(abs(w.get(c, 0)) for w in (before, after)))
    chart = weight_changes(heaviest[:WEIGHTS_SHOWN], before, after)
    figures.show(chart, "weights", "The class's weights, and your edits")
    concepts = list(dict.fromkeys([*before, *card.concepts]))
    concept = _choose_concept(label, concepts)
    weight, used = after.get(concept, 0.0), concept in after
    edits = visitor().edits.get(digest := card.weights_sha256, ())

    def button(title: str, about: str | None, on: bool, then: Callable[[], Edits]) -> None:
        """It acts on the edits that were on show, so a second click adds or undoes no more."""

        def click() -> None:
            visitor().edits[digest] = then()

        st.button(title, help=about, disabled=not on, on_click=click, key=f"{title}-{len(edits)}")

    with st.container(horizontal=True, vertical_alignment="bottom"):
        button(
            "Remove it",
            "Prune: set this weight to zero.",
            used,
            lambda: (*edits, Edit("prune", label, concept)),
        )
        button(
            "Remove it, and strengthen the rest",
            "PruneNormalize: the class's other weights grow to make up for it.",
            used,
            lambda: (*edits, Edit("prune-normalize", label, concept)),
        )
        button(
            "Retrain the weights",
            "Fine-tune the head on half of the validation photos. The other half is previewed.",
            bool(editor.validation),
            lambda: (*edits, Edit("fine-tune")),
        )
        button("Undo", "Take back the last edit.", bool(edits), lambda: edits[:-1])
    with st.container(horizontal=True, vertical_alignment="bottom"):
        key, limit = f"weight-{digest}-{label}-{concept}-{weight}", float(HEAVIEST)
        st.number_input("Weight", -limit, limit, weight, 0.1, "%.2f", key=key, width=160)
        button(
            "Set weight",
            None,
            True,
            lambda: (*edits, Edit("set-weight", label, concept, state[key])),
        )


def _choose_concept(label: str, concepts: Sequence[str]) -> str:
    """Each class keeps its own choice."""
    chosen = visitor().mended_concepts
    concept = chosen[label] if chosen.get(label) in concepts else concepts[0]
    widgets.pick("Concept", "mended", concepts, concept, lambda new: chosen.update({label: new}))
    return concept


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
            return session_models.keep(editor, visitor().edits[digest], name, called)
        editor.save(storage.trained_models() / (free := free_name(file_name(called))))
        return free

    owner, digest = access.is_owner(), editor.original.card.weights_sha256
    try:
        with st.container(horizontal=True, vertical_alignment="bottom"):
            called = st.text_input("Name", file_name(f"{name} mended"), width=240)
            about = None if owner else "It stays in this browser tab, until you close that."
            saved = confirm.button("Save as a new model", "save", save, type="primary", help=about)
    except FvlcError as error:
        text.notice(str(error))
        return
    if saved:
        del visitor().edits[digest]
        visitor().models_view = "card"
        source_bar.switch_to(saved)
        st.rerun()


def _checked_on(name: str) -> Checked | None:
    checked: Checked | None = state.get("checked")
    digest = session_models.checkpoint_of(name).card.weights_sha256
    return checked if checked and checked.weights == digest and if_kept(checked.photos) else None


def _other_photos(editor: Editor, name: str) -> None:
    if checked := _checked_on(name):
        preview = editor.preview()
        text.heading(
            f"On {checked.file}, Base is right on {preview.accuracy_before:.0%} of "
            f"{text.count(preview.count, 'photo')}",
            "That is before any edit. Edits are now previewed on these photos.",
        )
        for notice in checked.notices:
            text.hint(notice)
        st.button("Go back to its validation photos", on_click=state.pop, args=["checked"])
    with st.expander("Check on other photos"):
        label = (
            "A zip with a folder for each class. Its own validation photos share any shortcut that "
            "it learned, so photos from where it will be used say more."
        )
        if not (file := st.file_uploader(label, key=uploads.key("checked-zip"))):
            return

        def read(choices: Choices) -> Checked:
            base = session_models.variants_of(name)["base"]
            with uploads.notices() as notices:
                photos = encode(read_dataset(uploads.unpacked(file, choices), **choices), base)
            return Checked(base.card.weights_sha256, file.name, photos, notices)

        try:
            checked = uploads.asking(file.file_id, read)
        except FvlcError as error:
            text.notice(str(error))
            return
        if checked:
            state.checked = checked
            uploads.forget()
            st.rerun()
