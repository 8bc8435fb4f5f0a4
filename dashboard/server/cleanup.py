"""Freeing what visitors leave behind. Streamlit would wait for others to come and go."""

import asyncio
import gc
from ctypes import CDLL
from platform import libc_ver
from time import monotonic

from . import internals

GRACE_SECONDS = 120  # After this, a tab that comes back has to send its photos again.
INTERVAL = 10


async def keep_clean() -> None:
    gone_since: dict[str, float] = {}
    while True:
        await asyncio.sleep(INTERVAL)
        gone_since = _close_abandoned(gone_since)
        gc.collect()
        # Each thread has a heap of its own in glibc, which would stay at its largest size.
        if libc_ver()[0] == "glibc":
            await asyncio.to_thread(CDLL(None).malloc_trim, 0)


def _close_abandoned(gone_since: dict[str, float]) -> dict[str, float]:
    now = monotonic()
    gone_since = {id: gone_since.get(id, now) for id in internals.disconnected_visitors()}
    for visitor, since in gone_since.items():
        if now - since >= GRACE_SECONDS:
            internals.close_session(visitor)
    return gone_since
