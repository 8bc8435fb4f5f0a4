"""Child processes that never outlive their parent, even one that is killed outright."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import get_context, parent_process
from multiprocessing.process import BaseProcess
from pkgutil import resolve_name
from threading import Event, Thread

from fvlc_core.errors import FvlcError
from fvlc_core.imports import collect_seldom

LONGEST_PAUSE = 60


def start(target: str, *arguments: object) -> BaseProcess:
    """The function goes by name, "module:function", so that only the child imports it."""
    process = get_context("spawn").Process(target=_as_child, args=(target, *arguments))
    process.start()
    return process


@contextmanager
def supervised(target: str) -> Iterator[None]:
    """Keep `target` running in a process of its own, started again whenever it ends."""
    leaving = Event()

    def keep_running() -> None:
        pause = 1
        while not leaving.is_set():
            process = start(target)
            while process.is_alive() and not leaving.wait(0.2):
                pass
            process.kill()
            process.join()
            # One that gives up by itself would only give up again at once.
            pause = min(2 * pause, LONGEST_PAUSE) if (process.exitcode or 0) > 0 else 1
            leaving.wait(pause)

    (keeper := Thread(target=keep_running, daemon=True)).start()
    try:
        yield
    finally:
        leaving.set()
        keeper.join()


def _as_child(target: str, *arguments: object) -> None:
    def follow_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    collect_seldom()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C is for the parent to answer.
    Thread(target=follow_parent, daemon=True).start()
    try:
        resolve_name(target)(*arguments)
    except FvlcError as error:
        print(f"fvlc: {error}", file=sys.stderr, flush=True)
        os._exit(2)
