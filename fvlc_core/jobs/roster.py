"""Which workers there are. Each keeps a file in the home folder, and touches it as a heartbeat."""

import socket
from contextlib import suppress
from itertools import count
from pathlib import Path
from time import time

import msgspec
from filelock import BaseFileLock, FileLock, Timeout

from fvlc_core import settings
from fvlc_core.storage import file_name, read_whole, write_json, write_whole

SILENT_SECONDS = 15
LISTED_SECONDS = 24 * 3600
# How long a worker keeps its encoder loaded after its last work, or the last sign of some.
WARM_SECONDS = 600


class Worker(msgspec.Struct):
    name: str
    device: str  # As torch names it.
    hardware: str
    speeds: dict[str, float] = {}  # Images a second, for each encoder that it has tried.
    silence: float = 0  # Seconds since its last heartbeat.

    @property
    def kind(self) -> str:
        return self.device.partition(":")[0]

    @property
    def alive(self) -> bool:
        return self.silence < SILENT_SECONDS

    def announce(self) -> None:
        write_json(_folder() / f"{self.name}.json", self)

    def beat(self) -> float:
        """The time, by the clock of the shared folder. A touch works on a full disk too."""
        file = _folder() / f"{self.name}.json"
        if not file.exists():
            self.announce()
        file.touch()
        return file.stat().st_mtime


def workers(now: float | None = None) -> list[Worker]:
    found = []
    for file in sorted(_folder().glob("[!.]*.json")):
        with suppress(OSError, msgspec.DecodeError):
            worker = msgspec.json.decode(read_whole(file), type=Worker)
            worker.silence = (now or time()) - file.stat().st_mtime
            found.append(worker)
    return found


def claim_name() -> tuple[str, BaseFileLock]:
    """This machine's first name that is not in use, so a restarted worker finds its own runs."""
    _folder().mkdir(parents=True, exist_ok=True)
    host = file_name(socket.gethostname())
    for number in count(1):
        name = host if number == 1 else f"{host}.{number}"
        lock = FileLock(_folder() / f"{name}.lock")
        with suppress(Timeout):
            # One that is on its way out gets a moment to let go.
            lock.acquire(timeout=1)
            return name, lock
    raise AssertionError


def expect(encoder: str) -> None:
    """Say that a run may come soon, so that the workers load its encoder meanwhile."""
    if expected(within=WARM_SECONDS / 10) != encoder:
        with suppress(OSError):  # On a full disk, the page must still offer to delete things.
            write_whole(_folder() / "expected", encoder.encode())


def expected(within: float) -> str | None:
    with suppress(OSError):
        if time() - (file := _folder() / "expected").stat().st_mtime < within:
            return read_whole(file).decode()
    return None


def _folder() -> Path:
    return settings.home() / "workers"
