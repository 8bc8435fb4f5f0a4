"""Step two: the proposed concepts, and the editor."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from uuid import uuid4

import pandas as pd
import streamlit as st

from fvlc_core.concepts.candidates import TYPED, Candidate, merged
from fvlc_core.concepts.filters import check_enough
from fvlc_core.concepts.lists import MOST_MEGABYTES, read_concepts
from fvlc_core.concepts.sources import Endpoint, Sources
from fvlc_core.data.names import as_text, distinct, english_only
from fvlc_core.encoders.catalogue import load_backbone
from fvlc_core.encoders.clip import as_clip
from fvlc_core.errors import FvlcError
from fvlc_core.options import Options
from fvlc_core.training.material import classes_of, splits_of
from fvlc_core.training.suggestion import ask, suggest

from .. import text, uploads
from ..waiting import progress_bar
from .draft import OWN, Draft

state = st.session_state


def edit(draft: Draft, options: Options) -> bool:
    """Update the draft's concepts. False while some that the owner typed are refused."""
    classes, top = classes_of(draft.material), st.container()
    with st.expander("Your own list, a language model or ConceptNet"):
        sources = _sources()
        again = st.button("Propose from these sources", icon=":material/refresh:")
    with top:
        heading = st.empty()
        with st.container():
            _update(draft, sources, again, options)
        draft.candidates = candidates = _editor(draft, classes)
        if unread := english_only([*classes, *(c.text for c in candidates if c.kept)]):
            text.notice(f"{unread} Class names may stay as they are, if the concepts are English.")
        _restorer(draft, [candidate for candidate in candidates if not candidate.kept])
    with heading:
        text.heading(f"Concepts: {sum(c.kept for c in candidates):,} kept", _verdicts(candidates))
    return draft.proposed and draft.typed == sources.typed


def _sources() -> Sources:
    def field(label: str, **more: Any) -> str:
        return str(st.text_input(label, key=label, persist_state="session", **more)).strip()

    built_in = st.toggle("The built-in vocabulary", True, key="built-in", persist_state="session")
    left, right = st.columns(2, gap="large")
    with left:
        typed = st.text_area("Your own, one a line", key=OWN, height=150, persist_state="session")
        key = uploads.key("concept-file")
        st.file_uploader(
            "Or from a text file",
            key=key,
            on_change=_take,
            args=[key],
            max_upload_size=MOST_MEGABYTES,
        )
        if problem := state.pop("concept-problem", None):
            text.notice(problem)
    with right:
        url = field("An OpenAI-compatible server", placeholder="http://localhost:11434/v1")
        model, secret = field("Its model"), field("Its key, if it needs one", type="password")
        conceptnet = field("ConceptNet's assertions file, on the server")
    return Sources(
        built_in,
        distinct(typed.splitlines()),
        Endpoint(url, model, secret) if url else None,
        Path(conceptnet).expanduser() if conceptnet else None,
    )


def _take(key: str) -> None:
    if file := state[key]:
        try:
            listed = read_concepts(as_text(file.getvalue(), file.name).splitlines())
            state[OWN] = "\n".join(distinct([*state.get(OWN, "").splitlines(), *listed]))
        except FvlcError as error:
            state["concept-problem"] = str(error)
        uploads.forget()


def _update(draft: Draft, sources: Sources, again: bool, options: Options) -> None:
    """The typed list counts at once. What the owner added or renamed always stays."""
    fresh = again or not draft.proposed
    new = [concept for concept in sources.typed if concept not in draft.typed]
    gone = set(draft.typed) - set(sources.typed)
    if not (fresh or new or gone):
        return
    # The other sources can be slow or cost money, so only the button asks them.
    wanted = replace(sources, typed=new) if again else Sources(fresh and sources.built_in, new)
    try:
        found = _suggest(draft, wanted, options)
    except FvlcError as error:
        text.notice(str(error))
        return
    staying = [
        c for c in draft.candidates if c.text not in gone and (c.source == TYPED or not fresh)
    ]
    own = [candidate for candidate in [*staying, *found] if candidate.source == TYPED]
    draft.candidates, draft.typed = merged([*own, *staying, *found]), sources.typed
    draft.proposed = True
    state.pop("editor", None)
    try:
        check_enough(draft.candidates, options)
    except FvlcError as error:
        text.notice(str(error))


def _suggest(draft: Draft, sources: Sources, options: Options) -> list[Candidate]:
    with progress_bar():
        encoder = as_clip(load_backbone(options.encoder))
        splits = splits_of(draft.material, encoder, options, checked=True)
        return suggest(splits, ask(sources, splits.classes), sources.built_in, encoder, options)


def _editor(draft: Draft, classes: Sequence[str]) -> list[Candidate]:
    # The widget holds edits against fixed rows, and forgets them when the page is left.
    key, _ = state.get("editor", ("", ()))
    if draft.id not in key or key not in state:
        state.editor = f"concepts-{draft.id}-{uuid4().hex}", draft.candidates
    key, before = state.editor
    table = pd.DataFrame(
        [[c.kept, c.text, list(c.classes), c.filter, c.reason, c.source] for c in before],
        columns=["Keep", "Concept", "For", "Filter", "Why", "From"],
    ).astype({"Keep": bool, "Concept": str})
    edited = st.data_editor(
        table,
        key=key,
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
    candidates = []
    for place, (kept, words, wanted, *_) in enumerate(edited.itertuples(index=False)):
        words = words if isinstance(words, str) else ""
        same = place < len(before) and before[place].text == words
        wanted = tuple(
            name for name in classes if pd.api.types.is_list_like(wanted) and name in wanted
        )
        row = before[place] if same else Candidate(words)
        candidates.append(replace(row, classes=wanted, kept=bool(kept)))
    return [candidate for candidate in candidates if candidate.text.strip()]


def _restorer(draft: Draft, dropped: Sequence[Candidate]) -> None:
    """In a long table, the dropped rows are hard to find."""
    reasons = {c.text: f"{c.text} · {c.reason or 'You dropped it'}" for c in dropped}

    def restore() -> None:
        chosen, state.restored = state.restored, None
        draft.candidates = [replace(c, kept=c.kept or c.text == chosen) for c in draft.candidates]
        state.pop("editor")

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
    if doubted := sum(bool(c.filter) and c.kept and c.source == TYPED for c in candidates):
        said += f"They object to {doubted} of your own, which stay unless you untick them. "
    return f"{said}Tick to keep or restore, double-click to rename, and add in the last row."
