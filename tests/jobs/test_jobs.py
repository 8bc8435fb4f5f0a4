"""Runs on real workers, which are killed, starved and cancelled."""

import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

import fvlc_core as fvlc
from fvlc_core.config import Options
from fvlc_core.data.datasets import read_dataset
from fvlc_core.data.photos import ClassNames
from fvlc_core.jobs import queue
from fvlc_core.models.card import read_card
from tests import tiny
from tests.chromium import free_port
from tests.conftest import GALLERY, ROOT, SHIPPED, STORED

VOCABULARY = {"": tiny.CONCEPTS}
OPTIONS = Options.of(encoder="tiny", steps=30, most_pairs=40)
INITDB = next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None) or shutil.which("initdb")


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Still not so. The runs are: {queue.statuses()}"
        time.sleep(0.1)
    return result


def ended(run):
    until(lambda: not queue.status_of(run).is_active)
    return queue.status_of(run)


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


class Crew:
    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack

    def start(self, *command, shard=512):
        env = {"SPY": str(self.folder), "SHARD": str(shard), "OMP_NUM_THREADS": "1"}
        script = [sys.executable, ROOT / "tests" / "spied.py", *(command or ["worker"])]
        process = self.stack.enter_context(subprocess.Popen(script, env=os.environ | env))
        self.stack.callback(process.kill)
        return process

    def order(self, words):
        (self.folder / "order.partial").write_text(words)
        (self.folder / "order.partial").rename(self.folder / "order")

    def waiting(self):
        """The training process, once it has stopped where it was ordered to."""
        until((file := self.folder / "waiting").exists)
        trainer = psutil.Process(int(file.read_text()))
        file.unlink()
        return trainer

    def encoded(self):
        return (self.folder / "encoded").read_text().splitlines()


@pytest.fixture
def crew(tmp_path, fresh_home):
    with ExitStack() as stack:
        yield Crew(tmp_path, stack)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return read_dataset(tiny.write_photos(tmp_path_factory.mktemp("photos"), count=18))


@pytest.fixture
def postgres(monkeypatch):
    if not INITDB:
        pytest.skip("PostgreSQL is not installed")
    user, port = "nobody" if os.getuid() == 0 else None, free_port()
    with TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *flags):
            command = [Path(INITDB).resolve().with_name(program), "-D", f"{folder}/db", *flags]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        run("initdb", "--username=fvlc", "--auth=trust", "--encoding=UTF8", "--no-sync")
        run("pg_ctl", "start", "--wait", "-o", f"-h 127.0.0.1 -p {port} -k {folder}")
        monkeypatch.setenv("FVLC_DATABASE_URL", f"postgresql://fvlc@127.0.0.1:{port}/postgres")
        yield
        run("pg_ctl", "stop", "--mode=immediate")


def test_a_run_outlives_every_kill_and_gives_the_same_model(crew, photos, tmp_path, monkeypatch):
    run = queue.submit("pets", photos, VOCABULARY, OPTIONS)
    assert queue.status_of(run).state == "Queued"
    serve = "serve", "--port", str(free_port()), "--no-browser"

    crew.order("Encoding photos: wait")
    server, trainer = crew.start(*serve), crew.waiting()
    assert trainer.nice() > trainer.parent().nice()
    crew.order("Training FVLC: wait")
    trainer.parent().kill()  # The worker, which the server starts again.
    until(lambda: is_gone(trainer))

    trainer = crew.waiting()
    family = psutil.Process(server.pid).children(recursive=True)
    crew.order("Encoding perturbed: wait")
    server.kill()
    until(lambda: all(map(is_gone, family)))

    crew.start()
    crew.waiting().kill()
    assert ended(run).state == "Finished"
    assert len(crew.encoded()) == len(set(crew.encoded())) > 54
    assert len(run.progress().losses) == OPTIONS.steps
    resumed = read_card(run.model_folder).weights_sha256

    monkeypatch.setenv("FVLC_HOME", str(tmp_path / "undisturbed"))
    crew.start()
    again = queue.submit("pets", photos, VOCABULARY, OPTIONS)
    assert ended(again).state == "Finished"
    assert read_card(again.model_folder).weights_sha256 == resumed


