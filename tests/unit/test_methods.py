"""CBM, CEM and Post-hoc CBM: their mathematics on made-up features, and each with real CLIP."""

import json
import shutil
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import homogeneity_score

import fvlc_core as fvlc
from fvlc_core.cli.main import main
from fvlc_core.config import Options
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.images import Preprocessing
from fvlc_core.data.photos import Photo
from fvlc_core.encoders.encoder import Encoder
from fvlc_core.encoders.samples import Samples
from fvlc_core.evaluation import charts, compare_methods
from fvlc_core.evaluation.compare_methods import alignment, homogeneity, information
from fvlc_core.evaluation.report import shipped_study
from fvlc_core.models.checkpoint import read_checkpoint, write_checkpoint
from fvlc_core.models.exchange import export_model, import_model
from fvlc_core.models.layers import mix
from fvlc_core.models.model import Model
from fvlc_core.stability.perturbations import kinds_for
from fvlc_core.training.interventions import ORDERS, Oracle
from fvlc_core.training.methods import all_methods
from fvlc_core.training.pipeline import fit
from fvlc_core.training.splits import Splits
from tests.conftest import FAMILY, GALLERY

LABELLED = [name for name, method in all_methods().items() if "labels" in method.learns_from]
QUICK = {"cem": {"cem_steps": 150}}
# C and D have the same concepts, and differ in a feature that no concept names.
TABLE = np.array([[1, 0, 0], [0, 1, 0], [1, 1, 1], [1, 1, 1]], np.float32)
LABELS = ConceptLabels("abc", "ABCD", TABLE, by_class=True)


@pytest.fixture(scope="module")
def splits():
    rng = np.random.default_rng(0)
    backbone = Encoder("made-up", None, 6, Preprocessing(1, (0,), (1,)), torch.device("cpu"))

    def drawn(name):
        labels = np.arange(400) % 4
        hidden = np.array([0, 0, -2, 2])[labels]
        features = np.column_stack([TABLE[labels], hidden, np.zeros((400, 2))])
        photos = [Photo(Path(), rng.bytes(32).hex()) for _ in labels]
        samples = Samples(backbone, photos, labels)
        samples._features[1] = (features + rng.normal(0, 0.4, features.shape)).astype(np.float32)
        return samples

    return Splits("ABCD", *map(drawn, range(3)))


@pytest.fixture(scope="module")
def models(splits):
    return {method: trained(splits, method) for method in LABELLED}


def trained(splits, method, labels=LABELS, **changes):
    options = Options.of(method=method, **QUICK.get(method, {}), **changes)
    return Model(fit(splits, labels, options), "base")


def accuracy(model, samples):
    return np.mean(model.bottleneck.logits(samples.features).argmax(axis=1) == samples.labels)


@pytest.mark.parametrize("method", LABELLED)
def test_every_answer_is_an_offset_plus_contributions(models, splits, method, tmp_path):
    model, features = models[method], splits.test.features[:8]
    write_checkpoint(model.checkpoint, tmp_path)
    stored = read_checkpoint(tmp_path).bottleneck("base")
    assert stored.logits(features) == pytest.approx(model.bottleneck.logits(features), abs=1e-9)
    for row, logits in zip(features, stored.logits(features), strict=True):
        result = model.result(*model.bottleneck.read(row))
        assert result.logits == pytest.approx(logits, abs=1e-9)
        assert result.contributions.sum() + result.bias == result.logits.max()
        changed = result.intervene({"a": 0.25})
        assert changed.logits == pytest.approx(stored.decider(row)(changed.activations), abs=1e-9)
        assert (result.residual is None) == (method not in ("cem", "pcbm-h"))
    some = model.checkpoint.among(["D", "B"]).bottleneck("base")
    assert some.logits(features) == pytest.approx(stored.logits(features)[:, [3, 1]])


def test_cem_reads_its_mixed_embeddings_and_nothing_else(models, splits):
    assert mix(np.array([[4.0, 8, 0, 4]]), np.array([0.25])).tolist() == [[1, 5]]
    bottleneck, variant = models["cem"].bottleneck, models["cem"].checkpoint.variants["base"]
    features, concept_map = splits.test.features, models["cem"].bottleneck.concept_map
    mixed = mix(concept_map.embeddings(features), concept_map(features))
    direct = np.einsum("ncm,kcm->nk", mixed, variant.adjustment.readout) / variant.temperature
    assert mixed.shape == (400, 3, 16) and variant.adjustment.scorer.shape == (32,)
    assert np.ptp(bottleneck.logits(features) - direct, axis=0).max() < 1e-6  # Only the bias.


def test_only_a_way_around_the_concepts_tells_c_from_d(models, splits):
    scores = {method: accuracy(model, splits.test) for method, model in models.items()}
    assert max(scores["cbm-independent"], scores["cbm-sequential"], scores["pcbm"]) < 0.75
    assert min(scores["cem"], scores["pcbm-h"]) > 0.9


