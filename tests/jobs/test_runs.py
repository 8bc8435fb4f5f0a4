"""Runs and their tasks, with no worker."""

import numpy as np
import pytest
import torch

import fvlc_core as fvlc
from fvlc_core.config import Options
from fvlc_core.data.datasets import read_dataset
from fvlc_core.data.photos import ClassNames
from fvlc_core.encoders import pretrained
from fvlc_core.errors import plain_errors
from fvlc_core.jobs import queue, runs, tasks
from fvlc_core.models.card import read_card
from tests import tiny
from tests.chromium import free_port

NAMES, OPTIONS = ClassNames.of(["cat", "moose"]), Options()


def test_a_run_with_a_teacher_gives_the_model_that_python_does(colours, fresh_home, monkeypatch):
    student = fvlc.make_encoder(tiny.network(seed=1), tiny.SIDE)
    monkeypatch.setitem(pretrained._registered, "student", lambda: student)
    settings = {"encoder": "student", "teacher": "tiny", "steps": 1}
    data, options, worker = read_dataset(colours), Options(**settings), queue.Worker("", "cpu", "")
    run = runs.Run.create("taught", data, {"": tiny.CONCEPTS}, options)
    encoder = pretrained.load_encoder("student", "cpu")

    taught = tasks.count_encodings(data, encoder, options)
    alone = tasks.count_encodings(data, encoder, Options(encoder="student", teacher="student"))
    assert taught - alone == len(data.examples)
    tasks.encode_shard(run.id, 0, worker)
    assert tasks.count_encodings(data, encoder, options) == 0

    tasks.fit(run.id, worker)
    card = read_card(run.model_folder)
    assert card.teacher == "tiny" and "3 classes" in "".join(run.log())
    model = fvlc.train(colours, fresh_home / "direct", concepts=tiny.CONCEPTS, **settings)
    assert model.card.weights_sha256 == card.weights_sha256


@pytest.mark.parametrize("allocate", [np.ones, torch.ones])
def test_memory_that_is_refused_is_a_plain_reason(allocate):
    with pytest.raises(fvlc.FvlcError, match="ran out of memory"), plain_errors():
        allocate(2**55)


def test_a_run_goes_to_a_gpu_and_an_absent_device_is_refused(fresh_home):
    queue.Worker("web", "cpu", "2 CPU cores").announce()
    with pytest.raises(fvlc.FvlcError, match=r"No worker has the device 'cuda'\. They have: cpu"):
        queue.submit("x", NAMES, None, Options(device="cuda"))
    queue.Worker("lab", "cuda:1", "A GPU").announce()
    for device in ("auto", "cpu"):
        queue.submit(device, NAMES, None, Options(device=device))
    assert [w.queue_name for w in queue._client().list_workflows()] == ["runs-cuda", "runs-cpu"]


def test_a_run_that_cannot_be_read_hides_no_other(fresh_home, caplog):
    old, newer, cut = (runs.Run.create("x", NAMES, None, OPTIONS) for _ in range(3))
    (newer.folder / "request.json").write_text('{"format_version": 2}')
    (cut.folder / "request.json").write_text("{")
    assert [(status.run, status.state) for status in queue.statuses()] == [(old, "Failed")]
    assert "newer format" in caplog.text
    assert "missing or damaged" in caplog.text


def test_a_database_that_does_not_answer_is_one_sentence(fresh_home, monkeypatch):
    monkeypatch.setenv("FVLC_DATABASE_URL", f"postgresql://me:secret@127.0.0.1:{free_port()}/db")
    with pytest.raises(fvlc.FvlcError, match="job database failed") as raised:
        queue.submit("x", NAMES, None, OPTIONS)
    assert "secret" not in str(raised.value)


def test_a_runs_time_is_that_of_its_busiest_worker_and_leaves_out_any_wait(fresh_home):
    run = runs.Run.create("timed", NAMES, None, OPTIONS)
    assert run.seconds_worked() == 0
    for part, worker, seconds in ("shard-0", "a", 5), ("shard-1", "b", 7), (runs.FITTING, "a", 4):
        run.report(part, runs.Progress(worker, seconds=seconds))
    assert run.seconds_worked() == 9
