"""Deleting an upload, with all that was worked out from its photos. Models keep working."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from uuid import uuid4

from fvlc_core import settings
from fvlc_core.data.archives import stored_folders
from fvlc_core.data.concept_examples import ConceptExamples
from fvlc_core.data.examples import Dataset
from fvlc_core.data.photos import Photo, files_under
from fvlc_core.encoders.store import open_store
from fvlc_core.errors import FvlcError, ImageError
from fvlc_core.jobs import queue
from fvlc_core.jobs.drafts import StoredDraft, all_drafts
from fvlc_core.jobs.given import EXAMPLES, LABELS
from fvlc_core.jobs.records import Run, all_runs
from fvlc_core.models.review import reviewed_photos
from fvlc_core.models.validation import validated_photos
from fvlc_core.progress import track

HALF_DELETED = ".deleted-"


class _Upload:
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
            for part in file.parent.glob(f"{file.stem}.*"):
                part.unlink(missing_ok=True)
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
        if isinstance(material := run.material(), Dataset):
            photos += [example.photo for example in material.examples]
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
    for name in (LABELS, EXAMPLES, "photos.json"):
        (run.folder / name).unlink(missing_ok=True)


def _remove(folder: Path) -> None:
    # Renamed first, or half of it could pass for the whole when the same zip comes again.
    folder.rename(folder.with_name(f"{HALF_DELETED}{uuid4().hex}"))
    for hidden in settings.stored_data().glob(f"{HALF_DELETED}*"):
        shutil.rmtree(hidden)
