"""The feature cache, written by several processes."""

import subprocess
import sys

from fvlc_core.encoders.cache import open_store

WRITER = """
import itertools, sys
from fvlc_core.encoders.cache import open_store
with open_store() as store:
    for number in itertools.count():
        key = f"{sys.argv[1]} {number}".encode()
        store.put({key: key * 500, key + b"'": key})
        print(number, flush=True)
"""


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
