"""A worker: takes runs and shards from the queues, and those of any worker that has died.

It holds no torch. The work is done by its trainer, a child process of low priority, which can die
or be killed and harm nothing.
"""

import os
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from logging import LogRecord
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from pkgutil import resolve_name
from threading import Event, RLock, Thread, Timer
from time import monotonic, sleep
from typing import Any

from dbos import DBOS
from dbos import error as dbos_errors

from fvlc_core.errors import SAVE_MEMORY, FvlcError, plain_errors
from fvlc_core.jobs import queue
from fvlc_core.jobs.queue import Worker
from fvlc_core.jobs.runs import Run
from fvlc_core.storage import check_room

ATTEMPTS = 3  # At one task, by a trainer that keeps being killed.
MAX_RECOVERIES = 10  # Of one run, from workers that have died.
TIMINGS = 10  # Of an encoder's speed.
POLLING_SECONDS = 0.25
IDLE_SECONDS = 3
BELOW_NORMAL_PRIORITY_CLASS = 0x4000  # Windows's own name for it.


class Trainer:
    """Started on first use, and kept, so that the next task finds its encoder loaded."""

    def __init__(self) -> None:
        self.last_used = monotonic()
        self._child: tuple[BaseProcess, Connection] | None = None
        self._lock = RLock()

    def call(self, task: str, *arguments: object, wanted: Callable[[], bool] = lambda: True) -> Any:
        """Run a function while it is `wanted`. It goes by name, so the worker holds no torch."""
        with self._lock:
            for _ in range(ATTEMPTS):
                try:
                    return self._attempt(task, arguments, wanted)
                except EOFError, ConnectionError:
                    self.stop()
                except FvlcError:
                    self.stop()  # What it holds may be the very memory that ran out.
                    raise
                finally:
                    self.last_used = monotonic()
        raise FvlcError(
            f"The training process was killed {ATTEMPTS} times, most likely because it ran out of "
            f"memory. {SAVE_MEMORY}"
        )

    def stop(self, if_idle_for: float = 0) -> None:
        with self._lock:
            if self._child and monotonic() - self.last_used >= if_idle_for:
                (process, pipe), self._child = self._child, None
                process.kill()
                process.join()
                pipe.close()

    def _attempt(self, task: str, arguments: object, wanted: Callable[[], bool]) -> Any:
        if not self._child:
            ours, theirs = Pipe()
            with theirs:
                self._child = queue.start(f"{__name__}:serve", theirs), ours
        _, pipe = self._child
        pipe.send((task, arguments))
        while not pipe.poll(0.3):
            if not wanted():
                raise FvlcError("It was cancelled.")
        result, failure = pipe.recv()
        if failure:
            raise FvlcError(failure)
        return result


def serve(pipe: Connection) -> None:
    """The trainer's own loop."""
    _give_way()
    with suppress(EOFError):
        while True:
            task, arguments = pipe.recv()
            try:
                with plain_errors():
                    result = resolve_name(f"fvlc_core.{task}")(*arguments)
                pipe.send((result, ""))
            except FvlcError as error:
                pipe.send((None, str(error)))
            except Exception as error:
                sys.excepthook(*sys.exc_info())
                pipe.send((None, f"Training met a fault: {type(error).__name__}: {error}"))


def _give_way() -> None:
    """To the pages: for the processor and, where Linux must end a process, for memory."""
    if sys.platform == "win32":
        from ctypes import c_void_p, windll

        windll.kernel32.SetPriorityClass(c_void_p(-1), BELOW_NORMAL_PRIORITY_CLASS)
    else:
        os.nice(15)
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")


# DBOS finds workflows by name, so what they work with belongs to the process. Stored runs hold the
# names of the workflows and of their steps, which must therefore stay.
_trainer = Trainer()
_worker = Worker("", "cpu", "")
_stranded = Event()


@DBOS.workflow(name=queue.TRAIN, max_recovery_attempts=MAX_RECOVERIES)
def train(run_id: str, kind: str) -> str:
    """Each workflow and step returns why it failed, or nothing."""
    _, shard_queue = queue.queue_names(kind)
    numbers = range(count_shards(run_id))
    shards = [DBOS.enqueue_workflow(shard_queue, encode, run_id, number) for number in numbers]
    for shard in shards:
        try:
            failure = shard.get_result(polling_interval_sec=POLLING_SECONDS)
        except Exception as error:  # It raised, or its worker stopped too many times.
            failure = f"Encoding the photos failed: {error}"
        if failure:
            DBOS.cancel_workflows([other.workflow_id for other in shards])
            return failure
    return perform("jobs.tasks:fit", run_id)


