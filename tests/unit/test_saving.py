"""Naming and saving models: none is mistaken for another, or lost to a race or a kill."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from io import BytesIO
from itertools import count
from multiprocessing import get_context
from pathlib import Path
from threading import Barrier, BrokenBarrierError
from unicodedata import normalize
from unittest.mock import Mock

import pytest

import fvlc_core as fvlc
from fvlc_core import storage
from fvlc_core.cli.main import main
from fvlc_core.config import Options
from fvlc_core.data.photos import ClassNames
from fvlc_core.jobs import queue
from fvlc_core.jobs.runs import FITTING, Progress, Run, reporting
from fvlc_core.models import checkpoint, exchange, registry
from fvlc_core.models.checkpoint import (
    checkpoint_files,
    read_checkpoint,
    write_files,
)
from fvlc_core.models.exchange import export_model, import_model
from fvlc_core.models.records import delete_model
from fvlc_core.models.registry import Sharing, find_model, register, share, sharing_of
from fvlc_core.storage import file_name, write_whole
from tests.conftest import GALLERY, SHIPPED

pytestmark = pytest.mark.usefixtures("fresh_home")

OLD, NEW = (storage.shipped_models() / name for name in ("shortcut", "birds-cbm"))
FILES = ["model.json", "weights.safetensors"]


def digest(model):
    return read_checkpoint(find_model(model)).card.weights_sha256


@pytest.fixture(autouse=True)
def no_trial(monkeypatch):
    """An import would try the model on its encoder. These tests are about names and files."""
    monkeypatch.setattr(exchange, "_try_out", lambda checkpoint: None)


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        ["mend", "birds", "--fine-tune", "--out", "birds", "--overwrite"],
        ["explain", str(GALLERY / "cat.jpg"), "--model", "birds"],
        ["export", "birds"],
        ["evaluate", "birds", "photos"],
        ["tcav", "birds", "photos", "photos"],
    ],
    ids=lambda command: command[0],
)
def test_a_name_that_could_mean_two_models_is_refused(here, command, capsys):
    register(shutil.copytree(OLD, here / "birds"))
    assert main(command) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert "./birds" in line and "listed:birds" in line
    assert digest(here / "birds") == digest(OLD)


def test_each_of_two_models_can_be_named(here):
    shutil.copytree(OLD, here / "birds")
    with pytest.raises(fvlc.FvlcError, match="two models"):
        fvlc.load("birds")
    assert digest("./birds") == digest(Path("birds")) == digest(OLD)
    assert digest("listed:birds") == digest(storage.shipped_models() / "birds")
    assert main(["export", "listed:birds"]) == 0
    assert (here / "birds.fvlc").is_file()


def test_a_folder_of_photos_or_the_listed_model_itself_is_no_second_model(here):
    shutil.copytree(GALLERY, here / "birds")
    register(shutil.copytree(OLD, here / "mine"))
    assert find_model("birds") == storage.shipped_models() / "birds"
    assert digest("mine") == digest(OLD)


def test_managing_a_listed_model_ignores_the_current_folder(here):
    name = import_model(BytesIO(export_model(OLD)), "mine.fvlc")
    shutil.copytree(NEW, here / name)
    share(name, Sharing.PUBLISHED)
    assert sharing_of(name) == Sharing.PUBLISHED
    delete_model(name)
    assert (fvlc.list_models(), digest(name)) == (SHIPPED, digest(NEW))


@pytest.mark.parametrize("how", ["import", "register"])
def test_models_of_one_name_that_arrive_at_once_are_all_kept(how, tmp_path, monkeypatch):
    folders = [shutil.copytree(f, tmp_path / f.name / "same") for f in (OLD, NEW)]
    barrier, listed = Barrier(2), registry.model_folders

    def in_step():
        """Neither acts on the list until the other has read it too, if the other can."""
        found = listed()
        with suppress(BrokenBarrierError):
            barrier.wait(0.5)
        return found

    def arrive(folder):
        if how == "register":
            return register(folder)
        return import_model(BytesIO(files[folder]), "same.fvlc")

    files = {folder: export_model(f) for folder, f in zip(folders, (OLD, NEW), strict=True)}
    import_model(BytesIO(files[folders[0]]), "warm.fvlc")
    with monkeypatch.context() as patch, ThreadPoolExecutor() as pool:
        patch.setattr(registry, "model_folders", in_step)
        names = list(pool.map(arrive, folders))
    assert sorted(names) == ["same", "same-2"]
    assert [digest(name) for name in names] == [digest(OLD), digest(NEW)]


def test_processes_that_register_at_once_keep_every_model(tmp_path):
    script = """
import sys
from multiprocessing import get_context
from pathlib import Path
from fvlc_core.models.registry import register
print(flush=True), input()
for folder in Path(sys.argv[1]).glob("*/same"):
    register(folder)
