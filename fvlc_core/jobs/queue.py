"""The queue of runs, and the roster of the workers that take them.

A run is a DBOS workflow in the job database. A worker is a file that it touches every second.
"""

import os
import shutil
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import count
from multiprocessing import get_context, parent_process
from multiprocessing.process import BaseProcess
from pathlib import Path
from pkgutil import resolve_name
from threading import Event, Thread
from time import time
from typing import Literal
from uuid import uuid4

import msgspec
import sqlalchemy as sql
from dbos import (
    DBOSClient,
    DBOSPortableJSONSerializer,
    WorkflowStatus,
    run_dbos_database_migrations,
)
from filelock import BaseFileLock, FileLock, Timeout

from fvlc_core import storage
from fvlc_core.config import Options
from fvlc_core.data.photos import TrainingSet
from fvlc_core.errors import FvlcError, plain_errors
from fvlc_core.imports import collect_seldom
from fvlc_core.jobs.runs import FITTING, PHOTOS, Run, RunConcepts, all_runs
from fvlc_core.models.records import delete_model
from fvlc_core.models.registry import name_of, pointer_file
from fvlc_core.storage import (
    check_room,
    file_name,
    patiently,
    read_whole,
    remove,
    write_json,
    write_lock,
    write_whole,
)

APPLICATION = "fvlc-studio"
# Fixed, or interrupted runs would stay pending after an upgrade. Raise it if the steps change.
VERSION = "1"
SERIALIZER = DBOSPortableJSONSerializer()
TRAIN = "train"

MAX_PAUSE_SECONDS = 60  # Before a worker that keeps failing is started again.
SILENT_SECONDS = 15  # After so long with no heartbeat, a worker counts as dead.
LISTED_SECONDS = 24 * 3600  # How long the Train page still lists a dead one.
# How long a worker keeps its encoder loaded after its last work, or the last sign of some.
WARM_SECONDS = 600

State = Literal["Queued", "Running", "Paused", "Finished", "Failed", "Cancelled"]


@dataclass(frozen=True)
class Status:
    run: Run
    state: State
    reason: str = ""
    attempt: str = ""  # The id of its latest workflow.

    @property
    def is_active(self) -> bool:
        return self.state in ("Queued", "Running", "Paused")


def submit(name: str, data: TrainingSet, concepts: RunConcepts, options: Options) -> Run:
    worker_for(options.device)
    with plain_errors():
        _enqueue(run := Run.create(name, data, concepts, options))
    return run


def statuses() -> list[Status]:
    if not (runs := all_runs()):
        return []
    with reachable():
        attempts = _client().list_workflows(name=TRAIN, load_input=False)
    latest = {attempt.workflow_id.partition("/")[0]: attempt for attempt in attempts}
    live = {worker.name for worker in workers() if worker.alive}
    return [_status(run, latest.get(run.id), live) for run in runs]


def status_of(run: Run) -> Status:
    if status := next((status for status in statuses() if status.run == run), None):
        return status
    raise FvlcError("That run has been deleted.")


def cancel(run: Run) -> None:
    if (status := status_of(run)).is_active:
        with reachable():
            _client().cancel_workflow(status.attempt, cancel_children=True)


def retry(run: Run) -> None:
    """Start again. What was encoded is in the cache, so it soon reaches where it stopped."""
    if status_of(run).state in ("Failed", "Cancelled"):
        if not (run.folder / PHOTOS).exists():
            raise FvlcError("This run's photos have been deleted. Start a new run.")
        with suppress(OSError):
            remove(run.folder / "progress" / f"{FITTING}.json")
        _enqueue(run)


def delete(run: Run, keep_model: bool = False) -> None:
    if status_of(run).is_active:
        raise FvlcError("Cancel the run before you delete it.")
    if (name := name_of(run.model_folder)) and keep_model:
        # It is listed throughout, since a folder comes before a pointer of the same name.
        with write_lock():
            patiently(lambda: run.model_folder.rename(storage.trained_models() / name))
            remove(pointer_file(name))
    elif name:
        delete_model(name)
    patiently(lambda: shutil.rmtree(run.folder))
    with reachable():
        for attempt in _client().list_workflows(name=TRAIN, workflow_id_prefix=run.id):
            _client().delete_workflow(attempt.workflow_id, delete_children=True)


def _enqueue(run: Run) -> None:
    device = run.request.options.device
    kind = worker.kind if (worker := worker_for(device)) and device != "cpu" else "cpu"
    with reachable():
        _client().enqueue(
            {
                "workflow_name": TRAIN,
                "queue_name": queue_names(kind)[0],
                "workflow_id": f"{run.id}/{uuid4().hex}",
                "app_version": VERSION,
            },
            run.id,
            kind,
        )


