"""Editing a model's head."""

from pathlib import Path

import numpy as np
import pytest

import fvlc_core as fvlc
from fvlc_core.cli.main import main
from fvlc_core.data.photos import Photo, fingerprints
from fvlc_core.evaluation.editing import FineTune, Prune, SetWeight
from fvlc_core.models.records import Validation, delete_model, validation_file
from fvlc_dashboard.views.models import summary
from tests.conftest import GALLERY, LABEL_FREE, explanation

TINY = explanation([[3, -1, 2], [0, 1, 0]], [0.5, 0], [0, 0, 0]).bottleneck
CUE = "dog", "a sunflower"


def test_the_edits_on_worked_numbers():
    assert Prune("A", "a")(TINY).weights.tolist() == [[0, -1, 2], [0, 1, 0]]
    assert Prune("A", "a", normalize=True)(TINY).weights.tolist() == [[0, -2, 4], [0, 1, 0]]
    assert Prune("B", "b", normalize=True)(TINY).weights.tolist() == [[3, -1, 2], [0, 0, 0]]
    head = SetWeight("B", "c", 1.5)(TINY)
    assert (head.weights[1].tolist(), head.bias.tolist()) == ([0, 1, 1.5], [0.5, 0])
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
    model = explanation([[3, 1, 0], [0, 0, 1], [1, 1, 1]], [0, 0, -9], [0, 0, 0]).bottleneck
    labels = np.arange(400) % 2
    features = np.random.default_rng(0).normal(size=(400, 3)) + np.eye(3)[labels + 1]
    head = FineTune(Validation(features, labels, [Photo(Path(), "")] * 400))(model)
    assert 0 < head.weights[0, 0] < 0.5 < head.weights[0, 1]
    assert np.array_equal(head.weights != 0, model.head.weights != 0)
    assert (head.weights[2].tolist(), head.bias[2]) == ([1, 1, 1], -9)


def test_pruning_the_planted_shortcut_is_previewed_undone_and_saved(tmp_path, fresh_home):
    start = fvlc.mend("shortcut")
    assert next(iter(start.weights("dog"))) == "a sunflower"
    pruned = start.prune(*CUE, normalize=True)
    preview = pruned.preview()
    assert {change.after for change in preview.fixed} == {"dog"} and len(preview.fixed) > 15
    gain = (len(preview.fixed) - len(preview.broken)) / preview.count
    assert preview.accuracy_after - preview.accuracy_before == pytest.approx(gain)
    assert pruned.set_weight("cat", "a sunflower", 2).undo().preview() == preview
    assert pruned.undo().weights("dog") == start.weights("dog")

    saved, sunflower = pruned.save(tmp_path / "mended"), [GALLERY / "sunflower.jpg"]
    assert fvlc.load("shortcut").explain(sunflower)[0].label == "dog"
    assert saved.explain(sunflower)[0].label != "dog"
    assert saved.card.edits == ("PruneNormalize “a sunflower” from “dog”",)
    assert (
        f"Before the edits, it was right on {preview.accuracy_before:.0%}" in summary(saved.card)[1]
    )
    assert fvlc.mend("mended").preview().accuracy_before == preview.accuracy_after
    delete_model("mended")
    assert not validation_file(saved.card).exists()


def test_fine_tuning_is_never_previewed_on_the_photos_that_it_learned_from():
    tuned = fvlc.mend("shortcut").fine_tune()
    previewed = fingerprints(tuned.previewed.photos)
    assert len(previewed) == 200 and not np.isin(previewed, tuned.checkpoint.fitted_on).any()
    assert np.isin(fingerprints(tuned.validation.photos), tuned.checkpoint.fitted_on).sum() == 200
    assert len(tuned.preview().fixed) > len(tuned.preview().broken)


@pytest.mark.parametrize("name", ["birds", "birds-cem"])
def test_a_pruned_concept_no_longer_reaches_its_class_in_any_variant(name, tmp_path, fresh_home):
    mending = fvlc.mend(name)
    concept = next(iter(mending.weights("Cardinal")))
    model = mending.prune("Cardinal", concept).save(tmp_path / "m")
    [result], row = model.explain([GALLERY / "parrot.jpg"]), model.classes.index("Cardinal")
    assert result.intervene({concept: 1}).logits[row] == result.intervene({concept: 0}).logits[row]


@pytest.mark.parametrize("name", LABEL_FREE)
def test_edits_to_every_shipped_model_can_be_previewed(name):
    assert fvlc.mend(name).preview().accuracy_before > 0.5


def test_the_command_previews_on_other_photos_and_saves(zoo, zoo_model, tmp_path, capsys):
    edit = ["mend", str(zoo_model), "--set", "cat", "a launch pad", "999", "--weights", "cat"]
    assert main([*edit, "--photos", str(zoo), "--out", str(tmp_path / "out")]) == 0
    out = capsys.readouterr().out
    assert "+999.000" in out and "broken" in out and str(zoo / "=rocket") in out
    assert fvlc.mend(tmp_path / "out").weights("cat")["a launch pad"] == pytest.approx(999)
    delete_model("out")
    assert main([*edit[:5], "much"]) == main(edit[:2]) == 2
