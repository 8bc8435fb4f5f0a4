"""`fvlc evaluate`, from Python and from the command line."""

import csv
import json
import re
import shutil
from dataclasses import replace
from io import StringIO

import numpy as np
import pytest
from PIL import Image

import fvlc_core as fvlc
from fvlc_core.cli.main import main
from fvlc_core.data.photos import Example, Photo, files_under, fingerprints
from fvlc_core.evaluation import evaluate
from fvlc_core.evaluation.report import Report
from fvlc_core.models.card import Measurement
from fvlc_core.models.checkpoint import read_checkpoint
from fvlc_core.stability.perturbations import UNSEEN, draw_for
from fvlc_core.stability.protocol import CHEAT, TRADE_OFF
from fvlc_core.training.splits import COPIES, TUNED
from tests.conftest import AWKWARD, GALLERY

VARIANTS = ["base", "fvlc", "fvlc-plus"]


@pytest.fixture(scope="module")
def mirrored(zoo, tmp_path_factory):
    """Files that the zoo model has not seen, though they are near copies: four of each class."""
    root = tmp_path_factory.mktemp("mirrored")
    for path in zoo.glob("*/[0-3].jpg"):
        (root / path.parent.name).mkdir(exist_ok=True)
        Image.open(path).transpose(Image.FLIP_LEFT_RIGHT).save(root / path.relative_to(zoo))
    return root


@pytest.fixture(scope="module")
def report(zoo_model, mirrored):
    return fvlc.evaluate(zoo_model, mirrored, attack_photos=2, concepts_per_class=1)


def test_accuracy_stands_beside_its_baselines(report):
    accuracy = report["Accuracy"]
    assert accuracy.count == 12
    assert "fitted on the model's own 30 photos" in accuracy.protocol
    for subject in (*VARIANTS, "linear probe", "base, 1 a class"):
        assert accuracy.figures[subject]["balanced_accuracy"] == 1
    assert accuracy.figures["base, 1 a class"]["concepts_per_class"] == 1
    real, random = (accuracy.figures[s]["concepts_per_class"] for s in ("base", "random concepts"))
    assert 0 < random <= round(real)


def test_the_probe_learns_from_as_many_photos_as_the_model_or_is_left_out(
    zoo, zoo_model, mirrored, tmp_path, monkeypatch, request
):
    def probed_on(data):
        learned.clear()
        table = fvlc.evaluate(zoo_model, data, stability_photos=0)["Accuracy"]
        assert ("linear probe" in table.figures) == bool(learned)
        return [set(fingerprints(samples.photos)) for samples in learned]

    learned, fit, checkpoint = [], evaluate.fit_probe, read_checkpoint(zoo_model)
    monkeypatch.setattr(evaluate, "fit_probe", lambda *a: learned.extend(a[:2]) or fit(*a))
    assert probed_on(mirrored) == [set(checkpoint.fitted_on), set(checkpoint.tuned_on)]

    request.getfixturevalue("warm_home")  # As on another machine, which lacks the list of them.
    assert probed_on(mirrored) == []
    shutil.copytree(zoo, tmp_path / "both" / "train")
    shutil.copytree(mirrored, tmp_path / "both" / "test")
    assert list(map(len, probed_on(tmp_path / "both"))) == [24, 6]


def test_stability_is_what_single_photos_give(report, zoo_model, mirrored):
    model, table = fvlc.load(zoo_model), report["Stability: unseen kinds"]
    comparisons = [
        fvlc.compare(model, path, draw_for(Photo.at(path).digest, 0, tuple(UNSEEN)))
        for path in files_under(mirrored)
    ]
    before, after = np.array(
        [(c.before.activations, c.after.activations) for c in comparisons]
    ).swapaxes(0, 1)
    tcpc = np.mean(
        np.linalg.norm(before - after, axis=1) / np.linalg.norm(before - before.mean(0), axis=1)
    )
    low, high = table.intervals["fvlc-plus"]["tcpc"]
    assert low < table.figures["fvlc-plus"]["tcpc"] == pytest.approx(tcpc, rel=1e-3)
    assert tcpc < high
    assert table.figures["base"]["detail"] == table.figures["base"]["top10_overlap_with_base"] == 1


def test_the_guards_expose_the_cheat(report):
    base, cheat = (report[TRADE_OFF].figures[name] for name in ("base", CHEAT))
    assert cheat["tcpc"] < base["tcpc"]
    assert cheat["detail"] < 0.1