def test_lambda_trades_concepts_for_classes(splits):
    loose, strict = (trained(splits, "cbm-joint", joint_lambda=weight) for weight in (0, 100))
    right = [
        Oracle(m, splits.test, LABELS, splits).concepts_right().mean() for m in (loose, strict)
    ]
    assert accuracy(loose, splits.test) > accuracy(strict, splits.test) + 0.1
    assert right[0] < 0.8 < 0.9 < right[1]


def test_an_independent_head_never_sees_the_features(models, splits):
    shuffled = replace(splits.train)
    shuffled._features[1] = splits.train.features[::-1].copy()
    blind = replace(splits, train=shuffled)
    for method, same in {"cbm-independent": True, "cbm-sequential": False}.items():
        heads = (
            model.checkpoint.head.weights for model in (models[method], trained(blind, method))
        )
        assert np.allclose(*heads) == same


def test_corrections_reach_what_the_concepts_can_tell_and_good_orders_get_there_first(
    models, splits
):
    oracle = Oracle(models["cbm-independent"], splits.test, LABELS, splits)
    curves = {order: [a.mean() for a in oracle.curve(order).values()] for order in ORDERS}
    assert {(curve[0], curve[-1]) for curve in curves.values()} == {(curves["Random"][0], 0.75)}
    assert curves["Most uncertain"][1] > curves["Random"][1] > curves["Random"][0]


@pytest.mark.parametrize("method", ["cbm-independent", "cem", "pcbm"])
def test_missing_labels_are_not_taken_for_absent(splits, method):
    values = TABLE[splits.train.labels]
    values[np.random.default_rng(0).random(values.shape) < 0.7] = np.nan
    keys = [photo.digest for photo in splits.train.photos]
    model = trained(splits, method, ConceptLabels("abc", keys, values, by_class=False))
    assert Oracle(model, splits.test, LABELS, splits).concepts_right().mean() > 0.85
    values[:, 1] = np.nan
    with pytest.raises(fvlc.FvlcError, match="label for these concepts: 'b'"):
        trained(splits, method, ConceptLabels("abc", keys, values, by_class=False))


def test_a_rare_classs_concepts_are_learned_too(splits):
    lopsided = (splits.train.labels == 2) | (np.arange(400) < 24)
    model = trained(replace(splits, train=splits.train.where(lopsided)), "cbm-independent")
    assert accuracy(model, splits.test.where(splits.test.labels < 2)) > 0.75


def test_a_graded_label_is_learned_as_a_grade(splits):
    graded = replace(LABELS, values=TABLE * [0.3, 1, 1])
    activations = trained(splits, "cbm-sequential", graded).bottleneck.activations(
        splits.test.features
    )
    assert activations[:, 0].mean() == pytest.approx(0.3 * 0.75, abs=0.02)


def test_a_seed_repeats_and_randint_changes_the_model(models, splits):
    again, plain = (
        trained(splits, "cem", **changes).checkpoint for changes in ({}, {"randint": 0})
    )
    assert np.array_equal(again.directions, models["cem"].checkpoint.directions)
    assert not np.allclose(again.directions, plain.directions)


def test_a_probability_stays_between_0_and_1(models, splits):
    model = models["cbm-independent"]
    result = model.result(*model.bottleneck.read(splits.test.features[0]))
    assert result.intervene(result.smallest_change("B")).label == "B"
    with pytest.raises(fvlc.FvlcError, match="from 0 to 1"):
        result.intervene({"a": 2})


def test_alignment_and_information_on_worked_examples():
    rng = np.random.default_rng(0)
    labels, clusters = rng.integers(2, size=60), rng.integers(5, size=60)
    assert homogeneity(labels, clusters) == pytest.approx(homogeneity_score(labels, clusters))
    truth = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])
    assert alignment(np.array([[0, 0], [0, 0], [9, 9], [9, 9.0]])[..., None], truth) == 0.5
    apart = np.array([0, 10, 20, 30.0])[:, None, None]
    assert information(apart, np.array([0, 0, 1, 1])) == pytest.approx((2, 1))
    assert information(0 * apart, np.array([0, 0, 1, 1])) == pytest.approx((0, 0))


