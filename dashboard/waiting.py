"""What a visitor sees while they wait: for slow work, or for their turn."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from threading import Lock
from time import monotonic
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

import streamlit as st
from cachetools import LRUCache

from fvlc_core import progress
from fvlc_core.encoders.devices import PATIENCE
from fvlc_core.errors import plain_errors

from . import text

Value = TypeVar("Value")

INTERVAL = 0.3


class _Bar(progress.Watcher):
    def __init__(self) -> None:
        self.place, self._drawn = st.empty(), monotonic()
        self._share, self._task = 0.0, ""

    def advance(self, task: str, done: int, total: int) -> None:
        self._share, self._task = done / total, f"{task}: {done:,} of {total:,}."
        if monotonic() - self._drawn > INTERVAL:
            self._draw(self._task)

    def wait(self, ahead: int) -> None:
        self._draw(f"{self._task} Waiting for the model, behind {text.count(ahead, 'request')}.")

    def _draw(self, words: str) -> None:
        self.place.progress(self._share, words)
        self._drawn = monotonic()


@contextmanager
def progress_bar(bar: _Bar | None = None) -> Iterator[None]:
    bar = bar or _Bar()
    with progress.watched_by(bar), plain_errors():
        try:
            yield
        finally:
            bar.place.empty()


def floating_bar() -> _Bar:
    """It stays in view wherever the page is scrolled to."""
    with st.container(key="floating"):
        return _Bar()


class Results(Generic[Value]):
    """The latest few. Thirty visitors who ask for the same one wait for one answer."""

    def __init__(self, most: int) -> None:
        self._known: LRUCache[Hashable, Value] = LRUCache(most)
        self._making: WeakValueDictionary[Hashable, Lock] = WeakValueDictionary()
        self._lock = Lock()

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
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
