"""`fvlc evaluate` on a shipped model, and the files of its report."""

import csv
import json
import shutil

import pytest
from PIL import Image

import fvlc_core as fvlc
from fvlc_core.cli.main import main
from fvlc_core.evaluation.report import Report


@pytest.fixture(scope="module")
def mirrored(zoo, tmp_path_factory):
    """Files that the zoo model has not seen, though they are near copies: four of each class."""
    root = tmp_path_factory.mktemp("mirrored")
    for path in zoo.glob("*/[0-3].jpg"):
        (root / path.parent.name).mkdir(exist_ok=True)
        Image.open(path).transpose(Image.FLIP_LEFT_RIGHT).save(root / path.relative_to(zoo))
    return root


def test_the_command_matches_class_names_and_keeps_a_test_split(
    zoo, mirrored, tmp_path, capsys, caplog
):
    for split, source in {"Train": zoo, "TEST": mirrored}.items():
        for old, new in {"cat": "CAT", "<b>moose": "05.Deer_", "=rocket": "spaceship"}.items():
            shutil.copytree(source / old, tmp_path / split / new)
    (tmp_path / "TEST" / "CAT" / "broken.jpg").write_bytes(b"<html>")
    options = ["--stability-photos", "0", "--json", "--own-classes"]
    assert main(["evaluate", "cifar10", str(tmp_path), *options]) == 0
    [table] = json.loads(capsys.readouterr().out)["measurements"]
    assert (table["count"], table["figures"]["fvlc-plus"]["accuracy"]) == (8, 1)
    assert "No baseline is fitted" in table["protocol"]  # The model had 25,000, and here are 20.
    assert "no such class: spaceship" in caplog.text
    assert "broken.jpg is a web page" in caplog.text


@pytest.fixture(scope="module")
def report(zoo_model, mirrored):
    return fvlc.evaluate(zoo_model, mirrored, attack_photos=2, concepts_per_class=1)


def test_a_real_encoder_names_the_classes_and_meets_every_perturbation(report):
    for row in ("fvlc-plus", "zero-shot", "probe"):
        assert report["accuracy"].row(row)["balanced_accuracy"] == 1
    assert all(min(row.values()) > 0 for row in report["stability.paper"].figures.values())


def test_a_report_is_saved_in_every_format_and_never_over_another(report, tmp_path):
    report.save(tmp_path)
    rows = list(csv.DictReader((tmp_path / "results.csv").open()))
    first = json.loads((tmp_path / "results.json").read_bytes())["measurements"][0]
    assert float(rows[0]["value"]) == first["figures"]["base"]["accuracy"]
    assert (tmp_path / "results.tex").read_text().count(r"\begin{table}") == len(
        report.measurements
    )
    assert len(list(tmp_path.glob("*.pdf"))) == len(report.measurements)
    assert (tmp_path / "accuracy.pdf").read_bytes().startswith(b"%PDF")
    assert "FVLC+, detail" in (tmp_path / "stability-against-similarity.svg").read_text()
    with pytest.raises(fvlc.FvlcError, match="not empty"):
        report.save(tmp_path)
    (tmp_path / "mine.pdf").write_text("A user's own")
    Report("", report.measurements[:1]).save(tmp_path, overwrite=True)
    assert {file.name for file in tmp_path.glob("*.pdf")} == {"accuracy.pdf", "mine.pdf"}
