"""Editing the shipped models."""

import pytest

import fvlc_core as fvlc
from fvlc_core.models.records import delete_model, validation_file
from fvlc_dashboard.views.models import summary
from tests.conftest import GALLERY

CUE = "dog", "a sunflower"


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


@pytest.mark.parametrize("name", ["birds", "birds-cem"])
def test_a_pruned_concept_no_longer_reaches_its_class_in_any_variant(name, tmp_path, fresh_home):
    mending = fvlc.mend(name)
    concept = next(iter(mending.weights("Cardinal")))
    model = mending.prune("Cardinal", concept).save(tmp_path / "m")
    [result], row = model.explain([GALLERY / "parrot.jpg"]), model.classes.index("Cardinal")
    assert result.intervene({concept: 1}).logits[row] == result.intervene({concept: 0}).logits[row]