def test_a_run_that_fails_or_is_cancelled_harms_nothing_and_can_be_retried(crew, photos):
    crew.order("Training FVLC: fill the disk")
    worker, run = crew.start(), queue.submit("../a b", photos, VOCABULARY, OPTIONS)
    assert ended(run).reason.startswith("The disk is full")
    crew.order("Training FVLC: die")
    queue.retry(run)
    assert "killed 2 times, most likely because it ran out of memory" in ended(run).reason

    crew.order("Training FVLC: wait")
    queue.retry(run)
    trainer = crew.waiting()
    with pytest.raises(fvlc.FvlcError, match="Cancel the run"):
        queue.delete(run)
    queue.cancel(run)
    until(lambda: is_gone(trainer))
    assert (ended(run).state, fvlc.list_models()) == ("Cancelled", SHIPPED)

    queue.retry(run)
    second = queue.submit("a-b", ClassNames.of(["cat", "moose"]), None, Options(steps=5))
    assert [ended(run).state, ended(second).state, worker.poll()] == ["Finished", "Finished", None]
    assert fvlc.list_models()[len(SHIPPED) :] == ["a-b-2", "a-b"]
    assert fvlc.load("a-b-2").explain([GALLERY / "moose.jpg"])[0].label == "moose"
    queue.delete(run, keep_model=True)
    queue.delete(second)
    assert (queue.statuses(), fvlc.list_models()) == ([], [*SHIPPED, "a-b"])
    assert fvlc.load("a-b").explain([tiny.photo("blue", 0)])[0].label == "sea"


@pytest.fixture
def small_disk(fresh_home):
    fresh_home.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=130m", "tmpfs", fresh_home]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("this user may not mount a file system")
    yield fresh_home
    subprocess.run(["umount", "--lazy", fresh_home], check=True)


def test_a_run_goes_on_after_something_else_has_filled_the_disk(small_disk, crew, photos):
    crew.order("Training FVLC: wait")
    crew.start()
    run, trainer = queue.submit("x", photos, VOCABULARY, OPTIONS), crew.waiting()
    with pytest.raises(OSError, match="No space"), (small_disk / "filler").open("wb", 0) as filler:
        while True:
            filler.write(bytes(4096))
    trainer.send_signal(signal.SIGUSR1)
    until(lambda: is_gone(trainer))
    until((crew.folder / "stranded").exists)  # The worker could not record the failure.
    paused = queue.status_of(run)
    assert (paused.state, paused.reason[:16]) == ("Paused", "The disk is full")
    (small_disk / "filler").unlink()
    assert ended(run).state == "Finished"


def test_a_run_that_is_cancelled_in_a_shard_takes_no_other(crew, photos):
    crew.order("Encoding photos: wait")
    crew.start(shard=40)
    run, trainer = queue.submit("pets", photos, VOCABULARY, OPTIONS), crew.waiting()
    queue.cancel(run)
    until(lambda: is_gone(trainer))
    time.sleep(2)  # For the run to learn what became of its shard.
    assert queue.status_of(run).state == "Cancelled"
    assert sum("takes shard" in line for line in run.log()) == 1


def test_two_workers_share_the_shards_and_one_takes_over(postgres, crew, photos, fresh_home):
    workers = [crew.start(shard=14) for _ in range(2)]
    until(lambda: len(queue.workers()) == 2)
    crew.order("Training FVLC: wait")
    run = queue.submit("pets", photos, VOCABULARY, OPTIONS)
    trainer = crew.waiting()
    names = {line.split()[2] for line in run.log() if "takes shard" in line}
    assert names == {worker.name for worker in queue.workers()}
    killed = run.progress().worker
    trainer.parent().kill()
    assert ended(run).state == "Finished"
    assert {killed, run.progress().worker} == names
    assert [worker.poll() for worker in workers].count(None) == 1
    assert len(crew.encoded()) == len(set(crew.encoded()))
    assert not list(fresh_home.glob("*.sqlite"))
    assert fvlc.load("pets").explain([tiny.photo("green", 0)])[0].label == "leaf"


def test_runs_that_release_0_1_0_left_unfinished_are_finished(crew, fresh_home):
    shutil.copytree(STORED / "format-1" / "home" / "datasets", fresh_home / "datasets")
    shutil.copytree(STORED / "format-1" / "unfinished", fresh_home, dirs_exist_ok=True)
    os.utime(fresh_home / "workers" / "vm.json", (0, 0))  # Its worker is long dead.
    before = queue.statuses()
    assert [status.state for status in before] == ["Queued", "Paused"]
    worker = crew.start()
    assert [ended(status.run).state for status in before] == ["Finished", "Finished"]
    queued, resumed = (read_card(status.run.model_folder) for status in before)
    assert (queued.weights_sha256, queued.seed) == (resumed.weights_sha256, 3)
    assert not any("libtorch" in part.path for part in psutil.Process(worker.pid).memory_maps())
