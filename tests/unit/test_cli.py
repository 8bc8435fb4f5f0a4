"""The command, on the tiny encoder."""

import csv
import json
import re
import shutil
import subprocess
import sys
from collections import Counter
from io import StringIO
from pathlib import Path

import pytest

from fvlc_core.cli.main import main
from fvlc_core.evaluation.tables import csv_text, printable
from fvlc_core.models.card import read_card
from fvlc_core.models.records import read_seen_photos
from tests import tiny
from tests.conftest import GALLERY

CAT = str(GALLERY / "cat.jpg")
QUICKLY = "--encoder", "tiny", "--steps", 1


@pytest.fixture
def fvlc(capsys):
    def run(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        return capsys.readouterr()

    return run


@pytest.fixture
def words(tmp_path):
    (tmp_path / "concepts.txt").write_text("\n".join(tiny.CONCEPTS))
    return tmp_path / "concepts.txt"


def test_one_bad_photo_costs_no_other(fvlc, tiny_model, colours, tmp_path):
    photos = tmp_path / "gone.jpg", colours / "sea" / "0.png"
    output = fvlc("explain", *photos, "--model", tiny_model, status=2)
    assert re.search(r"0.png +sea +\d+%", output.out)
    assert output.err.splitlines()[-1].startswith(f"fvlc: {tmp_path / 'gone.jpg'} cannot be opened")


def test_users_words_stay_text(fvlc, tiny_model, colours, tmp_path):
    card = shutil.copytree(tiny_model, model := tmp_path / "model") / "model.json"
    card.write_text(card.read_text("utf-8").replace('"sea"', '"=sea"'), "utf-8")
    photo = shutil.copy(colours / "sea" / "0.png", tmp_path / "[bold]\x1b[2J:smile:.jpg")
    table = fvlc("explain", photo, "--model", model).out
    [row] = csv.DictReader(fvlc("explain", photo, "--model", model, "--csv").out.splitlines())
    assert r"[bold]\x1b[2J:smile:.jpg" in table
    assert row["label"] == "'=sea"


def test_each_path_in_a_csv_exists_and_is_no_formula(fvlc, tiny_model, tmp_path, monkeypatch):
    words = ["Screenshot at 9.41.07\u202fAM", "no\xa0break", "👩\u200d🔬", "Auf\u200clage"]
    names = [f"{word}.jpg" for word in [*words, "a\tb", "a\nb", "a\r=b"]]
    formulas = [f"{start}1.jpg" for start in ["=", "+", "-", "@", " =", "\n="]]
    monkeypatch.chdir(tmp_path)
    for name in names + formulas:
        shutil.copy(CAT, name)
    printed = fvlc("explain", ".", "--csv", "--model", tiny_model).out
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


def test_a_bad_files_name_cannot_steer_the_terminal(fvlc, tiny_model, tmp_path, caplog):
    (tmp_path / "\x1b[2J.txt").write_text("words")
    error = fvlc("explain", tmp_path, tmp_path / "\x1b[2J.jpg", "--model", tiny_model, status=2).err
    assert r"\x1b[2J.jpg cannot be opened" in error
    assert r"\x1b[2J.txt is damaged" in caplog.text


def test_train_prints_its_figures(fvlc, colours, words, tmp_path):
    out = tmp_path / "small"
    flags = "--objective", "projection-only", "--l1-ratio", 0.9, "--concepts", words
    printed = fvlc("train", colours, "--out", out, *flags, *QUICKLY).out
    assert "Balanced accuracy" in printed and "against similarity" not in printed
    settings = read_card(out).settings
    assert (settings["objective"], settings["l1_ratio"]) == ("projection-only", 0.9)
    assert "small" in fvlc("models").out
    shutil.rmtree(out)
    assert "small" not in fvlc("models").out


def test_a_check_reports_on_photos_and_concepts_and_trains_nothing(
    fvlc, colours, fresh_home, tmp_path
):
    (tmp_path / "net.csv").write_text(
        "".join(
            f'/a/x\t/r/HasA\t/c/en/sea\t/c/en/{part}\t{{"weight": 1.0}}\n'
            for part in ("blue", "a_tail_that_is_long_and_rather_fluffy")
        )
    )
    printed = fvlc("train", colours, "--check", "--conceptnet", tmp_path / "net.csv", *QUICKLY).out
    lines = [line.split() for line in printed.splitlines()]
    assert ["cherry", "10", "2", "0"] in lines
    assert ["blue", "sea"] in [line[:2] for line in lines]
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
        ["train", "--demo", "--method", "x"],
        ["train", "--demo", "--check", "--unlabelled", GALLERY],
    ],
)
def test_a_mistake_is_one_line(fvlc, arguments):
    output = fvlc(*arguments, status=2)
    assert (output.out, output.err.count("\n")) == ("", 1)


def test_a_check_counts_the_photos_that_training_then_uses(
    fvlc, colours, colours_table, fresh_home, tmp_path
):
    flags = colours, "--method", "cbm-independent", "--concept-labels", colours_table, "--seed", 5
    lines = [line.split() for line in fvlc("train", *flags, "--check").out.splitlines()]
    assert ["alive", "2", "1", "0"] in lines
    fvlc("train", *flags, "--encoder", "tiny", "--out", tmp_path / "out")
    used = Counter((e.label, e.split) for e in read_seen_photos(read_card(tmp_path / "out")))
    for name in tiny.CLASSES:
        assert [name, str(used[name, "train"]), str(used[name, "validation"]), "0"] in lines


def test_class_names_learn_from_unlabelled_photos(fvlc, colours, words, fresh_home, tmp_path):
    flags = "--classes", *tiny.CLASSES, "--unlabelled", colours, "--concepts", words, *QUICKLY
    assert "purple" in fvlc("train", *flags, "--check").out
    fvlc("train", *flags, "--out", tmp_path / "named")
    [answer] = json.loads(fvlc("explain", colours / "leaf/0.png", "--model", "named", "--json").out)
    assert answer["label"] == "leaf"


@pytest.mark.parametrize("command", ["models", "--help"])
def test_a_quick_command_imports_nothing_heavy(command):
    code = "import sys; from fvlc_core.cli.main import main; sys.exit(main())"
    program = [sys.executable, "-X", "importtime", "-c", code, command]
    imported = subprocess.run(program, capture_output=True, text=True, check=True).stderr.split()
    assert "msgspec" in imported and not {"numpy", "torch"} & set(imported)
