"""A run that the owner is still putting together."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TypeAlias
from uuid import uuid4

from fvlc_core.concepts.candidates import Candidate
from fvlc_core.data import tables
from fvlc_core.data.concept_examples import ConceptExamples
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.cub_attributes import BY_CLASS, BY_PHOTO
from fvlc_core.data.material import Material
from fvlc_core.data.photos import files_under
from fvlc_core.options import Teacher

Read: TypeAlias = ConceptLabels | ConceptExamples

OWN = "own-concepts"  # The key of the list that the owner types.


@dataclass
class Draft:
    source: object  # What it was read from. Another source makes another draft.
    name: str
    material: Material
    folder: Path | None = None
    proposed: bool = False
    submitted: bool = False
    candidates: list[Candidate] = field(default_factory=list)  # As last edited.
    typed: Sequence[str] = ()  # The part of the owner's list that is among them.
    given: dict[Teacher, Read] = field(default_factory=dict)
    id: str = field(default_factory=lambda: uuid4().hex)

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
