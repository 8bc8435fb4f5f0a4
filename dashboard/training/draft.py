"""The draft that this tab has open, and the widgets that show and change it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from uuid import uuid4

import streamlit as st

from fvlc_core.concepts.cav import ConceptExamples
from fvlc_core.config import DEFAULT_METHOD, Options
from fvlc_core.data import tables
from fvlc_core.data.concept_labels import BY_CLASS, BY_PHOTO, ConceptLabels
from fvlc_core.data.photos import Dataset, TrainingSet, files_under
from fvlc_core.jobs.drafts import Draft, StoredDraft
from fvlc_core.training.pipeline import shows_places
from fvlc_core.training.splits import Assignment, assign_splits

type Read = ConceptLabels | ConceptExamples

state = st.session_state


@dataclass
class OpenDraft:
    stored: StoredDraft
    title: str
    training_set: TrainingSet
    folder: Path | None = None
    saved: Draft = Draft()  # As this tab last saw it on disk.
    is_shown: bool = False
    changed_elsewhere: bool = False
    id: str = field(default_factory=lambda: uuid4().hex)
    _assignments: dict[object, Assignment] = field(default_factory=dict)

    def refresh(self) -> None:
        if self.is_shown:
            self._saw(found := self.stored.read(), found)
        else:
            self.saved = self.stored.touch()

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
            nonlocal shown
            # A widget that has just left the page may be reported as changed, with its old value.
            if (value := state[key]) != shown:
                self.change(lambda d: edit(d, value) if edit else replace(d, **{name: value}))
                shown = value

        return {"key": key, "on_change": save}

    def assignment(self, dataset: Dataset, options: Options) -> Assignment:
        """Kept, since looking for near copies is slow."""
        key = options.seed, options.most_photos, options.most_measured
        if key not in self._assignments:
            self._assignments = {key: assign_splits(dataset.examples, options)}
        return self._assignments[key]

    @cached_property
    def default_method(self) -> str:
        return DEFAULT_METHOD if shows_places(self.training_set) else "label-free"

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
