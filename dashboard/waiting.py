"""What a visitor sees while they wait: for slow work, or for their turn."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

import streamlit as st

from fvlc_core import progress
from fvlc_core.errors import plain_errors

from . import text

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
