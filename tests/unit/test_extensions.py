"""Methods, concept layers and perturbations from outside the package."""

import sys

import numpy as np
import pytest
import torch
from torch import nn

import fvlc_core as fvlc
from fvlc_core import imports
from fvlc_core.concepts.vocabulary import concepts_of, embed_concepts
from fvlc_core.data.photos import Photo
from fvlc_core.encoders.cache import encode_all
from fvlc_core.models.layers import PART_TYPES, ConceptLayer, PatchProjection, infer
from fvlc_core.stability import perturbations
from fvlc_core.training import methods
from fvlc_core.training.calibration import Fitted
from fvlc_core.training.solvers import ElasticNet, fit_head, targets_for
from tests import tiny

PHOTO = tiny.photo("green", 99)
PLUGIN = """
import fvlc_core as fvlc
from tests.unit.test_extensions import best_patches
fvlc.register_method("plugged-in", best_patches)
fvlc.register_perturbation("dusk", lambda pixels, share, rng: pixels * (1 - share))
"""


class Perceptron(ConceptLayer, name="test-perceptron"):
    """With layers that behave otherwise in training, and a buffer that is no float."""

    gives_probabilities = True

    def __init__(self, concepts):
        super().__init__()
        self.concepts = concepts
        self.layers = nn.Sequential(
            nn.Linear(tiny.FEATURES, concepts), nn.BatchNorm1d(concepts), nn.Dropout(0.2)
        )

    @property
    def settings(self):
        return {"concepts": self.concepts}

    def forward(self, features):
        return self.layers(features).sigmoid()


def with_head(concepts, layer, features, splits):
    targets = targets_for(splits.train.labels, len(splits.classes))
    allowed, net = np.ones((len(splits.classes), len(concepts)), bool), ElasticNet(max_steps=30)
    head = fit_head(infer(layer, features), targets, allowed, net, torch.device("cpu"))
    return Fitted(concepts, layer, head)


def perceptron(splits, vocabulary, options):
    concepts = concepts_of(vocabulary)
    layer, directions = Perceptron(len(concepts)), embed_concepts(splits.train.encoder, concepts)
    layer.layers[0].weight.data = torch.tensor(10 * directions).float()
    return with_head(concepts, layer, splits.train.features, splits)  # Still in training mode.


def best_patches(splits, vocabulary, options):
    concepts, features = concepts_of(vocabulary), splits.train.read("patches")
    layer = PatchProjection.standardised(embed_concepts(splits.train.encoder, concepts), features)
    return with_head(concepts, layer, features, splits)


@pytest.fixture(autouse=True)
def forgotten_afterwards(monkeypatch, fresh_home):
    monkeypatch.setattr(methods, "_registered", {})
    yield
    for name in set(perturbations.KINDS) - set(perturbations.BUILT_IN):
        del perturbations.KINDS[name]


def train(fit, colours, tmp_path):
    fvlc.register_method("mine", fit)
    return fvlc.train(colours, tmp_path / "m", "mine", tiny.CONCEPTS, encoder="tiny")


@pytest.mark.parametrize("fit", [perceptron, best_patches])
def test_a_registered_method_does_all_that_a_built_in_one_does(fit, colours, tmp_path):
    trained = train(fit, colours, tmp_path)
    assert trained.card.result("accuracy").figures["base"]["accuracy"] == 1
    methods._registered.clear()  # Opening it needs only its layer's class.
    model = fvlc.load("m")
    [result] = model.explain([PHOTO])
    assert result.label == "leaf" and np.array_equal(
        result.logits, trained.explain([PHOTO])[0].logits
    )
    assert model(model.preprocess(PHOTO)[None])[0].tolist() == pytest.approx(
        result.logits, abs=1e-4
    )
    for kind in perturbations.kinds_for(model.card):
        assert fvlc.compare(model, PHOTO, fvlc.Perturbation(kind, 1)).tcpc > 0, kind
    for words in ("green", "lime"):
        asked = fvlc.ask(model, PHOTO, words)
        assert asked.score > fvlc.ask(model, tiny.photo("red", 99), words).score
        assert asked.heat.shape == (32, 32) and asked.heat.max() == 1
    new = tiny.write_photos(tmp_path / "new", count=3, seed=1)
    assert fvlc.evaluate("m", new, stability_photos=4)["accuracy"].figures["base"]["accuracy"] == 1
    assert fvlc.mend("m").set_weight("leaf", "green", 0).preview().accuracy_before == 1


