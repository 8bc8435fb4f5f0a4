"""CBM, CEM and Post-hoc CBM: their mathematics on made-up features, and each on photos."""

import json
import shutil
from dataclasses import replace
from io import BytesIO

import numpy as np
import pytest
import torch
from sklearn.metrics import homogeneity_score

import fvlc_core as fvlc
from fvlc_core.cli.main import main
from fvlc_core.config import Options
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.encoders.encoder import checksum
from fvlc_core.evaluation.compare_methods import alignment, homogeneity, information
from fvlc_core.models.checkpoint import read_checkpoint, write_checkpoint
from fvlc_core.models.exchange import export_model, import_model
from fvlc_core.models.layers import mix
from fvlc_core.models.model import Bottleneck, Model
from fvlc_core.stability.perturbations import kinds_for
from fvlc_core.training.interventions import ORDERS, Oracle
from fvlc_core.training.methods import all_methods
from fvlc_core.training.pipeline import fit
from fvlc_core.training.splits import Splits
from tests import tiny
from tests.conftest import GALLERY

LABELLED = [name for name, method in all_methods().items() if "labels" in method.learns_from]
QUICK = {"cem": {"cem_steps": 150}}
# C and D have the same concepts, and differ in a feature that no concept names.
TABLE = np.array([[1, 0, 0], [0, 1, 0], [1, 1, 1], [1, 1, 1]], np.float32)
LABELS = ConceptLabels("abc", "ABCD", TABLE, by_class=True)


@pytest.fixture(scope="module")
def splits():
    rng = np.random.default_rng(0)

    def drawn(seed):
        labels = np.arange(400) % 4
        hidden = np.array([0, 0, -2, 2])[labels]
        features = np.column_stack([TABLE[labels], hidden, np.zeros((400, 2))])
        return tiny.feature_samples(features + rng.normal(0, 0.4, features.shape), labels, seed)

    return Splits("ABCD", *map(drawn, range(3)))


@pytest.fixture(scope="module")
def models(splits):
    return {method: trained(splits, method) for method in LABELLED}


def trained(splits, method, labels=LABELS, **changes):
    options = Options.of(method=method, **QUICK.get(method, {}), **changes)
    return Model(fit(splits, labels, options), "base", splits.train.encoder)


def accuracy(model, samples):
    return np.mean(model.bottleneck.logits(samples.features).argmax(axis=1) == samples.labels)


@pytest.mark.parametrize("method", LABELLED)
def test_every_answer_is_an_offset_plus_contributions(models, splits, method, tmp_path):
    model, features = models[method], splits.test.features[:8]
    write_checkpoint(model.checkpoint, tmp_path)
    stored = Bottleneck.of(read_checkpoint(tmp_path), "base")
    assert stored.logits(features) == pytest.approx(model.bottleneck.logits(features), abs=1e-9)
    results = model.bottleneck.explain(model.bottleneck.read(features))
    for result, logits in zip(results, stored.logits(features), strict=True):
        assert result.logits == pytest.approx(logits, abs=1e-4)
        assert result.contributions.sum() + result.bias == result.logits.max()
        changed = result.intervene({"a": 0.25})
        [expected] = stored.logits(result.features[None], changed.activations[None])
        assert changed.logits == pytest.approx(expected, abs=1e-4)
        assert (result.residual is None) == (method not in ("cem", "pcbm-h"))
    some = Bottleneck.of(model.checkpoint.among(["D", "B"]), "base")
    assert some.logits(features) == pytest.approx(stored.logits(features)[:, [3, 1]], abs=1e-4)


def test_cem_reads_its_mixed_embeddings_and_nothing_else(models, splits):
    assert mix(torch.tensor([[4.0, 8, 0, 4]]), torch.tensor([0.25])).tolist() == [[1, 5]]
    model, features = models["cem"], torch.tensor(splits.test.features)
    layer, readout = model.concept_layer, model.checkpoint.residual.weight.detach()
    mixed = mix(layer.embeddings(features), layer(features))
    direct = (
        np.einsum("ncm,kcm->nk", mixed, readout) / model.checkpoint.variants["base"].temperature
    )
    assert mixed.shape == (400, 3, 16) and layer.scorer.shape == (32,)
    beyond = model.bottleneck.logits(splits.test.features) - direct
    assert np.ptp(beyond, axis=0).max() < 1e-4  # Only the bias.


def test_only_a_way_around_the_concepts_tells_c_from_d(models, splits):
    scores = {method: accuracy(model, splits.test) for method, model in models.items()}
    assert max(scores["cbm-independent"], scores["cbm-sequential"]) < 0.75
    # A CAV leans a little toward the unnamed feature by chance, and a head makes the most of it.
    assert scores["pcbm"] < scores["pcbm-h"] - 0.15
    assert min(scores["cem"], scores["pcbm-h"]) > 0.9


