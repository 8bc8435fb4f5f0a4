"""`fvlc.compare_methods`, with and without concept labels."""

import shutil

import numpy as np
import pytest

import fvlc_core as fvlc
from fvlc_core.concepts.vocabulary import concepts_of
from fvlc_core.evaluation import charts, compare_methods
from fvlc_core.evaluation.report import shipped_study
from fvlc_core.models.layers import Head, PatchProjection, infer
from fvlc_core.stability import perturbations
from fvlc_core.training import methods
from fvlc_core.training.calibration import Fitted
from tests import tiny

QUICK = {"encoder": "tiny", "seeds": 1, "steps": 1, "head_steps": 20, "cem_steps": 20}


@pytest.fixture(autouse=True)
def short_sweeps(monkeypatch):
    for name, values in {"LAMBDAS": (1,), "SIZES": (2,), "SNAPSHOTS": (0.5, 1)}.items():
        monkeypatch.setattr(compare_methods, name, values)


@pytest.fixture(scope="module")
def data(colours, tmp_path_factory):
    root = tmp_path_factory.mktemp("split")
    shutil.copytree(colours, root / "train")
    tiny.write_photos(root / "test", count=4, seed=1)
    return root


def nearest_mean(splits, vocabulary, options):
    names, patches = concepts_of(vocabulary), splits.train.read("patches")
    layer = PatchProjection.standardised(splits.train.encoder.text.encode(names), patches)
    activations, labels = infer(layer, patches), splits.train.labels
    means = np.stack([activations[labels == n].mean(axis=0) for n in np.unique(labels)])
    return Fitted(names, layer, Head(means, -np.square(means).sum(axis=1) / 2))


@pytest.fixture
def extended(monkeypatch):
    monkeypatch.setattr(methods, "_registered", {})
    fvlc.register_method("nearest-mean", nearest_mean, title="Nearest mean")
    fvlc.register_perturbation("darken", lambda pixels, s, rng: pixels * (1 - s), title="Darken")
    yield
    del perturbations.KINDS["darken"]


def test_with_labels_it_gives_the_shipped_study_and_what_is_registered(
    data, colours_table, extended, tmp_path, monkeypatch
):
    monkeypatch.setattr(charts, "charts_of", lambda table: {})  # Saving each takes a second.
    report = fvlc.compare_methods(data, colours_table, tmp_path / "out", **QUICK)
    for shipped in shipped_study("methods"):
        table = report[shipped.key]
        assert table.title == shipped.title
        assert all(shipped.row_keys.get(row, key) == key for row, key in table.row_keys.items())
    table = report["methods.accuracy"]
    assert set(table.figures) == {*shipped_study("methods")[table.key].figures, "Nearest mean"}
    assert table.row("cbm-independent")["corrected_accuracy"] == 1
    assert "concept_accuracy" in table.row("nearest-mean")
    assert report["methods.stability.registered"].row("nearest-mean")["tcpc"] > 0
    assert (tmp_path / "out" / "results.json").read_text() == report.to_json()


def test_without_labels_the_methods_that_learn_from_words_are_compared(extended, tmp_path):
    photos = tiny.write_photos(tmp_path, count=60)  # Enough to spare some for the test.
    report = fvlc.compare_methods(photos, concepts=tiny.CONCEPTS, **QUICK | {"seeds": 2})
    accuracy, seen, registered = report
    keys = [
        "label-free",
        "label-free.fvlc",
        "label-free.fvlc-plus",
        "pcbm",
        "pcbm-h",
        "nearest-mean",
    ]
    assert list(seen.row_keys.values()) == list(registered.row_keys.values()) == keys
    assert "Darken" in registered.protocol and "Means of 2 seeds" in accuracy.protocol
    assert accuracy.row("nearest-mean") == {"accuracy": 1, "over_probe": 0, "concepts_per_class": 6}
    [chart] = charts.charts_of(accuracy).values()
    assert chart.layer[-1].encoding.x.shorthand == "concepts_per_class:Q"


def test_on_a_module_that_reads_no_text_the_words_go_through_a_teacher(data, caplog):
    encoder = fvlc.make_encoder(tiny.network(1), tiny.SIDE)
    settings = QUICK | {"encoder": encoder, "teacher": "tiny"}
    report = fvlc.compare_methods(data, concepts=tiny.CONCEPTS, **settings)
    assert report["methods.accuracy"].row("label-free")["accuracy"] == 1
    assert not report["methods.accuracy"].rows("pcbm")
    assert "reads no text: Post-hoc CBM" in caplog.text


def test_no_test_photo_is_a_training_photo(colours, colours_table, tmp_path):
    with pytest.raises(fvlc.FvlcError, match="too small to spare any"):
        fvlc.compare_methods(colours, colours_table, **QUICK)
    shutil.copytree(colours, tmp_path / "train")
    (tmp_path / "test" / "sea").mkdir(parents=True)
    fvlc.read_image(colours / "sea" / "0.png").save(tmp_path / "test" / "sea" / "0.jpg")
    with pytest.raises(fvlc.FvlcError, match="near copy of a training photo"):
        fvlc.compare_methods(tmp_path, colours_table, **QUICK)
