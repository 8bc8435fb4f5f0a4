"""The server's queue for the encoder, with stand-in work that records its batches."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import pytest

from fvlc_core import FvlcError
from fvlc_core.progress import Watcher, watched_by
from fvlc_dashboard.server import batcher
from fvlc_dashboard.server.batcher import Batcher, Results


@pytest.fixture
def threads():
    with ThreadPoolExecutor(12) as pool:
        yield pool


@contextmanager
def held(queue, threads):
    started, release = Event(), Event()
    threads.submit(queue.call, lambda: started.set() or release.wait())
    started.wait()
    try:
        yield
    finally:
        release.set()


def queued(queue, threads, *job):
    before, future = len(queue._waiting), threads.submit(*job)
    while len(queue._waiting) == before:
        time.sleep(0.001)
    return future


def doubling(batches):
    return lambda items: batches.append(list(items)) or [2 * item for item in items]


def test_waiting_requests_share_a_batch_and_each_gets_its_own_results(threads):
    queue, work = Batcher(), doubling(batches := [])
    with held(queue, threads):
        futures = [
            queued(queue, threads, queue.map, work, x, 4) for x in ([1], [2, 3], [4, 5], [6])
        ]
    assert [future.result() for future in futures] == [[2], [4, 6], [8, 10], [12]]
    assert batches == [[1, 2, 3, 6], [4, 5]]


def test_short_work_goes_before_long_work_that_was_waiting_first(threads):
    queue, order, light_is_waiting = Batcher(), [], Event()

    def heavy(items):
        order.append(items[0])
        if items == ["b1"]:
            light_is_waiting.wait()
        time.sleep(0.2 * (items == ["a1"]))
        return items

    with held(queue, threads):
        futures = [queued(queue, threads, queue.map, heavy, [f"{x}1", f"{x}2"], 1) for x in "ab"]
    while order != ["a1", "b1"] or not queue._waiting:
        time.sleep(0.001)
    futures.append(queued(queue, threads, queue.call, lambda: order.append("light")))
    light_is_waiting.set()
    assert [future.result() for future in futures] == [["a1", "a2"], ["b1", "b2"], None]
    assert order.index("light") < order.index("a2")


def test_a_full_queue_refuses_and_then_recovers(threads, monkeypatch):
    monkeypatch.setattr(batcher, "MAX_WAITING", 2)
    queue = Batcher()
    with held(queue, threads):
        futures = [queued(queue, threads, queue.call, int) for _ in range(2)]
        with pytest.raises(FvlcError, match="busy"):
            queue.call(int)
    assert [future.result() for future in futures] == [0, 0]
    assert queue.call(lambda: 1) == 1


def test_a_waiter_is_told_its_place_and_can_leave(threads, monkeypatch):
    monkeypatch.setattr(batcher, "PATIENCE", 0.01)
    queue, work = Batcher(), doubling(batches := [])

    class Impatient(Watcher):
        def wait(self, ahead):
            raise TimeoutError(ahead)

    with held(queue, threads):
        first = queued(queue, threads, queue.map, work, [1], 8)
        with watched_by(Impatient()), pytest.raises(TimeoutError, match="2"):
            queue.map(work, [2], 8)
    assert first.result() == [2] and batches == [[1]]


def test_a_failed_batch_fails_for_all_in_it_and_frees_the_queue(threads):
    queue, work = Batcher(), lambda items: [1 / item for item in items]
    with held(queue, threads):
        futures = [queued(queue, threads, queue.map, work, [x], 8) for x in (0, 1)]
    assert all(isinstance(future.exception(), ZeroDivisionError) for future in futures)
    assert queue.map(work, [2], 8) == [0.5]


def test_visitors_who_ask_for_the_same_result_wait_for_one(threads):
    results, made = Results(2), []

    def make():
        made.append(time.sleep(0.05))
        return len(made)

    assert list(threads.map(lambda _: results.get("key", make), range(8))) == [1] * 8


def test_work_may_ask_for_more_within_its_own_turn():
    queue, work = Batcher(), doubling(batches := [])
    assert queue.call(lambda: queue.map(work, [1, 2, 3], 2)) == [2, 4, 6]
    assert queue.call(lambda: queue.call(lambda: 7)) == 7
    assert batches == [[1, 2], [3]]
