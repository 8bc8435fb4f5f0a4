"""Step two: the proposed concepts, and the editor."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import zip_longest
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
import streamlit as st
from streamlit.typing import UploadedFile

from fvlc_core.concepts.filters import check_enough
from fvlc_core.concepts.proposal import BUILT_IN, TYPED, Candidate, Shortlist
from fvlc_core.concepts.vocabulary import MAX_MEGABYTES, Endpoint, Sources, read_concepts
from fvlc_core.config import Options
from fvlc_core.data.photos import Dataset
from fvlc_core.data.text import Choices, as_text, distinct, english_only
from fvlc_core.encoders.pretrained import load_encoder
from fvlc_core.encoders.samples import Samples
from fvlc_core.errors import FvlcError
from fvlc_core.training.splits import Splits, classes_of
from fvlc_core.training.supervision import ask_sources, suggest

from .. import text, uploads
from ..waiting import progress_bar
from .draft import OpenDraft

state = st.session_state


def edit(draft: OpenDraft, options: Options) -> bool:
    """Update the draft's concepts. False while some that the owner typed are refused."""
    classes, top = classes_of(draft.training_set), st.container()
    with st.expander("Your own list, a language model or ConceptNet"):
        sources = _sources(draft)
        again = st.button("Propose from these sources", icon=":material/refresh:")
    with top:
        heading = st.empty()
        with st.container():
            _update(draft, sources, again, options)
        _editor(draft, candidates := draft.saved.shortlist.offered(), classes)
        if unread := english_only([*classes, *(c.text for c in candidates if c.kept)]):
            text.notice(f"{unread} Class names may stay as they are, if the concepts are English.")
        _restorer(draft, [candidate for candidate in candidates if not candidate.kept])
    with heading:
        text.heading(f"Concepts: {sum(c.kept for c in candidates):,} kept", _verdicts(candidates))
    shortlist = draft.saved.shortlist
    return (shortlist.classes, shortlist.typed) == (tuple(classes), tuple(sources.typed))


def _sources(draft: OpenDraft) -> Sources:
    # These stay in the tab: an address may hold a secret, as the key does.
    def box(label: str, **more: Any) -> str:
        return str(st.text_input(label, key=label, persist_state="session", **more)).strip()

    saved = draft.saved
    st.toggle("The built-in vocabulary", **draft.widget("built_in", saved.built_in))
    left, right = st.columns(2, gap="large")
    with left:
        own = draft.widget(
            "own_list", saved.own_list, lambda now, typed: now.with_own_list(saved.own_list, typed)
        )
        st.text_area("Your own, one a line", height=150, **own)
        label, key = "Or from a text file", uploads.key("concept-file")
        if file := st.file_uploader(label, key=key, max_upload_size=MAX_MEGABYTES):
            _take(draft, file)
        if problem := state.pop("concept-problem", None):
            text.notice(problem)
    with right:
        url = box("An OpenAI-compatible server", placeholder="http://localhost:11434/v1")
        model, secret = box("Its model"), box("Its key, if it needs one", type="password")
        conceptnet = box("ConceptNet's assertions file, on the server")
    return Sources(
        built_in=saved.built_in,
        typed=distinct(saved.own_list.splitlines()),
        endpoint=Endpoint(url, model, secret) if url else None,
        conceptnet=Path(conceptnet).expanduser() if conceptnet else None,
    )


def _take(draft: OpenDraft, file: UploadedFile) -> None:
    def read(choices: Choices) -> list[str]:
        words = as_text(file.getvalue(), file.name, choices.get("encoding"))
        return read_concepts(words.splitlines())

    try:
        if not (listed := uploads.asking(file.file_id, read)):
            return
        draft.change(lambda now: now.with_own_list("", "\n".join(listed)))
    except FvlcError as error:
        state["concept-problem"] = str(error)
    uploads.forget()
    st.rerun()


def _update(draft: OpenDraft, sources: Sources, again: bool, options: Options) -> None:
    """The typed list counts at once, and so do new classes."""
    shortlist, classes = draft.saved.shortlist, tuple(classes_of(draft.training_set))
    new_classes = shortlist.classes != classes
    if not (again or new_classes or shortlist.typed != tuple(sources.typed)):
        return
    new = [concept for concept in sources.typed if concept not in shortlist.typed]
    # The other sources can be slow or cost money, so only the button asks them.
    wanted = (
        replace(sources, typed=new) if again else Sources(new_classes and sources.built_in, new)
    )

    def replacing(source: str) -> bool:
        return again or (new_classes and source == BUILT_IN)

    try:
        found = _suggest(draft, wanted, options)
        _change(draft, lambda now: now.with_proposal(found, classes, sources.typed, replacing))
        state.pop("editor", None)  # The verdicts may be new, even if the rows are not.
        check_enough(draft.saved.shortlist.offered(), options)
    except FvlcError as error:
        text.notice(str(error))


