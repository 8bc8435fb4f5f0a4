"""A worker: takes runs and shards from the queues, and those of any worker that has died."""

import os
from collections import Counter
from contextlib import suppress
from logging import LogRecord
from threading import Event, Thread, Timer
from time import sleep

from dbos import DBOS
from dbos import error as dbos_errors

from fvlc_core.errors import FvlcError
from fvlc_core.jobs import database, roster
from fvlc_core.jobs.records import Run
from fvlc_core.jobs.roster import Worker
from fvlc_core.jobs.trainer import Trainer
from fvlc_core.storage import check_room

MOST_RECOVERIES = 10
POLLING_SECONDS = 0.25
TIMINGS, IDLE_SECONDS = 10, 3

# DBOS finds workflows by name, so what they work with belongs to the process.
_trainer = Trainer()
_worker = Worker("", "cpu", "")
_stranded = Event()


@DBOS.workflow(name=database.TRAIN, max_recovery_attempts=MOST_RECOVERIES)
def train(run_id: str, kind: str) -> str:
    """Each workflow and step returns why it failed, or nothing."""
    _, queue = database.queues(kind)
    shards = [DBOS.enqueue_workflow(queue, encode, run_id, n) for n in range(count_shards(run_id))]
    for shard in shards:
        try:
            failure = shard.get_result(polling_interval_sec=POLLING_SECONDS)
        except Exception as error:  # It raised, or its worker stopped too many times.
            failure = f"Encoding the photos failed: {error}"
        if failure:
            DBOS.cancel_workflows([other.workflow_id for other in shards])
            return failure
    return perform("jobs.tasks:fit", run_id)


@DBOS.workflow(name="encode", max_recovery_attempts=MOST_RECOVERIES)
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
    database.check()
    _worker.device, _worker.hardware = _trainer.call("encoders.devices:identify", device)
    _worker.name, lock = roster.claim_name()
    _worker.announce()
    _launch()
    if announce:
        print(f"{_worker.name} takes runs on {_worker.hardware}. Ctrl+C stops it.", flush=True)
    # The process that named the device holds torch. It stays only if work comes at once.
    Timer(IDLE_SECONDS, _trainer.stop, [IDLE_SECONDS]).start()
    Thread(target=_keep_warm, daemon=True).start()
    with lock, suppress(KeyboardInterrupt):
        while True:
            with suppress(OSError, FvlcError), database.reachable():
                _recover()
            sleep(1)
    # At once, and recording nothing: a run in hand is then taken up again, as after a kill.
    os._exit(130)


def _recover() -> None:
    """Queue again the work of dead workers, and this one's own that a full disk cut off."""
    dead = [other.name for other in roster.workers(_worker.beat()) if not other.alive]
    if dead and DBOS.list_workflows(executor_id=dead, status="PENDING", limit=1):
        DBOS.recover_workflows(dead)
    if _stranded.is_set():
        check_room()
        _stranded.clear()
        DBOS.recover_workflows([_worker.name])


def _launch() -> None:
    DBOS(
        config={
            "name": database.APPLICATION,
            "system_database_url": database.url(),
            "application_version": database.VERSION,
            "executor_id": _worker.name,
            "serializer": database.SERIALIZER,
            "log_level": "ERROR",
        }
    )
    queues = [queue for kind in {"cpu", _worker.kind} for queue in database.queues(kind)]
    DBOS.listen_queues(queues)
    DBOS.logger.addFilter(_notice)
    DBOS.launch()
    for queue in queues:
        DBOS.register_queue(queue, worker_concurrency=1, polling_interval_sec=POLLING_SECONDS)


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
        if not (encoder := roster.expected(within=roster.WARM_SECONDS)):
            _trainer.stop(if_idle_for=roster.WARM_SECONDS)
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
