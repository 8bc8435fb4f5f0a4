"""The command, with the shipped models and their real encoders."""

import csv
import json
import os
import socket
import subprocess
import sys

import pytest

from fvlc_core.cli.main import main
from fvlc_core.models.card import read_card
from tests.chromium import FVLC
from tests.conftest import GALLERY, ROOT

CAT = str(GALLERY / "cat.jpg")


@pytest.fixture
def fvlc(capsys):
    def run(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        return capsys.readouterr()

    return run


def test_json_holds_pythons_numbers(fvlc, everyday):
    [answer], [result] = json.loads(fvlc("explain", CAT, "--json").out), everyday.explain([CAT])
    assert (answer["image"], answer["label"], answer["fits"]) == (CAT, "cat", True)
    assert answer["classes"] == pytest.approx(result.top_classes())
    assert {c["concept"]: c["contribution"] for c in answer["concepts"]} == pytest.approx(
        result.top_concepts()
    )


def test_a_folder_gives_a_row_a_photo(fvlc, caplog):
    rows = list(
        csv.DictReader(
            fvlc("explain", GALLERY, "--csv", "--top", 2, "--model", "cifar10").out.splitlines()
        )
    )
    assert [len(rows), rows[0]["label"], list(rows[0])[-1]] == [21, "cat", "contribution_2"]
    assert "credits.toml" in caplog.text


def test_a_models_caution_comes_with_its_answers(fvlc, caplog):
    assert json.loads(fvlc("explain", CAT, "--model", "skin", "--json").out)
    assert "Not for diagnosis" in caplog.text


def test_a_busy_port_is_named(fvlc):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "another --port" in fvlc("serve", "--port", busy.getsockname()[1], status=2).err


def test_download_names_the_weights(fvlc, everyday):
    assert "ViT-B-32:openai is ready" in fvlc("download").out


@pytest.mark.parametrize(
    "command", [["export", "shortcut"], ["mend", "shortcut", "--weights", "cat"]], ids=" ".join
)
def test_a_command_that_encodes_nothing_waits_for_no_encoder(command, tmp_path):
    code = "import sys, fvlc_core.cli.main as m; print(m.main(), 'torchvision' in sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code, *command], cwd=tmp_path)
    assert printed.splitlines()[-1] == b"0 False"


def test_a_first_start_without_a_network_says_what_to_do(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    nowhere = {"HF_HUB_CACHE": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{port}"}
    run = subprocess.run(
        [FVLC, "serve", "--port", port], env=os.environ | nowhere, capture_output=True, text=True
    )
    assert run.returncode == 2
    assert "run `fvlc download`" in run.stderr.splitlines()[-1]
    assert "Traceback" not in run.stderr


def test_a_mistake_that_needs_a_server_or_a_worker_is_one_line(fvlc):
    for arguments in (["worker", "--device", "cuda:7"], ["serve", "--port", "0"]):
        output = fvlc(*arguments, status=2)
        assert (output.out, output.err.count("\n")) == ("", 1)


def test_a_plugins_method_and_encoder_are_found_by_name(zoo, fresh_home, tmp_path):
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info" / "METADATA").write_text("Name: mine")
    (tmp_path / "mine-1.dist-info" / "entry_points.txt").write_text("[fvlc.plugins]\nmine = mine")
    (tmp_path / "mine.py").write_text(
        "import fvlc_core, tests.tiny\n"
        "from fvlc_core.training.methods.label_free import fit_label_free\n"
        "fvlc_core.register_method('my-way', fit_label_free)\n"
        "print('Loaded')"
    )
    (tmp_path / "words.txt").write_text("red\ngreen\nblue")
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", ""), str(ROOT)])
    settings = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": path}, "text": True}
    helped = subprocess.check_output([FVLC, "train", "--help"], **settings)
    assert "cem" in helped and "Loaded" not in helped
    flags = ["--method", "my-way", "--encoder", "tiny", "--concepts", "words.txt", "--out", "out"]
    subprocess.run([FVLC, "train", zoo, *flags], check=True, **settings)
    card = read_card(tmp_path / "out")
    assert (card.method, card.encoder) == ("my-way", "tiny")