@pytest.mark.parametrize("method", LABELLED)
def test_each_method_trains_travels_and_meets_perturbations(
    zoo, zoo_table, tmp_path, method, fresh_home
):
    fvlc.train(zoo, tmp_path / "m", method, concept_labels=zoo_table, **QUICK.get(method, {}))
    model = fvlc.load(import_model(BytesIO(export_model("m")), "sent"))
    assert model.concepts == ("fur", "antlers", "<b>x</b>")
    [moose] = model.explain([GALLERY / "moose.jpg"])
    assert moose.label == "<b>moose" and moose.activations[1] > 0.5
    for kind in ("blur", "rho", "delta"):
        assert fvlc.compare(model, GALLERY / "cat.jpg", fvlc.Perturbation(kind, 0)).tcpc == 0
        assert fvlc.compare(model, GALLERY / "cat.jpg", fvlc.Perturbation(kind, 1)).tcpc > 0
    assert "wp1" not in kinds_for(model.card)
    with pytest.raises(fvlc.FvlcError, match="learned its concepts from labels"):
        fvlc.compare(model, GALLERY / "cat.jpg", fvlc.Perturbation("wp2"))


def test_a_bank_of_examples_works_on_a_timm_backbone_and_follows_its_folder(
    zoo, tmp_path, capsys, fresh_home
):
    bank = shutil.copytree(zoo, tmp_path / "bank")
    command = ["train", str(zoo), "--out", str(tmp_path / "m"), "--method", "pcbm-h", "--overwrite"]
    command += ["--concepts", str(bank), "--encoder", "timm:resnet18.a1_in1k"]

    def highest():
        assert main(command) == 0
        return [*fvlc.load("m").explain([GALLERY / "cat.jpg"])[0].top_concepts(1, "activation")]

    assert highest() == ["cat"]
    for old, new in [("cat", "spare"), ("=rocket", "cat"), ("spare", "=rocket")]:
        (bank / old).rename(bank / new)
    assert highest() == ["=rocket"]
    capsys.readouterr()
    assert main(["explain", str(GALLERY / "cat.jpg"), "--model", "m", "--json"]) == 0
    [answer] = json.loads(capsys.readouterr().out)
    assert answer["label"] == "cat" and isinstance(answer["residual"], float)
    assert "zero-shot" not in fvlc.evaluate("m", zoo, stability_photos=4)["Accuracy"].figures


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method": "cem"}, "CEM learns from a table of concept labels"),
        ({"method": "cem", "joint_lambda": 1}, "cem method has no setting joint_lambda"),
        ({"method": "pcbm", "encoder": "timm:resnet18.a1_in1k"}, "reads no text"),
        ({"method": "pcbm", "data": None, "classes": ["a", "b"]}, "class names are not enough"),
        ({"concepts": GALLERY}, "takes no concept examples"),
    ],
)
def test_a_method_says_what_it_needs(zoo, tmp_path, settings, cause):
    with pytest.raises(fvlc.FvlcError, match=cause):
        fvlc.train(**{"data": zoo, "out": tmp_path, **settings})


def test_one_call_compares_every_method(zoo, zoo_table, tmp_path, monkeypatch):
    for name, values in {"LAMBDAS": (0, 1), "SIZES": (2,), "SNAPSHOTS": (0.5, 1)}.items():
        monkeypatch.setattr(compare_methods, name, values)
    for path in zoo.glob("*/*"):
        folder = tmp_path / "data" / ("test" if path.stem < "3" else "train") / path.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder)
    out = tmp_path / "out"
    with pytest.raises(fvlc.FvlcError, match="near copy of a training photo"):
        fvlc.compare_methods(tmp_path / "data", zoo_table, out)
    for label, names in {
        "cat": ("dog", "otters"),
        "<b>moose": ("horses", "parrot"),
        "=rocket": ("windmill", "skyline"),
    }.items():
        for name in names:
            shutil.copy(GALLERY / f"{name}.jpg", tmp_path / "data" / "test" / label)
    report = fvlc.compare_methods(tmp_path / "data", zoo_table, out, seeds=1, steps=2, cem_steps=20)
    shipped = shipped_study("methods")
    assert [m.title for m in report.measurements] == [m.title for m in shipped.measurements]
    figures = report[charts.ACCURACY].figures
    assert set(figures) == set(shipped[charts.ACCURACY].figures)
    assert figures["Independent CBM"]["corrected_accuracy"] == 1
    assert {"mutual-information.pdf", "concept-alignment-score.svg"} <= {
        f.name for f in out.iterdir()
    }


@pytest.mark.parametrize("name", FAMILY[:3])
def test_a_bird_model_sees_no_bird_in_everyday_photos(name):
    photos = (GALLERY / f"{photo}.jpg" for photo in fvlc.load().card.gallery)
    assert not any(result.fits for result in fvlc.load(name).explain(photos))


@pytest.mark.parametrize("name", FAMILY)
def test_a_shipped_model_repeats_its_cards_accuracy_on_its_validation_features(name):
    mending = fvlc.mend(name)
    on_card = mending.original.card.results[0].figures["base"]["accuracy"]
    assert mending.preview().accuracy_before == pytest.approx(on_card, abs=0.06)
    assert mending.original.card.credit and mending.original.card.terms