@DBOS.workflow(name="encode", max_recovery_attempts=MAX_RECOVERIES)
def encode(run_id: str, number: int) -> str:
    return perform("jobs.tasks:encode_shard", run_id, number)


@DBOS.step(name="count_shards")
def count_shards(run_id: str) -> int:
    return Run(run_id).shards


@DBOS.step(name="perform")
def perform(task: str, *arguments: object) -> str:
    def wanted() -> bool:
        status = DBOS.get_workflow_status(str(DBOS.workflow_id))
        return status is not None and status.status != "CANCELLED"

    try:
        _trainer.call(task, *arguments, _worker, wanted=wanted)
    except FvlcError as error:
        return str(error)
    return ""


def work(device: str = "auto", announce: bool = False) -> None:
    queue.check()
    _worker.device, _worker.hardware = _trainer.call("encoders.devices:identify", device)
    _worker.name, lock = queue.claim_name()
    _worker.announce()
    _launch()
    if announce:
        print(f"{_worker.name} takes runs on {_worker.hardware}. Ctrl+C stops it.", flush=True)
    # The process that named the device holds torch. It stays only if work comes at once.
    Timer(IDLE_SECONDS, _trainer.stop, [IDLE_SECONDS]).start()
    Thread(target=_keep_warm, daemon=True).start()
    with lock, suppress(KeyboardInterrupt):
        while True:
            with suppress(OSError, FvlcError), queue.reachable():
                _recover()
            sleep(1)
    # At once, and recording nothing: a run in hand is then taken up again, as after a kill.
    os._exit(130)


def _recover() -> None:
    """Queue again the work of dead workers, and this one's own that a full disk cut off."""
    dead = [other.name for other in queue.workers(_worker.beat()) if not other.alive]
    if dead and DBOS.list_workflows(executor_id=dead, status="PENDING", limit=1):
        DBOS.recover_workflows(dead)
    if _stranded.is_set():
        check_room()
        _stranded.clear()
        DBOS.recover_workflows([_worker.name])


def _launch() -> None:
    DBOS(
        config={
            "name": queue.APPLICATION,
            "system_database_url": queue.url(),
            "application_version": queue.VERSION,
            "executor_id": _worker.name,
            "serializer": queue.SERIALIZER,
            "log_level": "ERROR",
        }
    )
    names = [name for kind in {"cpu", _worker.kind} for name in queue.queue_names(kind)]
    DBOS.listen_queues(names)
    DBOS.logger.addFilter(_notice)
    DBOS.launch()
    for name in names:
        DBOS.register_queue(name, worker_concurrency=1, polling_interval_sec=POLLING_SECONDS)


def _notice(record: LogRecord) -> bool:
    """Reads DBOS's log, and keeps the traceback of a mere cancellation out of it."""
    error = record.exc_info[1] if record.exc_info else None
    # DBOS drops a workflow whose outcome it cannot write, and says so nowhere else.
    if "disk is full" in str(error):
        _stranded.set()
    return not isinstance(error, dbos_errors.DBOSAwaitedWorkflowCancelledError)


def _keep_warm() -> None:
    """Load the encoder while the owner fills in the form, and free its memory afterwards."""
    timings = Counter[str]()
    while True:
        if not (encoder := queue.expected(within=queue.WARM_SECONDS)):
            _trainer.stop(if_idle_for=queue.WARM_SECONDS)
            timings.clear()
        # The pages may be busy on the same cores just now, so the best of a few timings counts.
        elif timings[encoder] < TIMINGS:
            timings[encoder] += 1
            with suppress(FvlcError, OSError):
                speed = _trainer.call("jobs.tasks:warm_up", encoder, _worker)
                _worker.speeds[encoder] = max(speed, _worker.speeds.get(encoder, 0))
                _worker.announce()
            sleep(timings[encoder] / 2)
        sleep(POLLING_SECONDS)
