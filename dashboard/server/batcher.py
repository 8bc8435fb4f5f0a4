"""Sharing the encoder between visitors: a fair queue, and one answer for equal requests."""

from bisect import insort
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import islice
from threading import Condition, Lock, get_ident, local
from time import monotonic
from typing import Any
from weakref import WeakValueDictionary

from cachetools import LRUCache

from fvlc_core import progress
from fvlc_core.encoders.devices import Scheduler
from fvlc_core.errors import FvlcError

MAX_WAITING = 100
# Each second of work puts a caller this many seconds back in the queue, up to a limit.
SETBACK, MAX_SETBACK = 20, 60
PATIENCE = 0.4  # Seconds between reports of a wait.
BUSY = "The server is busy just now. Wait a few seconds, and try again."


@dataclass(eq=False)
class _Request:
    work: Callable[[Sequence[Any]], Sequence[Any]]
    items: Sequence[Any]
    due: float
    results: Future[Sequence[Any]] = field(default_factory=Future)


class Batcher(Scheduler):
    """A bounded queue, fair between threads by a virtual clock (Zhang, SIGCOMM 1990).

    Long work comes a batch at a time, and falls further back with each. So short work soon
    passes it, and yet the long work is never starved.
    """

    def __init__(self) -> None:
        self._changed = Condition()
        self._waiting: list[_Request] = []
        self._leader: int | None = None  # The thread whose turn it is.
        self._caller = local()

    def call[Result](self, work: Callable[[], Result]) -> Result:
        """Run `work` alone, in the caller's own thread. It may itself `call`, within its turn."""
        [result] = self.map(lambda _: [work()], [None], 1)
        return result

    def map[Item, Result](
        self, work: Callable[[Sequence[Item]], Sequence[Result]], items: Sequence[Item], size: int
    ) -> list[Result]:
        """Each item's result. A batch is filled to `size` from others who wait with that `work`."""
        results: list[Result] = []
        for start in range(0, len(items), size):
            batch = items[start : start + size]
            if self._leader == get_ident():  # Within its own turn, it would wait for itself.
                results += work(batch)
            else:
                due = max(monotonic(), getattr(self._caller, "due", 0))
                results += self._serve(_Request(work, batch, due), size)
        return results

    def _serve(self, request: _Request, size: int) -> Sequence[Any]:
        with self._changed:
            if len(self._waiting) >= MAX_WAITING:
                raise FvlcError(BUSY)
            insort(self._waiting, request, key=lambda other: other.due)
        try:
            while not request.results.done():
                if batch := self._wait_to_lead(request, size):
                    self._lead(batch)
                elif not request.results.done():
                    progress.wait(1 + sum(other.due < request.due for other in self._waiting[:]))
        finally:
            # A watcher raises when its visitor has moved on, and then nobody needs this work.
            with self._changed:
                self._waiting = [other for other in self._waiting if other is not request]
                self._changed.notify_all()
        return request.results.result()

    def _wait_to_lead(self, request: _Request, size: int) -> list[_Request]:
        def is_next() -> bool:
            return self._leader is None and self._waiting[:1] == [request]

        with self._changed:
            self._changed.wait_for(lambda: is_next() or request.results.done(), PATIENCE)
            if not is_next():
                return []
            batch = []
            for other in self._waiting:
                if other is request or (other.work == request.work and len(other.items) <= size):
                    batch.append(other)
                    size -= len(other.items)
            self._waiting = [other for other in self._waiting if other not in batch]
            self._leader = get_ident()
            return batch

    def _lead(self, batch: Sequence[_Request]) -> None:
        own, start = batch[0], monotonic()
        items = [item for request in batch for item in request.items]
        try:
            results = iter(own.work(items))
            for request in batch:
                request.results.set_result(list(islice(results, len(request.items))))
        except BaseException as error:
            for request in batch:
                request.results.set_exception(error)
        finally:
            setback = SETBACK * (monotonic() - start) * len(own.items) / len(items)
            self._caller.due = min(own.due + setback, monotonic() + MAX_SETBACK)
            with self._changed:
                self._leader = None
                self._changed.notify_all()


class Results[Result]:
    """The latest few. Thirty visitors who ask for the same one wait for one answer."""

    def __init__(self, size: int) -> None:
        self._known: LRUCache[Hashable, Result] = LRUCache(size)
        self._making: WeakValueDictionary[Hashable, Lock] = WeakValueDictionary()
        self._lock = Lock()

    def get(self, key: Hashable, make: Callable[[], Result]) -> Result:
        with self._lock:
            making = self._making.setdefault(key, Lock())
        while not making.acquire(timeout=PATIENCE):
            progress.wait(1)
        try:
            with self._lock:
                if key in self._known:
                    return self._known[key]
            value = make()
            with self._lock:
                self._known[key] = value
            return value
        finally:
            making.release()
