"""After an upload is deleted, nothing that came of its photos is kept."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import sqlalchemy as sql

import fvlc_core as fvlc
from fvlc_core import storage
from fvlc_core.concepts.cav import ConceptExamples
from fvlc_core.config import Options
from fvlc_core.data.archives import store
from fvlc_core.data.datasets import read_dataset
from fvlc_core.data.photos import ClassNames, Photo, files_under
from fvlc_core.encoders.cache import count_cached, encode_all, key_for, open_store
from fvlc_core.jobs import queue
from fvlc_core.jobs.drafts import StoredDraft, all_drafts, delete_upload
from fvlc_core.jobs.runs import Run
from fvlc_core.models.records import read_review, read_validation, write_validation
from fvlc_dashboard import review
from tests import tiny
from tests.conftest import GALLERY, STORED
from tests.jobs.test_jobs import postgres  # noqa: F401


@pytest.fixture
def pets(fresh_home):
    """An upload with its run, model, review and draft."""
    shutil.copytree(STORED / "format-1" / "home", fresh_home)
    return fresh_home / "datasets" / "pets"


def upload(*names):
    return store({f"up/{name}/0.jpg": (GALLERY / f"{name}.jpg").read_bytes() for name in names})


def photos_in(folder):
    return [Photo.at(path) for path in files_under(folder)]


def cached(photos, rng):
    """Rows for several readings of each photo, as if they had been encoded."""
    rows = {key_for(p.digest, reading): rng.bytes(5120) for reading in range(9) for p in photos}
    with open_store() as cache:
        cache.put(rows)
    return rows


def traces(rows):
    return [row[start : start + 16] for row in rows.values() for start in (0, 2000, 5000)]


def test_no_file_holds_a_deleted_photos_digest_name_or_features(pets, fresh_home):
    photos, rng, model = photos_in(pets), np.random.default_rng(0), fvlc.load("pets")
    rows, others = cached(photos, rng), cached(photos_in(upload("moose", "rocket")), rng)
    with open_store() as cache:
        cache.put(earlier_format := {rng.bytes(33): rng.bytes(5120)})
    validation = read_validation(model.card)
    [status] = queue.statuses()
    with status.run.log_file("fitting").open("a") as log:
        print(f"Skipped: {pets / 'cat' / 'Mrs Smith.jpg'} is damaged.", file=log)
    photos[0].path.unlink()
    photos[1].path.write_bytes(b"changed since it was trained on")

    delete_upload(pets)
    write_validation(validation, model.card)  # As a page that still holds it may.

    kept = b"".join(path.read_bytes() for path in fresh_home.rglob("*") if path.is_file())
    digests = [d for p in photos for d in (p.digest.encode(), bytes.fromhex(p.digest))]
    features = [row[:4].tobytes() for row in validation.features]
    gone = [*traces(rows | earlier_format), *digests, *features, b"datasets/pets", b"Mrs Smith"]
    assert [trace for trace in gone if trace in kept] == []
    assert (read_review(model.card), read_validation(model.card), all_drafts()) == (None, None, {})
    assert len(list(storage.stored_data().iterdir())) == 1
    with open_store() as cache:
        assert cache.get(list(others)) == others
    assert [status.state for status in queue.statuses()] == ["Finished"]
    assert fvlc.load("pets").explain([GALLERY / "cat.jpg"])[0].label in ("cat", "dog")


def test_a_shared_database_keeps_none_of_their_features(postgres, fresh_home):  # noqa: F811
    folder, rng = upload("cat", "dog"), np.random.default_rng(0)
    rows, others = cached(photos_in(folder), rng), cached(photos_in(upload("moose")), rng)
    delete_upload(folder)
    with open_store() as cache:
        assert cache.get([*rows, *others]) == others
    engine = sql.create_engine(storage.database("features"), poolclass=sql.NullPool)
    with engine.connect() as database:
        database.exec_driver_sql("CHECKPOINT")
        files = database.exec_driver_sql(
            "SELECT pg_read_binary_file(pg_relation_filepath(unnest(ARRAY[oid, reltoastrelid]))) "
            "FROM pg_class WHERE relname = 'vectors'"
        )
        kept = b"".join(files.scalars())
    assert any(trace in kept for trace in traces(others))
    assert not any(trace in kept for trace in traces(rows))


def test_another_uploads_records_stay_even_if_it_holds_the_same_photos(pets):
    delete_upload(store({f"copy/{n}.jpg": p.read_bytes() for n, p in enumerate(files_under(pets))}))
    card, [status] = fvlc.load("pets").card, queue.statuses()
    assert read_review(card) and read_validation(card) and all_drafts()
    assert len(status.run.training_set().examples) == 16


def test_example_photos_leave_the_runs_and_drafts_that_used_them(fresh_home):
    folder, names = upload("cat", "dog"), ClassNames.of(["a", "b"])
    examples = ConceptExamples({"fur": photos_in(folder)}, {"fur": []})
    run = Run.create("ab", names, examples, Options())
    (draft := StoredDraft.for_classes("ab")).change(lambda draft: draft)
    draft.give("examples", examples)
    delete_upload(folder)
    assert (draft.given("examples"), run.concepts(), list(all_drafts())) == (None, None, [draft])
    with pytest.raises(fvlc.FvlcError):
        run.training_set()


def test_only_a_run_that_reads_them_is_waited_for_and_only_uploads_go(fresh_home, tmp_path):
    read, idle = upload("cat", "dog"), upload("moose")
    queue.submit("pets", read_dataset(read), None, Options())
    delete_upload(idle)
    for folder, said in {read: "A run is reading", idle: "deleted", tmp_path: "deleted"}.items():
        with pytest.raises(fvlc.FvlcError, match=said):
            delete_upload(folder)
    assert (len(files_under(read)), idle.exists()) == (2, False)


def test_photos_that_are_deleted_while_in_the_network_are_not_cached(fresh_home, monkeypatch):
    encoder, folder = tiny.encoder(), upload("cat")
    photos = photos_in(folder)
    monkeypatch.setattr(
        encoder, "run", lambda _: delete_upload(folder) or np.ones((1, tiny.FEATURES), "f")
    )
    encode_all(encoder, photos)
    assert count_cached(encoder, photos) == 0


@pytest.mark.parametrize(
    "change", [Path.unlink, lambda path: shutil.copy(GALLERY / "dog.jpg", path)]
)
def test_a_thumbnail_goes_when_its_file_is_removed_or_changed(fresh_home, monkeypatch, change):
    [photo], shown = photos_in(upload("cat")), []
    monkeypatch.setattr(review.text, "tiles", lambda tiles: shown.extend(url for url, _ in tiles))
    review.photos([(photo, "")])
    change(photo.path)
    review.photos([(photo, "")])
    assert [bool(url) for url in shown] == [True, False]
