"""The feature cache's limit, and what it survives."""

import os
import subprocess
import sys

import pytest

from fvlc_core import FvlcError
from fvlc_core.encoders.store import STORE, open_store

WRITER = """
import itertools, sys
from fvlc_core.encoders.store import open_store
with open_store() as store:
    for number in itertools.count():
        key = f"{sys.argv[1]} {number}".encode()
        store.put({key: key * 500, key + b"'": key})
        print(number, flush=True)
"""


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


def test_two_writers_who_are_killed_leave_all_that_they_finished(fresh_home):
    writers = {
        name: subprocess.Popen([sys.executable, "-c", WRITER, name], stdout=subprocess.PIPE)
        for name in "ab"
    }
    try:
        for writer in writers.values():
            assert [int(writer.stdout.readline()) for _ in range(20)] == list(range(20))
    finally:
        for writer in writers.values():
            writer.kill()
            writer.communicate()
    keys = [f"{name} {number}".encode() for name in writers for number in range(20)]
    with open_store() as store:
        assert store.get(keys) == {key: key * 500 for key in keys}


@pytest.mark.skipif(os.name == "nt", reason="Windows deletes no file that is open")
def test_it_can_be_deleted_between_steps_and_during_one(fresh_home):
    file = fresh_home / "features.sqlite"
    with open_store() as store:
        store.put({b"a": b"1"})
        file.unlink()
        store.put({b"b": b"2"})
        assert store.get([b"a", b"b"]) == {b"b": b"2"}
        with store._transaction() as connection:
            file.unlink()
            connection.execute(STORE, {"key": b"c", "added": 0, "size": 1, "vector": b"3"})
        store.put({b"d": b"4"})
        assert store.get([b"b", b"c", b"d"]) == {b"d": b"4"}
