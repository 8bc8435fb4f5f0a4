"""Progress: bars on standard error, so that results can be piped, or calls to a watcher."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from threading import RLock

from tqdm import tqdm

# Its own lock is a semaphore, which a killed training process would leave behind.
tqdm.set_lock(RLock())


class Watcher:
    """Takes the place of the bars, for a page or for a run's record."""

    def advance(self, task: str, done: int, total: int) -> None:
        """`done` of a task's `total` items are finished."""

    def plot(self, step: int, losses: Sequence[float]) -> None:
        """FVLC's four losses at one step."""

    def wait(self, ahead: int) -> None:
        """The work is waiting its turn, behind so many others."""


_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def track[Item](items: Sequence[Item], task: str, unit: str) -> Iterator[Item]:
    return (item for [item] in in_batches(items, 1, task, unit))


def in_batches[Item](
    items: Sequence[Item], size: int, task: str, unit: str
) -> Iterator[Sequence[Item]]:
    """Yield `items` a batch at a time, while the progress counts single items."""
    watcher, total = _watcher.get(), len(items)
    # Work that is over at once shows no bar.
    with tqdm(
        total=total, desc=task, unit=unit, delay=0.5, mininterval=0.5, disable=bool(watcher)
    ) as bar:
        for start in range(0, total, size):
            if watcher:
                watcher.advance(task, start, total)
            batch = items[start : start + size]
            yield batch
            bar.update(len(batch))


def plot(step: int, losses: Sequence[float]) -> None:
    if watcher := _watcher.get():
        watcher.plot(step, losses)


def wait(ahead: int) -> None:
    if watcher := _watcher.get():
        watcher.wait(ahead)
