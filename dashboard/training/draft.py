"""The draft that this tab has open, and the widgets that show and change it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias
from uuid import uuid4

import streamlit as st

from fvlc_core.data import tables
from fvlc_core.data.concept_examples import ConceptExamples
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.cub_attributes import BY_CLASS, BY_PHOTO
from fvlc_core.data.material import Material
from fvlc_core.data.photos import files_under
from fvlc_core.jobs.drafts import Draft, StoredDraft

Read: TypeAlias = ConceptLabels | ConceptExamples

state = st.session_state


@dataclass
class OpenDraft:
    stored: StoredDraft
    title: str
    material: Material
    folder: Path | None = None
    choices: dict[str, str] = field(default_factory=dict)  # How the photos were read.
    saved: Draft = Draft()  # As this tab last saw it on disk.
    is_shown: bool = False
    changed_elsewhere: bool = False
    id: str = field(default_factory=lambda: uuid4().hex)

    def refresh(self) -> None:
        if self.is_shown:
            self._saw(found := self.stored.read(), found)
        else:
            _, self.saved = self.stored.change(lambda draft: replace(draft, choices=self.choices))

    def change(self, edit: Callable[[Draft], Draft]) -> None:
        self._saw(*self.stored.change(edit))

    def widget(
        self, name: str, shown: Any, edit: Callable[[Draft, Any], Draft] | None = None
    ) -> dict[str, Any]:
        """The arguments that make a widget show a value, and save a new one in the field `name`."""
        key = f"{name}-{self.id}"
        if key not in state or state[key] != shown:
            state[key] = shown

        def save() -> None:
            value = state[key]
            self.change(lambda d: edit(d, value) if edit else replace(d, **{name: value}))

        return {"key": key, "on_change": save}

    @cached_property
    def tables(self) -> list[str]:
        """Those among its photos, any of which may hold concept labels."""
        if not (folder := self.folder):
            return []
        return [
            str(path.relative_to(folder))
            for path in files_under(folder)
            if path.suffix.lower() in tables.SUFFIXES or path.name in (BY_CLASS, BY_PHOTO)
        ]

    def _saw(self, found: Draft, left: Draft) -> None:
        if found != self.saved:
            self.changed_elsewhere = True
        self.saved = left