def _change(draft: OpenDraft, edit: Callable[[Shortlist], Shortlist]) -> None:
    draft.change(lambda now: replace(now, shortlist=edit(now.shortlist)))


def _suggest(draft: OpenDraft, sources: Sources, options: Options) -> list[Candidate]:
    with progress_bar():
        encoder = load_encoder(options.encoder)
        if isinstance(draft.training_set, Dataset):
            splits = draft.assignment(draft.training_set, options).splits(encoder)
        else:
            # Names alone are judged without photos, so none is encoded before the run.
            none = Samples(encoder, [], np.zeros(0, int))
            splits = Splits(classes_of(draft.training_set), none, none, none, labelled=False)
        return suggest(splits, ask_sources(sources, splits.classes), sources.built_in, options)


@dataclass
class _Table:
    """The editor reports all edits since it was given its rows. Only the latest are saved."""

    draft: OpenDraft
    given: list[Candidate]
    shown: list[Candidate]
    key: str = field(default_factory=lambda: f"concepts-{uuid4().hex}")

    def save(self) -> None:
        edits, blank = state[self.key], Candidate("")
        rows = [
            *(_edited(row, edits["edited_rows"].get(n, {})) for n, row in enumerate(self.given)),
            *(_edited(blank, cells) for cells in edits["added_rows"]),
        ]
        changes = [(a, b) for a, b in zip_longest(self.shown, rows, fillvalue=blank) if a != b]
        _change(self.draft, lambda now: reduce(lambda s, c: s.with_edit(*c), changes, now))
        self.shown = rows

    def shows(self, candidates: Sequence[Candidate]) -> bool:
        def cells(rows: Sequence[Candidate]) -> list[object]:
            return [(row.text, set(row.classes), row.kept) for row in rows if row.text.strip()]

        return self.key in state and cells(self.shown) == cells(candidates)


def _edited(row: Candidate, cells: dict[str, Any]) -> Candidate:
    return replace(
        row,
        text=cells.get("Concept", row.text) or "",
        classes=tuple(cells.get("For", row.classes) or ()),
        kept=bool(cells.get("Keep", row.kept)),
    )


def _editor(draft: OpenDraft, candidates: list[Candidate], classes: Sequence[str]) -> None:
    # New rows lose the place that the table is scrolled to, so it gets them only when it must.
    editor = state.get("editor")
    if not (editor and editor.draft is draft and editor.shows(candidates)):
        editor = state.editor = _Table(draft, candidates, candidates)
    table = pd.DataFrame(
        [[c.kept, c.text, list(c.classes), c.filter, c.reason, c.source] for c in editor.given],
        columns=["Keep", "Concept", "For", "Filter", "Why", "From"],
    ).astype({"Keep": bool, "Concept": str})
    st.data_editor(
        table,
        key=editor.key,
        on_change=editor.save,
        num_rows="add",
        hide_index=True,
        height=390,
        placeholder="",
        disabled=["Filter", "Why", "From"],
        column_config={
            "Keep": st.column_config.CheckboxColumn(default=True, width=60),
            "Concept": st.column_config.TextColumn(width=240),
            "For": st.column_config.MultiselectColumn(
                options=classes, width=180, help="With none, any class may use it."
            ),
            "Filter": st.column_config.TextColumn(width=150),
            "Why": st.column_config.TextColumn(width=370),
        },
    )


def _restorer(draft: OpenDraft, dropped: Sequence[Candidate]) -> None:
    """In a long table, the dropped rows are hard to find."""
    reasons = {c.text: f"{c.text} · {c.reason or 'You dropped it'}" for c in dropped}

    def restore() -> None:
        chosen, state.restored = state.restored, None
        if row := next((row for row in dropped if row.text == chosen), None):
            _change(draft, lambda now: now.with_edit(row, replace(row, kept=True)))

    st.selectbox(
        "Restore a dropped concept",
        list(reasons),
        index=None,
        format_func=lambda concept: reasons.get(concept, concept),
        key="restored",
        on_change=restore,
        disabled=not reasons,
        placeholder=f"See the {len(reasons):,} that are dropped, and restore one"
        if reasons
        else "None is dropped",
        label_visibility="collapsed",
    )


def _verdicts(candidates: Sequence[Candidate]) -> str:
    dropped = Counter(c.filter.lower() for c in candidates if c.filter and not c.kept)
    parts = text.listed([f"{count} {name}" for name, count in dropped.items()])
    said = f"Filters dropped {parts}. " if dropped else ""
    if flagged := sum(bool(c.filter) and c.kept and c.source == TYPED for c in candidates):
        said += f"They object to {flagged} of your own, which stay unless you untick them. "
    return f"{said}Tick to keep or restore, double-click to rename, and add in the last row."
