"""How many visitors are served at once. The rest wait outside, which costs almost nothing."""

from threading import Lock
from time import monotonic

import streamlit as st

from .. import text
from . import access
from .internals import is_connected, visitor_id

IDLE_SECONDS = 120  # After this, a seat can go to someone who is waiting.
RETRY_SECONDS = 15


class Room:
    def __init__(self) -> None:
        self.seats = 0
        self._last_seen: dict[str, float] = {}
        self._lock = Lock()

    def __len__(self) -> int:
        with self._lock:
            return len(self._seated())

    def admits(self, visitor: str) -> bool:
        with self._lock:
            self._last_seen = self._seated()
            if visitor in self._last_seen or len(self._last_seen) < self.seats:
                self._last_seen[visitor] = monotonic()
            return visitor in self._last_seen

    def _seated(self) -> dict[str, float]:
        since = monotonic() - IDLE_SECONDS
        return {
            id: seen for id, seen in self._last_seen.items() if seen > since and is_connected(id)
        }


ROOM = Room()


def has_a_seat() -> bool:
    return access.is_owner() or ROOM.admits(visitor_id())


def wait_outside() -> None:
    st.fragment(_knock, run_every=RETRY_SECONDS)()


def _knock() -> None:
    if has_a_seat():
        st.rerun()
    text.lead(
        "The room is full just now.",
        f"This server takes {text.count(ROOM.seats, 'visitor')} at a time. Keep this page open, "
        "and it will let you in as soon as there is a seat.",
    )