def test_every_perturbation_is_reported(report):
    assert report["Stability: pixel attack"].count == 2
    for figures in report["The paper's perturbations"].figures.values():
        tcpc = {name.removeprefix("TCPC, "): v for name, v in figures.items() if "TCPC" in name}
        assert list(tcpc) == ["WP1 5%", "WP1 10%", "WP2", "IP", "delta", "rho"]
        assert min(tcpc.values()) > 0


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


def test_every_caption_names_the_model_and_the_seed(report):
    assert all(re.search(r"zoo \(weights \w{8}\).* seed 0", table.protocol) for table in report)
    with pytest.raises(fvlc.FvlcError, match="Choose from: Accuracy, "):
        report["accuracy"]


def test_a_kind_that_few_photos_met_gets_no_figure(report):
    assert "TCPC by kind" not in [table.title for table in report]


def test_a_wide_latex_table_is_cut_into_blocks_and_loses_no_figure():
    figures = {f"row {r}": {f"column {c}": 100.0 + 10 * r + c for c in range(7)} for r in range(8)}
    latex = Report("", (Measurement("T", "", 1, "", figures),)).to_latex()
    assert r"row 1 & 110 & 111 & 112 & 113 & 114 \\" in latex and r"row 1 & 115 & 116 \\" in latex


def test_users_words_stay_text_in_tables():
    figures = {name: {"=x": 0.5} for name in [*AWKWARD, r"\input{x} 5% & ~"]}
    report = Report("", (Measurement("T", "=photos", 1, "", figures),))
    cells = [cell for row in csv.reader(StringIO(report.to_csv())) for cell in row]
    assert not any(cell.startswith("=") for cell in cells)
    assert r"\textbackslash{}input\{x\} 5\% \& \textasciitilde{} &" in report.to_latex()


def test_a_model_is_never_measured_on_photos_that_it_was_fitted_on(
    zoo_model, zoo, mirrored, tmp_path
):
    def measured(data):
        table = fvlc.evaluate(zoo_model, data, stability_photos=0)["Accuracy"]
        return table.count, table.groups, table.photos

    assert measured(zoo) == (6, 3, COPIES)
    assert measured(mirrored) == (12, 3, COPIES)
    mixed = shutil.copytree(mirrored, tmp_path / "mixed")
    for name in ("dog", "otters", "crab"):
        shutil.copy(GALLERY / f"{name}.jpg", mixed / "cat")
    Image.open(GALLERY / "dog.jpg").save(mixed / "cat" / "again.jpg", quality=60)
    assert measured(mixed) == (4, 3, "Photos that the model was not fitted or tuned on")
    (tmp_path / "one" / "cat").mkdir(parents=True)
    shutil.copy(zoo / "cat" / "0.jpg", tmp_path / "one" / "cat")
    with pytest.raises(fvlc.FvlcError, match="at least 4 photos"):
        measured(tmp_path / "one")


@pytest.mark.parametrize(
    ("knows_photos", "tuned", "photos"),
    [(True, 0, evaluate.UNSEEN), (True, 4, TUNED), (False, 0, evaluate.UNKNOWN)],
)
def test_a_table_says_how_new_its_photos_are(everyday, knows_photos, tuned, photos):
    paths = [GALLERY / f"{name}.jpg" for name in ("cat", "dog", "crab", "dam", "otters")]
    examples = [Example(Photo.at(path), "cat", "train") for path in paths]
    prints = fingerprints(example.photo for example in examples)
    checkpoint = replace(
        everyday.checkpoint,
        fitted_on=prints[4:],
        tuned_on=prints[:tuned],
        knows_photos=knows_photos,
    )
    chosen = evaluate.hold_out(examples, checkpoint)
    assert (chosen.photos, [e.photo.path for e in chosen.measured]) == (photos, paths[:4])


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


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["birds"], "No class of the data"),
        (["zoo", "--stability-photos", "1"], "2 or more"),
        (["zoo", "--concepts-per-class", "0"], "at least one"),
        (["zoo", "--out", "."], "not empty"),
    ],
)
def test_a_mistake_is_one_line_before_any_encoding(zoo_model, zoo, encoded, capsys, options, cause):
    assert main(["evaluate", options[0], str(zoo), *options[1:]]) == 2
    assert cause in capsys.readouterr().err
    assert not encoded
