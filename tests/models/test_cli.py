import csv
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from io import StringIO
from pathlib import Path

import pytest

from fvlc_core.cli.main import main
from fvlc_core.evaluation.tables import csv_text, printable
from tests.chromium import FVLC
from tests.conftest import GALLERY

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
    rows = list(csv.DictReader(fvlc("explain", GALLERY, "--csv", "--top", 2).out.splitlines()))
    assert [len(rows), rows[0]["label"], list(rows[0])[-1]] == [21, "cat", "contribution_2"]
    assert "credits.toml" in caplog.text


def test_a_models_caution_comes_with_its_answers(fvlc, caplog):
    assert json.loads(fvlc("explain", CAT, "--model", "skin", "--json").out)
    assert "Not for diagnosis" in caplog.text


def test_one_bad_photo_costs_no_other(fvlc, tmp_path):
    output = fvlc("explain", tmp_path / "gone.jpg", CAT, status=2)
    assert re.search(r"cat.jpg +cat +\d+%", output.out)
    assert output.err.splitlines()[-1].startswith(f"fvlc: {tmp_path / 'gone.jpg'} cannot be opened")


def test_users_words_stay_text(fvlc, zoo_model, tmp_path):
    photo = shutil.copy(GALLERY / "rocket.jpg", tmp_path / "[bold]\x1b[2J:smile:.jpg")
    table = fvlc("explain", photo, "--model", zoo_model).out
    [row] = csv.DictReader(fvlc("explain", photo, "--model", zoo_model, "--csv").out.splitlines())
    assert r"[bold]\x1b[2J:smile:.jpg" in table
    assert row["label"] == "'=rocket"


def test_each_path_in_a_csv_exists_and_is_no_formula(fvlc, tmp_path, monkeypatch):
    words = ["Screenshot at 9.41.07\u202fAM", "no\xa0break", "👩\u200d🔬", "Auf\u200clage"]
    names = [f"{word}.jpg" for word in [*words, "a\tb", "a\nb", "a\r=b"]]
    formulas = [f"{start}1.jpg" for start in ["=", "+", "-", "@", " =", "\n="]]
    monkeypatch.chdir(tmp_path)
    for name in names + formulas:
        shutil.copy(CAT, name)
    printed = fvlc("explain", ".", "--csv", "--variant", "base").out
    paths = [row["image"] for row in csv.DictReader(StringIO(printed, newline=""))]
    assert sorted(paths) == sorted(names + [f"./{name}" for name in formulas])
    assert all(Path(path).is_file() for path in paths)


@pytest.mark.parametrize(
    ("text", "in_csv", "in_terminal"),
    [
        ("a\u202f\xa0\u200c\u200d\u3000b",) * 3,
        ("a\x1b\x9b\udce9", r"a\x1b\x9b\udce9", r"a\x1b\x9b\udce9"),
        ("a\t\u2028\u202e\u2067b", "a\t\u2028\u202e\u2067b", r"a\t\u2028\u202e\u2067b"),
        ("\n=1", '"\'\n=1"', r"\n=1"),
    ],
)
def test_only_what_could_do_harm_is_escaped(text, in_csv, in_terminal):
    assert (csv_text([text], []), printable(text)) == (f"{in_csv}\n", in_terminal)


def test_a_bad_files_name_cannot_steer_the_terminal(fvlc, tmp_path, caplog):
    (tmp_path / "\x1b[2J.txt").write_text("words")
    error = fvlc("explain", tmp_path, tmp_path / "\x1b[2J.jpg", status=2).err
    assert r"\x1b[2J.jpg cannot be opened" in error
    assert r"\x1b[2J.txt is damaged" in caplog.text


def test_train_prints_its_figures(fvlc, zoo, tmp_path):
    (tmp_path / "concepts.txt").write_text("whiskers\nantlers\na launch pad\n")
    out = tmp_path / "small"
    printed = fvlc(
        "train",
        zoo,
        "--out",
        out,
        "--concepts",
        tmp_path / "concepts.txt",
        "--objective",
        "projection-only",
    ).out
    assert "Balanced accuracy" in printed
    settings = json.loads((out / "model.json").read_bytes())["settings"]
    assert settings["fvlc"]["lambdas"] == [0, 0.01, 0, 0.01]
    assert "small" in fvlc("models").out
    shutil.rmtree(out)
    assert "small" not in fvlc("models").out


def test_a_check_reports_on_photos_and_concepts_and_trains_nothing(fvlc, zoo, fresh_home, tmp_path):
    (tmp_path / "net.csv").write_text(
        "".join(
            f'/a/x\t/r/HasA\t/c/en/cat\t/c/en/{part}\t{{"weight": 1.0}}\n'
            for part in ("whiskers", "a_tail_that_is_long_and_rather_fluffy")
        )
    )
    printed = fvlc("train", zoo, "--check", "--conceptnet", tmp_path / "net.csv").out
    lines = [line.split() for line in printed.splitlines()]
    assert ["<b>moose", "10", "0", "0"] in lines
    assert ["whiskers", "cat", "yes"] in lines
    assert "37 characters, over 30" in printed
    assert not (fresh_home / "models").exists()


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["explode"],
        ["explain", CAT, "--model", "x"],
        ["explain", CAT, "--top", "0"],
        ["train", "x"],
        ["train", "--demo", "--k1", "0"],
        ["import", CAT],
        ["worker", "--device", "cuda:7"],
        ["serve", "--port", "0"],
    ],
)
def test_a_mistake_is_one_line(fvlc, arguments):
    output = fvlc(*arguments, status=2)
    assert (output.out, output.err.count("\n")) == ("", 1)


def test_a_busy_port_is_named(fvlc):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "another --port" in fvlc("serve", "--port", busy.getsockname()[1], status=2).err


def test_download_names_the_weights(fvlc, everyday):
    assert "ViT-B-32:openai is ready" in fvlc("download").out


def test_listing_models_imports_nothing_heavy():
    code = "import sys, fvlc_core.cli.main as m; m.main(['models']); print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("False\n")


@pytest.mark.parametrize(("command", "spared"), [("export", "torch"), ("mend", "torchvision")])
def test_a_command_that_encodes_nothing_waits_for_no_encoder(command, spared):
    code = f"import sys, fvlc_core.cli.{command}; print({spared!r} in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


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
