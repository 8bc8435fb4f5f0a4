"""A run that the owner is still putting together, kept on disk for each source of photos or names.

Every change is made to the draft as it stands on disk, so two tabs add to each other's work.
"""

import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec
from filelock import BaseFileLock, FileLock

from fvlc_core import settings
from fvlc_core.concepts.candidates import Shortlist
from fvlc_core.data.concept_examples import ConceptExamples
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.errors import FvlcError, plain_errors
from fvlc_core.jobs.given import EXAMPLES, LABELS, read_concepts, write_concepts
from fvlc_core.options import Teacher
from fvlc_core.settings import DEFAULT_METHOD
from fvlc_core.storage import located, portable, write_json

FORMAT_VERSION = 1
DRAFT_FILE = "draft.json"


@dataclass(frozen=True)
class Answer:
    """What the owner said about how to read their data."""

    question: str
    chosen: str
    choices: dict[str, Any]  # Keywords for `read_dataset`.


@dataclass(frozen=True, kw_only=True)
class Draft:
    format_version: int = FORMAT_VERSION
    folder: str = ""  # The photos' folder, as `portable` gives it.
    classes: tuple[str, ...] = ()  # Or else the class names.
    answers: tuple[Answer, ...] = ()  # In order, since a later one may overrule an earlier.
    name: str | None = None  # Until the owner gives one, it follows the source.
    method: str = DEFAULT_METHOD
    teacher: Teacher | None = None
    preset: str = "standard"
    settings: dict[str, int | float | str] = field(default_factory=dict)  # Those that were changed.
    built_in: bool = True
    own_list: str = ""
    shortlist: Shortlist = Shortlist()
    label_notices: tuple[str, ...] = ()

    def with_own_list(self, before: str, after: str) -> "Draft":
        """Lines that another tab has added or removed since `before` stay so."""
        if self.own_list == before:
            return replace(self, own_list=after)
        old, new, now = (text.splitlines() for text in (before, after, self.own_list))
        staying = [line for line in now if line in new or line not in old]
        added = [line for line in new if line not in old and line not in now]
        return replace(self, own_list="\n".join([*staying, *added]))


@dataclass(frozen=True)
class StoredDraft:
    """The place of the draft for a folder of photos, or for some class names."""

    photos: Path | None = None
    classes: tuple[str, ...] = ()

    @classmethod
    def for_photos(cls, folder: Path) -> "StoredDraft":
        """An upload is known by its place in the home folder, which may move."""
        real, uploads = folder.resolve(), settings.stored_data()
        if real.is_relative_to(uploads.resolve()):
            return cls(uploads / real.relative_to(uploads.resolve()))
        return cls(real)

    @classmethod
    def for_classes(cls, names: Sequence[str]) -> "StoredDraft":
        return cls(classes=tuple(names))

    @property
    def folder(self) -> Path:
        source = portable(self.photos) if self.photos else sorted(map(str.casefold, self.classes))
        return _drafts() / sha256(msgspec.json.encode(source)).hexdigest()[:16]

    def read(self) -> Draft:
        file = self.folder / DRAFT_FILE
        return _read(file) if file.exists() else Draft()

    def change(self, edit: Callable[[Draft], Draft]) -> tuple[Draft, Draft]:
        """Returns the draft as it was found, and as it is left."""
        with plain_errors(), _lock():
            self._check_source()
            before = self.read()
            folder = portable(self.photos) if self.photos else ""
            after = replace(edit(before), folder=folder, classes=self.classes)
            write_json(self.folder / DRAFT_FILE, after)
        return before, after

    def touch(self) -> Draft:
        """Make it the latest, which is the one that a new tab opens."""
        return self.change(lambda draft: draft)[1]

    def given(self, teacher: Teacher) -> ConceptLabels | ConceptExamples | None:
        given = read_concepts(self.folder / teacher)
        return None if isinstance(given, dict) else given

    def give(self, teacher: Teacher, given: ConceptLabels | ConceptExamples | None) -> None:
        with plain_errors(), _lock():
            self._check_source()
            if given:
                write_concepts(given, self.folder / teacher)
            else:
                for file in (LABELS, EXAMPLES):
                    (self.folder / teacher / file).unlink(missing_ok=True)

    def discard(self) -> None:
        with _lock(), suppress(FileNotFoundError):
            shutil.rmtree(self.folder)

    def _check_source(self) -> None:
        if self.photos and not self.photos.exists():
            raise FvlcError("These photos have been moved or deleted.")


def all_drafts() -> dict[StoredDraft, datetime]:
    """When each was last opened or changed, the latest first. A damaged one hides no other."""
    found = {}
    for file in _drafts().glob(f"*/{DRAFT_FILE}"):
        with suppress(FvlcError, FileNotFoundError):
            draft = _read(file)
            stored = StoredDraft(located(draft.folder) if draft.folder else None, draft.classes)
            found[stored] = datetime.fromtimestamp(file.stat().st_mtime, UTC)
    return dict(sorted(found.items(), key=lambda entry: entry[1], reverse=True))


def _read(file: Path) -> Draft:
    try:
        record = msgspec.json.decode(file.read_bytes(), type=dict)
        if record.get("format_version") in range(FORMAT_VERSION + 1):
            return msgspec.convert(record, Draft)
    except (OSError, UnicodeDecodeError, msgspec.DecodeError) as error:
        raise FvlcError(f"The draft in {file.parent} is damaged.") from error
    raise FvlcError(f"The draft in {file.parent} has a newer format: upgrade FVLC Studio.")


def _drafts() -> Path:
    return settings.home() / "drafts"


def _lock() -> BaseFileLock:
    return FileLock(_drafts() / ".lock")