def test_a_layer_that_is_left_in_training_mode_is_calibrated_as_it_will_run(colours, tmp_path):
    model = train(perceptron, colours, tmp_path)
    assert model.concept_layer.layers[1].num_batches_tracked == 1  # The method's own pass.


def test_a_concept_of_patches_is_mapped_where_it_is(colours, tmp_path):
    model = train(best_patches, colours, tmp_path)
    pixels = model.preprocess(tiny.photo("blue", 99))
    pixels[:, :16, 16:] = model.preprocess(tiny.photo("red", 99))[:, :16, 16:]
    heat = fvlc.ask(model, pixels, "red").heat
    row, column = np.unravel_index(heat.argmax(), heat.shape)
    assert row < 16 <= column


def test_a_layer_whose_class_is_missing_is_named(colours, tmp_path, monkeypatch):
    train(perceptron, colours, tmp_path)
    monkeypatch.delitem(PART_TYPES, "test-perceptron")
    with pytest.raises(fvlc.FvlcError, match="test-perceptron"):
        fvlc.load("m")


class Nameless(Perceptron):
    pass


class Unsettled(Perceptron, name="test-unsettled"):
    @property
    def settings(self):
        return {}


@pytest.mark.parametrize(
    ("spoiled", "cause"),
    [
        (lambda good: good.head, "gives a Fitted"),
        (lambda good: Fitted(good.concepts, nn.Linear(24, 6), good.head), "ConceptLayer"),
        (lambda good: Fitted(good.concepts, Nameless(6), good.head), "needs a name"),
        (lambda good: Fitted(good.concepts, Unsettled(6), good.head), "settings"),
        (
            lambda good: Fitted(good.concepts[1:], good.concept_layer, good.head),
            "classes and concepts",
        ),
    ],
)
def test_a_method_that_gives_no_whole_model_saves_none(colours, tmp_path, spoiled, cause):
    with pytest.raises(fvlc.FvlcError, match=cause):
        train(lambda *given: spoiled(perceptron(*given)), colours, tmp_path)
    assert not (tmp_path / "m").exists()


def test_a_methods_head_may_be_a_plain_linear_layer(colours, tmp_path):
    def fit(*given):
        good, head = perceptron(*given), nn.Linear(6, 3)
        head.load_state_dict(good.head.state_dict())
        return Fitted(good.concepts, good.concept_layer, head)

    assert train(fit, colours, tmp_path).explain([PHOTO])[0].label == "leaf"


def test_a_perturbation_with_new_code_is_not_served_from_the_cache(tiny_model, colours, encoded):
    model, photo = fvlc.load(tiny_model, "base"), Photo.at(colours / "leaf" / "0.png")
    pixels = model.pixels(photo.path)
    for share, new in [(0.5, 1), (0.9, 1), (0.5, 0)]:
        fvlc.register_perturbation("dim", lambda pixels, s, rng, share=share: pixels * share)
        encoded.clear()
        features = encode_all(model.encoder, [photo], [fvlc.Perturbation("dim")])
        assert len(encoded) == new
        assert features == pytest.approx(model.features([pixels * share]), abs=1e-6)
        after = fvlc.compare(model, photo.path, fvlc.Perturbation("dim")).after
        assert after.features == pytest.approx(features[0], abs=1e-6)


def test_a_registered_perturbation_is_measured_apart(tiny_model, tmp_path):
    fvlc.register_perturbation("dim", lambda pixels, share, rng: pixels.__imul__(1 - share))
    report = fvlc.evaluate(
        tiny_model, tiny.write_photos(tmp_path / "new", 3, 1), stability_photos=4
    )
    assert report["stability.registered"].figures["base"]["tcpc"] > 0


def test_an_installed_plugin_adds_methods_and_perturbations(
    colours, tmp_path, monkeypatch, request
):
    (package := tmp_path / "mine-1.0.dist-info").mkdir()
    (package / "METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[fvlc.plugins]\nmine = my_fvlc_plugin\n")
    (tmp_path / "my_fvlc_plugin.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    request.addfinalizer(lambda: sys.modules.pop("my_fvlc_plugin"))
    imports.load_plugins.cache_clear()
    model = fvlc.train(colours, tmp_path / "m", "plugged-in", tiny.CONCEPTS, encoder="tiny")
    assert fvlc.compare(model, PHOTO, fvlc.Perturbation("dusk")).tcpc > 0
