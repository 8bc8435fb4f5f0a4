"""Runs as the dashboard handles them: queued, watched, cancelled, retried and deleted."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Literal
from uuid import uuid4

from dbos import DBOSClient, WorkflowStatus, run_dbos_database_migrations

from fvlc_core import settings
from fvlc_core.data.material import Material
from fvlc_core.errors import FvlcError, plain_errors
from fvlc_core.jobs import database
from fvlc_core.jobs.given import Given
from fvlc_core.jobs.records import FITTING, Run, all_runs
from fvlc_core.jobs.roster import Worker, workers
from fvlc_core.models.registry import name_of, pointer_file
from fvlc_core.models.removal import delete_model
from fvlc_core.options import Options
from fvlc_core.storage import check_room, patiently, remove, write_lock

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


def submit(name: str, material: Material, concepts: Given, options: Options) -> Run:
    worker_for(options.device)
    with plain_errors():
        _enqueue(run := Run.create(name, material, concepts, options))
    return run


def worker_for(device: str) -> Worker | None:
    """The best live worker for a device. Only a run that any could take may wait for one."""
    live = sorted((w for w in workers() if w.alive), key=lambda worker: worker.kind == "cpu")
    suited = [w for w in live if device in ("auto", w.kind)] or live * (device == "cpu")
    if not suited and device not in ("auto", "cpu"):
        present = ", ".join(dict.fromkeys([*(worker.kind for worker in live), "cpu"]))
        raise FvlcError(f"No worker has the device {device!r}. They have: {present}.")
    return next(iter(suited), None)


def statuses() -> list[Status]:
    if not (runs := all_runs()):
        return []
    with database.reachable():
        attempts = _client().list_workflows(name=database.TRAIN, load_input=False)
    latest = {attempt.workflow_id.partition("/")[0]: attempt for attempt in attempts}
    live = {worker.name for worker in workers() if worker.alive}
    return [_status(run, latest.get(run.id), live) for run in runs]


def status_of(run: Run) -> Status:
    if status := next((status for status in statuses() if status.run == run), None):
        return status
    raise FvlcError("That run has been deleted.")


def cancel(run: Run) -> None:
    if (status := status_of(run)).is_active:
        with database.reachable():
            _client().cancel_workflow(status.attempt, cancel_children=True)


def retry(run: Run) -> None:
    """Start again. What was encoded is in the cache, so it soon reaches where it stopped."""
    if status_of(run).state in ("Failed", "Cancelled"):
        if not (run.folder / "photos.json").exists():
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
            patiently(lambda: run.model_folder.rename(settings.trained_models() / name))
            remove(pointer_file(name))
    elif name:
        delete_model(name)
    patiently(lambda: shutil.rmtree(run.folder))
    with database.reachable():
        for attempt in _client().list_workflows(name=database.TRAIN, workflow_id_prefix=run.id):
            _client().delete_workflow(attempt.workflow_id, delete_children=True)


def _enqueue(run: Run) -> None:
    device = run.request.options.device
    kind = worker.kind if (worker := worker_for(device)) and device != "cpu" else "cpu"
    with database.reachable():
        _client().enqueue(
            {
                "workflow_name": database.TRAIN,
                "queue_name": database.queues(kind)[0],
                "workflow_id": f"{run.id}/{uuid4().hex}",
                "app_version": database.VERSION,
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


def _client() -> DBOSClient:
    return _connect(database.url())


@cache
def _connect(url: str) -> DBOSClient:
    database.check()
    run_dbos_database_migrations(url)
    return DBOSClient(
        system_database_url=url,
        serializer=database.SERIALIZER,
        application_name=database.APPLICATION,
        retry_connection_errors=False,
    )
