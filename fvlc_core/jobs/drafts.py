"""What the owner has uploaded and drafted, and deleting it with all that came of it."""

import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import uuid4

import msgspec
from filelock import BaseFileLock, FileLock

from fvlc_core import storage
from fvlc_core.concepts.cav import ConceptExamples
from fvlc_core.concepts.proposal import Shortlist
from fvlc_core.config import Supervision
from fvlc_core.data.archives import stored_folders
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.photos import Dataset, Photo, files_under
from fvlc_core.encoders.cache import open_store
from fvlc_core.errors import FvlcError, ImageError, plain_errors
from fvlc_core.jobs import queue
from fvlc_core.jobs.runs import (
    EXAMPLES,
    LABELS,
    PHOTOS,
    Run,
    all_runs,
    read_concepts,
    write_concepts,
)
from fvlc_core.models.records import delete_records, reviewed_photos, validated_photos
from fvlc_core.progress import track
from fvlc_core.storage import located, portable, write_json

FORMAT_VERSION = 1
DRAFT_FILE = "draft.json"
HALF_DELETED = ".deleted-"  # Begins the name of an upload that is being removed.


@dataclass(frozen=True)
class Answer:
    """What the owner said about how to read their data."""

    question: str
    chosen: str
    choices: dict[str, Any]  # Keywords for `read_dataset`.


@dataclass(frozen=True, kw_only=True)
class Draft:
    """The Train page's form, as the owner left it."""

    format_version: int = FORMAT_VERSION
    folder: str = ""  # The photos' folder, as `portable` gives it.
    classes: tuple[str, ...] = ()  # Or else the class names.
    answers: tuple[Answer, ...] = ()  # In order, since a later one may overrule an earlier.
    name: str | None = None  # Until the owner gives one, it follows the source.
    method: str = ""  # Until the owner picks one, it follows the photos.
    teacher: Supervision | None = None  # What its concepts are learned from.
    preset: str = "standard"
    settings: dict[str, int | float | str] = field(default_factory=dict)  # Those that were changed.
    built_in: bool = True
    own_list: str = ""
    shortlist: Shortlist = Shortlist()
    label_notices: tuple[str, ...] = ()

    def with_own_list(self, before: str, after: str) -> Draft:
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
    def for_photos(cls, folder: Path) -> StoredDraft:
        """An upload is known by its place in the home folder, which may move."""
        real, uploads = folder.resolve(), storage.stored_data()
        if real.is_relative_to(uploads.resolve()):
            return cls(uploads / real.relative_to(uploads.resolve()))
        return cls(real)

    @classmethod
    def for_classes(cls, names: Sequence[str]) -> StoredDraft:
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

    def given(self, kind: Supervision) -> ConceptLabels | ConceptExamples | None:
        given = read_concepts(self.folder / kind)
        return None if isinstance(given, dict) else given

    def give(self, kind: Supervision, given: ConceptLabels | ConceptExamples | None) -> None:
        with plain_errors(), _lock():
            self._check_source()
            if given:
                write_concepts(given, self.folder / kind)
            else:
                for file in (LABELS, EXAMPLES):
                    (self.folder / kind / file).unlink(missing_ok=True)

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
    return storage.home() / "drafts"


def _lock() -> BaseFileLock:
    return FileLock(_drafts() / ".lock")


class _Upload:
    """One that is about to be deleted."""

    def __init__(self, folder: Path) -> None:
        self._real = folder.resolve()
        self._resolved = cache(Path.resolve)
        # Records add to these, since a file may have been changed or removed since it was read.
        self.digests: set[str] = set()
        for path in track(files_under(folder), "Finding what was kept of them", "file"):
            with suppress(ImageError):
                self.digests.add(Photo.at(path).digest)

    def is_among(self, photos: Iterable[Photo]) -> bool:
        """Whether a record names any of its photos. Those are noted in `digests`."""
        own = {p.digest for p in photos if self._resolved(p.path.parent).is_relative_to(self._real)}
        self.digests |= own
        return bool(own)


def delete_upload(folder: Path) -> None:
    """The photos go last, so that a deletion that was cut off can be asked for again."""
    if folder not in stored_folders():
        raise FvlcError("That upload has been deleted.")
    upload = _Upload(folder)
    runs = [run for run in all_runs() if upload.is_among(_photos_of(run))]
    if runs and any(status.is_active and status.run in runs for status in queue.statuses()):
        raise FvlcError("A run is reading these photos. Wait for it, or cancel it.")
    records = (*reviewed_photos(), *validated_photos())
    reviews = [file for file, photos in records if upload.is_among(photos)]
    drafts = [draft for draft in all_drafts() if upload.is_among(_examples(draft))]
    with open_store() as store:
        store.forget(upload.digests)
        for file in reviews:
            delete_records(file)
        for run in runs:
            _forget_photos(run, folder)
        for draft in drafts:
            (draft.folder / "examples" / EXAMPLES).unlink(missing_ok=True)
        for draft in {StoredDraft.for_photos(folder), *_drafts_within(folder)}:
            draft.discard()
        _remove(folder)
        store.forget(upload.digests)  # Another tab may have encoded some meanwhile.
        store.purge()


def _photos_of(run: Run) -> list[Photo]:
    photos = []
    with suppress(FvlcError):
        if isinstance(data := run.training_set(), Dataset):
            photos += [example.photo for example in data.examples]
        photos += _listed(run.concepts())
    return photos


def _examples(draft: StoredDraft) -> list[Photo]:
    with suppress(FvlcError):
        return _listed(draft.given("examples"))
    return []


def _listed(concepts: object) -> list[Photo]:
    if not isinstance(concepts, ConceptExamples):
        return []
    sides = *concepts.positives.values(), *concepts.negatives.values()
    return [photo for side in sides for photo in side]


def _drafts_within(folder: Path) -> list[StoredDraft]:
    return [draft for draft in all_drafts() if draft.photos and folder in draft.photos.parents]


def _forget_photos(run: Run, folder: Path) -> None:
    """Its lists all go, so that it cannot be retried on less than was asked for."""
    for log in run.folder.glob("*.log"):
        lines = log.read_bytes().splitlines(keepends=True)
        named = os.fsencode(Path(folder.parent.name, folder.name))
        log.write_bytes(b"".join(line for line in lines if named not in line))
    for name in (LABELS, EXAMPLES, PHOTOS):
        (run.folder / name).unlink(missing_ok=True)


def _remove(folder: Path) -> None:
    # Renamed first, or half of it could pass for the whole when the same zip comes again.
    folder.rename(folder.with_name(f"{HALF_DELETED}{uuid4().hex}"))
    for hidden in storage.stored_data().glob(f"{HALF_DELETED}*"):
        shutil.rmtree(hidden)