def test_a_cem_of_few_photos_follows_another_classs_concepts():
    rng, labels = np.random.default_rng(0), np.arange(60) % 5
    table = np.float32([[1, 0, 0, 1], [0, 1, 0, 1], [0, 0, 1, 0], [1, 1, 0, 0], [0, 1, 1, 1]])
    centres = rng.normal(size=(5, 64))
    parts = (
        tiny.feature_samples(centres[labels] + rng.normal(0, 0.5, (60, 64)), labels, n)
        for n in range(3)
    )
    few, others = Splits("ABCDE", *parts), (labels + rng.integers(1, 5, 60)) % 5

    def followed(**changes):
        model = trained(few, "cem", ConceptLabels("abcd", "ABCDE", table, by_class=True), **changes)
        assert accuracy(model, few.test) > 0.95
        return np.mean(
            model.bottleneck.logits(few.test.features, table[others]).argmax(1) == others
        )

    assert followed(swapped=0) < 0.5 and followed() >= 0.9


def test_lambda_trades_concepts_for_classes(splits):
    loose, strict = (trained(splits, "cbm-joint", joint_lambda=weight) for weight in (0, 100))
    right = [
        Oracle(m, splits.test, LABELS, splits).concepts_right().mean() for m in (loose, strict)
    ]
    assert accuracy(loose, splits.test) > accuracy(strict, splits.test) + 0.1
    assert right[0] < 0.8 < 0.9 < right[1]


def test_an_independent_head_never_sees_the_features(models, splits):
    shuffled = replace(splits.train, clean={"pooled": splits.train.features[::-1].copy()})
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
    assert {(curve[0], curve[-1]) for curve in curves.values()} == {(curves["random"][0], 0.75)}
    assert curves["uncertain"][1] > curves["random"][1] > curves["random"][0]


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
    again, plain = (trained(splits, "cem", **changes) for changes in ({}, {"randint": 0}))
    assert checksum(again) == checksum(models["cem"])
    assert not torch.allclose(again.concept_layer.shared, plain.concept_layer.shared)


def test_a_probability_stays_between_0_and_1(models, splits):
    model = models["cbm-independent"]
    [result] = model.bottleneck.explain(model.bottleneck.read(splits.test.features[:1]))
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
def test_each_method_trains_travels_and_meets_perturbations(trained_by, method, fresh_home):
    model = fvlc.load(import_model(BytesIO(export_model(trained_by(method))), "sent"))
    assert model.concepts == ("warm", "alive", "wet")
    photo = tiny.photo("blue", 99)
    [sea] = model.explain([photo])
    assert sea.label == "sea" and sea.activations[2] > 0.5
    for kind in ("blur", "rho", "delta"):
        assert fvlc.compare(model, photo, fvlc.Perturbation(kind, 0)).tcpc == 0
        assert fvlc.compare(model, photo, fvlc.Perturbation(kind, 1)).tcpc > 0
    assert "wp1" not in kinds_for(model.card)
    with pytest.raises(fvlc.FvlcError, match="learned its concepts from labels"):
        fvlc.compare(model, photo, fvlc.Perturbation("wp2"))


def test_a_bank_of_examples_needs_no_text_and_follows_its_folder(
    colours, tmp_path, capsys, fresh_home
):
    bank, photo = shutil.copytree(colours, tmp_path / "bank"), str(colours / "leaf" / "0.png")
    command = ["train", str(colours), "--out", str(tmp_path / "m"), "--method", "pcbm-h"]
    command += ["--overwrite", "--concepts", str(bank), "--encoder", "tiny-blind"]

    def highest():
        assert main(command) == 0
        return [*fvlc.load("m").explain([photo])[0].top_concepts(1, "activation")]

    assert highest() == ["leaf"]
    for old, new in [("leaf", "spare"), ("sea", "leaf"), ("spare", "sea")]:
        (bank / old).rename(bank / new)
    assert highest() == ["sea"]
    capsys.readouterr()
    assert main(["explain", photo, "--model", "m", "--json"]) == 0
    [answer] = json.loads(capsys.readouterr().out)
    assert answer["label"] == "leaf" and isinstance(answer["residual"], float)
    new = tiny.write_photos(tmp_path / "new", count=3, seed=1)
    assert "zero-shot" not in fvlc.evaluate("m", new, stability_photos=4)["accuracy"].figures


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"method": "cem"}, "CEM learns from a table of concept labels"),
        ({"method": "cem", "joint_lambda": 1}, "cem method has no setting joint_lambda"),
        ({"method": "pcbm", "encoder": "tiny-blind"}, "reads no text"),
        ({"method": "pcbm", "data": None, "classes": ["a", "b"]}, "class names are not enough"),
        ({"concepts": GALLERY}, "takes no concept examples"),
    ],
)
def test_a_method_says_what_it_needs(colours, tmp_path, settings, cause):
    with pytest.raises(fvlc.FvlcError, match=cause):
        fvlc.train(**{"data": colours, "out": tmp_path, "encoder": "tiny", **settings})