def _status(run: Run, attempt: WorkflowStatus | None, live: set[str]) -> Status:
    # The folder has the last word, so a finished run outlasts the database.
    if run.result():
        return Status(run, "Finished")
    if attempt is None:
        return Status(run, "Failed", "The job database no longer holds this run.")
    state: State = "Failed"
    reason = "The worker stopped too many times during this run."
    match attempt.status:
        case "ENQUEUED":
            state, reason = "Queued", "It is waiting for a free worker."
        case "PENDING" if attempt.executor_id in live:
            state, reason = "Running", ""
            try:
                check_room()
            except FvlcError as error:
                state, reason = "Paused", str(error)
        case "PENDING":
            state, reason = "Paused", "Its worker has stopped. It goes on when any worker starts."
        case "CANCELLED":
            state, reason = "Cancelled", ""
        case "SUCCESS" | "ERROR":
            reason = str(attempt.output or attempt.error or "Its result has been deleted.")
    return Status(run, state, reason, attempt.workflow_id)


def url() -> str:
    return storage.database("jobs")


def queue_names(kind: str) -> tuple[str, str]:
    """For runs and for shards. A kind of device has its own, so a CPU takes no GPU's work."""
    return f"runs-{kind}", f"shards-{kind}"


@contextmanager
def reachable() -> Iterator[None]:
    try:
        yield
    except sql.exc.DBAPIError as error:
        raise FvlcError(f"The job database failed: {str(error.orig).splitlines()[0]}") from error


def check() -> None:
    """DBOS itself would wait for the database without end."""
    with reachable():
        sql.create_engine(url(), poolclass=sql.NullPool).connect().close()


def _client() -> DBOSClient:
    return _connect(url())


@cache
def _connect(url: str) -> DBOSClient:
    check()
    run_dbos_database_migrations(url)
    return DBOSClient(
        system_database_url=url,
        serializer=SERIALIZER,
        application_name=APPLICATION,
        retry_connection_errors=False,
    )


class Worker(msgspec.Struct):
    """An entry in the roster."""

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
        write_json(_roster() / f"{self.name}.json", self)

    def beat(self) -> float:
        """The time, by the clock of the shared folder. A touch works on a full disk too."""
        file = _roster() / f"{self.name}.json"
        if not file.exists():
            self.announce()
        file.touch()
        return file.stat().st_mtime


def workers(now: float | None = None) -> list[Worker]:
    found = []
    for file in sorted(_roster().glob("[!.]*.json")):
        with suppress(OSError, msgspec.DecodeError):
            worker = msgspec.json.decode(read_whole(file), type=Worker)
            worker.silence = (now or time()) - file.stat().st_mtime
            found.append(worker)
    return found


def worker_for(device: str) -> Worker | None:
    """The best live worker for a device. Only a run that any could take may wait for one."""
    live = sorted((w for w in workers() if w.alive), key=lambda worker: worker.kind == "cpu")
    suited = [worker for worker in live if device in ("auto", worker.kind)]
    if device == "cpu":  # Any worker has one.
        suited = suited or live
    if not suited and device not in ("auto", "cpu"):
        present = ", ".join(dict.fromkeys([*(worker.kind for worker in live), "cpu"]))
        raise FvlcError(f"No worker has the device {device!r}. They have: {present}.")
    return next(iter(suited), None)


def claim_name() -> tuple[str, BaseFileLock]:
    """This machine's first name that is not in use, so a restarted worker finds its own runs."""
    _roster().mkdir(parents=True, exist_ok=True)
    host = file_name(socket.gethostname())
    for number in count(1):
        name = host if number == 1 else f"{host}.{number}"
        lock = FileLock(_roster() / f"{name}.lock")
        with suppress(Timeout):
            # One that is on its way out gets a moment to let go.
            lock.acquire(timeout=1)
            return name, lock
    raise AssertionError


def expect(encoder: str) -> None:
    """Say that a run may come soon, so that the workers load its encoder meanwhile."""
    if expected(within=WARM_SECONDS / 10) != encoder:
        with suppress(OSError):  # On a full disk, the page must still offer to delete things.
            write_whole(_roster() / "expected", encoder.encode())


def expected(within: float) -> str | None:
    with suppress(OSError):
        if time() - (file := _roster() / "expected").stat().st_mtime < within:
            return read_whole(file).decode()
    return None


def _roster() -> Path:
    return storage.home() / "workers"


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
            pause = min(2 * pause, MAX_PAUSE_SECONDS) if (process.exitcode or 0) > 0 else 1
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
