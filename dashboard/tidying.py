"""Freeing what visitors leave behind. Streamlit would wait for others to come and go."""

import asyncio
import gc
from ctypes import CDLL
from platform import libc_ver
from time import monotonic

from streamlit.runtime import Runtime

GRACE_SECONDS = 120  # A phone that was locked comes back to its photo within this.
INTERVAL = 10


async def keep_tidy() -> None:
    gone_since: dict[str, float] = {}
    while True:
        await asyncio.sleep(INTERVAL)
        gone_since = _close_abandoned(gone_since)
        gc.collect()
        # Each thread has a heap of its own in glibc, which would stay at its largest size.
        if libc_ver()[0] == "glibc":
            await asyncio.to_thread(CDLL(None).malloc_trim, 0)


def _close_abandoned(gone_since: dict[str, float]) -> dict[str, float]:
    runtime, now = Runtime.instance(), monotonic()
    sessions = (info.session for info in runtime._session_mgr.list_sessions())
    gone = [session for session in sessions if not runtime.is_active_session(session.id)]
    for session in gone:
        if now - gone_since.get(session.id, now) >= GRACE_SECONDS:
            runtime.close_session(session.id)
            session.session_state.clear()  # Streamlit's loop holds on to the last that it served.
    return {session.id: gone_since.get(session.id, now) for session in gone}
