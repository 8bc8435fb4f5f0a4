"""Editing a model's head."""

from pathlib import Path

import numpy as np
import pytest
import torch

import fvlc_core as fvlc
from fvlc_core.cli.main import main
from fvlc_core.data.photos import Photo, fingerprints
from fvlc_core.evaluation.editing import FineTune, Prune, SetWeight
from fvlc_core.models.layers import FeatureStatistics, Head, Projection
from fvlc_core.models.model import Bottleneck
from fvlc_core.models.records import Validation, delete_model
from tests import tiny
from tests.conftest import LABEL_FREE, explanation


def bottleneck(weights, bias):
    """Its three concepts are its three features."""
    result, statistics = (
        explanation(weights, bias, [0, 0, 0]),
        FeatureStatistics(np.zeros(3), np.eye(3)),
    )
    layer, head = Projection.along(np.eye(3), statistics), Head(result.weights, result.offsets)
    return Bottleneck(
        result.classes, result.concepts, layer, head, None, result.calibration, statistics
    )


TINY = bottleneck([[3, -1, 2], [0, 1, 0]], [0.5, 0])


def test_the_edits_on_worked_numbers():
    assert Prune("A", "a")(TINY).weights.tolist() == [[0, -1, 2], [0, 1, 0]]
    assert Prune("A", "a", normalize=True)(TINY).weights.tolist() == [[0, -2, 4], [0, 1, 0]]
    assert Prune("B", "b", normalize=True)(TINY).weights.tolist() == [[3, -1, 2], [0, 0, 0]]
    head = SetWeight("B", "c", 1.5)(TINY)
    assert (head.weights[1].tolist(), head.biases.tolist()) == ([0, 1, 1.5], [0.5, 0])
    assert TINY.head.weights.tolist() == [[3, -1, 2], [0, 1, 0]]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (Prune("B", "a"), "no weight to prune"),
        (Prune("Z", "a"), "no class 'Z'"),
        (SetWeight("A", "z", 1), "no concept 'z'"),
        (SetWeight("A", "a", np.nan), "from -1000 to 1000"),
    ],
)
def test_a_bad_edit_is_refused(edit, cause):
    with pytest.raises(fvlc.FvlcError, match=cause):
        edit(TINY)


def test_fine_tuning_fades_a_useless_weight_and_spares_classes_that_it_does_not_see():
    model = bottleneck([[3, 1, 0], [0, 0, 1], [1, 1, 1]], [0, 0, -9])
    labels = np.arange(400) % 2
    features = np.random.default_rng(0).normal(size=(400, 3)) + np.eye(3)[labels + 1]
    head = FineTune(Validation(features, labels, [Photo(Path(), "")] * 400))(model)
    assert 0 < head.weights[0, 0] < 0.5 < head.weights[0, 1]
    assert np.array_equal(head.weights != 0, model.head.weights != 0)
    assert (head.weights[2].tolist(), head.biases[2]) == ([1, 1, 1], -9)


def test_fine_tuning_is_never_previewed_on_the_photos_that_it_learned_from():
    tuned = fvlc.mend("shortcut").fine_tune()
    previewed = fingerprints(tuned.previewed.photos)
    assert len(previewed) == 200 and not np.isin(previewed, tuned.checkpoint.fitted_on).any()
    assert np.isin(fingerprints(tuned.validation.photos), tuned.checkpoint.fitted_on).sum() == 200
    assert len(tuned.preview().fixed) > len(tuned.preview().broken)


@pytest.mark.parametrize("name", LABEL_FREE)
def test_edits_to_every_shipped_model_can_be_previewed_with_no_encoder(name):
    assert fvlc.mend(name).preview().accuracy_before > 0.5


def test_the_command_previews_on_other_photos_and_saves(colours, tiny_model, tmp_path, capsys):
    edit = ["mend", str(tiny_model), "--set", "sea", "red", "999", "--weights", "sea"]
    assert main([*edit, "--photos", str(colours), "--out", str(tmp_path / "out")]) == 0
    out = capsys.readouterr().out
    assert "+999.000" in out and "broken" in out and str(colours / "cherry") in out
    assert fvlc.mend(tmp_path / "out").weights("sea")["red"] == pytest.approx(999)
    delete_model("out")
    assert main([*edit[:5], "much"]) == main(edit[:2]) == 2


def test_a_live_model_is_edited_as_it_is_now_and_keeps_its_adapter(
    tiny_model, colours, tmp_path, fresh_home
):
    model = fvlc.load(tiny_model)
    with torch.no_grad():
        model.add_adapter().up[0].fill_(0.01)
        model.head.weight[2, 0] = 7
    editor = fvlc.mend(model, colours)
    assert editor.weights("sea")[model.concepts[0]] == 7
    saved = editor.prune("sea", model.concepts[0]).save(tmp_path / "mended")
    assert (saved.head.weight[2, 0], model.head.weight[2, 0]) == (0, 7)
    before, after = (each.activations([colours / "sea" / "0.png"]) for each in (model, saved))
    assert np.allclose(before, after, atol=1e-4)


def test_a_model_on_its_trainers_own_module_is_edited_and_saved(
    colours, colours_table, tmp_path, fresh_home
):
    encoder = fvlc.make_encoder(tiny.network(1), tiny.SIDE)
    model = fvlc.train(
        colours, tmp_path / "own", "pcbm", concept_labels=colours_table, encoder=encoder
    )
    saved = fvlc.mend(model).set_weight("sea", "warm", 999).save(tmp_path / "mended")
    assert saved.explain([colours / "cherry" / "0.png"])[0].label == "sea"
    with torch.no_grad():
        next(model.encoder.tower.parameters()).mul_(2)
    assert fvlc.mend(model).validation is None
    with pytest.raises(fvlc.FvlcError, match="own weights have changed"):
        fvlc.mend(model).save(tmp_path / "changed")