"""
    for side in "ab":
        for number in range(15):
            (folder := tmp_path / side / str(number) / "same").mkdir(parents=True)
            shutil.copy(OLD / "model.json", folder)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", script, tmp_path / "a"], **pipes) as first,
        subprocess.Popen([sys.executable, "-c", script, tmp_path / "b"], **pipes) as second,
    ):
        first.stdout.readline(), second.stdout.readline()
        for process in (first, second):
            os.write(process.stdin.fileno(), b"\n")
    assert len(fvlc.list_models()) == len(SHIPPED) + 30


def overwrite_and_be_killed(changes_left, model, folder):
    """Just before a change to any file or folder."""

    def count_down(event, arguments):
        changes = event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir")
        if (changes or (event == "open" and "w" in str(arguments[1]))) and next(changes_left) == 0:
            os.kill(os.getpid(), 9)

    sys.addaudithook(count_down)
    write_files(*model, folder, overwrite=True)


@pytest.mark.filterwarnings("ignore:.*fork")  # A new process would import torch at every step.
def test_a_kill_at_any_step_of_an_overwrite_leaves_a_whole_model(tmp_path):
    found, new = [], checkpoint_files(read_checkpoint(NEW))
    for step in count():
        folder = shutil.copytree(OLD, tmp_path / str(step) / "out")
        arguments = count(step, -1), new, folder
        ended = get_context("fork").Process(target=overwrite_and_be_killed, args=arguments)
        ended.start()
        ended.join()
        found.append(digest(folder))
        write_files(*new, folder, overwrite=True)
        assert sorted(path.name for path in folder.iterdir()) == FILES
        if ended.exitcode == 0:
            break
    assert set(found[:-1]) == {digest(OLD), new[0].weights_sha256}


def test_a_model_that_is_replaced_while_it_is_read_is_not_called_damaged(tmp_path, monkeypatch):
    folder, new = shutil.copytree(OLD, tmp_path / "out"), checkpoint_files(read_checkpoint(NEW))
    waiting = [new]
    read_card = checkpoint.read_card

    def then_replaced(folder):
        card = read_card(folder)
        if waiting:
            write_files(*waiting.pop(), folder, overwrite=True)
        return card

    monkeypatch.setattr(checkpoint, "read_card", then_replaced)
    assert digest(folder) == new[0].weights_sha256


@pytest.mark.parametrize("name", ["बिल्ली", "แมวน้ำ", "பூனை", "café", "ශ්‍රී"])
def test_an_import_is_listed_under_its_files_name_in_any_script(name):
    assert import_model(BytesIO(export_model(OLD)), normalize("NFD", f"{name}.fvlc")) == name
    assert digest(name) == digest(normalize("NFD", name)) == digest(OLD)


def test_a_name_suits_every_file_system():
    names = {"../a b": "a-b", "con": "con_", "LPT1": "LPT1_", "❤️": "unnamed", "\udcff": "unnamed"}
    assert {words: file_name(words) for words in names} == names
    assert file_name("a" * 64) == "a" * 60  # Stored reviews are named so.
    assert file_name("𠮷" * 99) == "𠮷" * 50


@pytest.fixture
def refuse(monkeypatch):
    """As Windows does while another process has a file open, or is replacing it."""

    def refusing(method, times):
        real, left = getattr(Path, method), iter(range(times))

        def refused(*arguments, **options):
            if next(left, None) is not None:
                raise PermissionError(13, "Access is denied")
            return real(*arguments, **options)

        monkeypatch.setattr(Path, method, refused)

    return refusing


@pytest.fixture
def run():
    return Run.create("mine", ClassNames.of(["cat", "moose"]), None, Options())


def test_a_file_in_use_is_waited_for(refuse, run, tmp_path):
    refuse("replace", 3)
    write_whole(tmp_path / "file", b"1")
    assert (tmp_path / "file").read_text() == "1"
    run.report(FITTING, Progress(stage="Fitting"))
    queue.Worker("web", "cpu", "").announce()
    refuse("read_bytes", 3)
    assert run.progress().stage == "Fitting"
    refuse("read_bytes", 3)
    assert len(queue.workers()) == 1


def test_progress_that_can_never_be_written_fails_no_run(refuse, run):
    refuse("replace", 10**9)
    with reporting(run, FITTING, "web") as reporter:
        reporter.write()
    assert list((run.folder / "progress").iterdir()) == []


def test_a_model_stays_listed_if_deleting_its_run_is_cut_short(run, monkeypatch):
    register(shutil.copytree(OLD, run.model_folder))
    run.finish()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "unlink", Mock(side_effect=KeyboardInterrupt))
        queue.delete(run, keep_model=True)
    assert digest("mine") == digest(OLD)
    queue.delete(run)
    assert (queue.statuses(), digest("mine")) == ([], digest(OLD))
