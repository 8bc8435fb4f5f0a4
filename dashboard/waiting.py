"""A progress bar for the slow steps that happen while someone waits."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

import streamlit as st

from fvlc_core.errors import plain_errors
from fvlc_core.progress import Watcher, watched_by

INTERVAL = 0.3


class _Bar(Watcher):
    def __init__(self) -> None:
        self.place, self._drawn = st.empty(), monotonic()

    def advance(self, task: str, done: int, total: int) -> None:
        if monotonic() - self._drawn > INTERVAL:
            self.place.progress(done / total, f"{task}: {done:,} of {total:,}")
            self._drawn = monotonic()


@contextmanager
def progress_bar() -> Iterator[None]:
    bar = _Bar()
    with watched_by(bar), plain_errors():
        try:
            yield
        finally:
            bar.place.empty()
