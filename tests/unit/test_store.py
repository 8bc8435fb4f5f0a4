"""The feature cache's limit, and what it survives."""

import os
import random
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from fvlc_core import FvlcError
from fvlc_core.data.photos import Photo
from fvlc_core.encoders.cache import STORE, encode_all, open_store
from tests import tiny
from tests.conftest import GALLERY


def test_the_oldest_go_when_it_is_over_its_limit(fresh_home, monkeypatch):
    monkeypatch.setenv("FVLC_CACHE_GB", str(300 / 1e9))
    keys, kept = [b"a", b"b", b"c", b"d"], []
    for key in keys:
        with open_store() as store:
            store.put({key: bytes(100)})
        kept.append(b"".join(sorted(store.get(keys))))
    assert kept == [b"a", b"ab", b"abc", b"bcd"]


@pytest.mark.parametrize("limit", ["lots", "-1", "nan", "inf"])
def test_a_limit_that_is_no_size_is_refused(monkeypatch, limit):
    monkeypatch.setenv("FVLC_CACHE_GB", limit)
    with pytest.raises(FvlcError, match="FVLC_CACHE_GB"), open_store():
        pass


@pytest.mark.skipif(os.name == "nt", reason="Windows deletes no file that is open")
def test_it_can_be_deleted_between_steps_and_during_one(fresh_home):
    file = fresh_home / "features.sqlite"
    with open_store() as store:
        store.put({b"a": b"1"})
        file.unlink()
        store.put({b"b": b"2"})
        assert store.get([b"a", b"b"]) == {b"b": b"2"}
        with store._surviving_damage(), store._transaction() as connection:
            file.unlink()
            connection.execute(STORE, {"key": b"c", "added": 0, "size": 1, "vector": b"3"})
        store.put({b"d": b"4"})
        assert store.get([b"b", b"c", b"d"]) == {b"d": b"4"}


def cut(data, rng):
    return data[: rng.randrange(len(data))]


def cut_in_its_last_page(data, rng):
    return data[: -rng.randrange(1, 4096)]


def zeroed(data, rng):
    start, length = rng.randrange(len(data)), rng.choice([8, 512, 4096])
    return (data[:start] + bytes(length) + data[start + length :])[: len(data)]


def flipped(data, rng, places=None):
    damaged = bytearray(data)
    for place in rng.sample(places or range(len(data)), 3):
        damaged[place] ^= 1 << rng.randrange(8)
    return damaged


def flipped_in_its_structure(data, rng):
    """The file's header, the schema at the end of the first page, and each page's header."""
    headers = [page + offset for page in range(0, len(data), 4096) for offset in range(16)]
    return flipped(data, rng, [*range(100), *range(3800, 4096), *headers])


@pytest.mark.parametrize(
    "damage", [cut, cut_in_its_last_page, zeroed, flipped, flipped_in_its_structure]
)
def test_damage_loses_rows_but_changes_none_and_they_can_be_stored_again(fresh_home, damage):
    rng, file = random.Random(0), fresh_home / "features.sqlite"
    rows = {rng.randbytes(48): rng.randbytes(5120) for _ in range(12)}
    with open_store() as store:
        store.put(rows)
    whole, lost = file.read_bytes(), 0
    for _ in range(30):
        file.write_bytes(damage(whole, rng))
        found = store.get(list(rows))
        assert found.items() <= rows.items()
        lost += len(rows) - len(found)
        for _ in ("may find the file broken", "then starts afresh"):
            store.put(rows)
            store.trim()
        assert store.get(list(rows)) == rows
    assert lost


def test_only_the_photo_whose_row_is_damaged_is_encoded_again(encoded, fresh_home):
    encoder = tiny.encoder()
    photos = [Photo.at(GALLERY / f"{name}.jpg") for name in ("cat", "moose", "rocket")]
    features = encode_all(encoder, photos)
    with closing(sqlite3.connect(fresh_home / "features.sqlite")) as database, database:
        [(vector,)] = database.execute("SELECT vector FROM vectors WHERE rowid = 2")
        database.execute("UPDATE vectors SET vector = ? WHERE rowid = 2", [bytes(8) + vector[8:]])
    encoded.clear()
    for _ in ("mended", "read back"):
        assert np.allclose(encode_all(encoder, photos), features, atol=1e-5)
    assert len(encoded) == 1
