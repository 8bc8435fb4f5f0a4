"""TCAV: worked numbers, its significance test, and the model that it reads."""

import numpy as np
import pytest
import torch

import fvlc_core as fvlc
from fvlc_core.concepts.cav import fit_cavs
from fvlc_core.data.photos import Photo
from fvlc_core.evaluation.tcav import (
    Inside,
    Scores,
    as_classifier,
    in_tensors,
    score_concept,
    tcav_scores,
)
from tests import tiny


def made_up(seed, shift=0):
    """Examples, random photos, and gradients that lean along the first of 30 channels."""
    rng, first = np.random.default_rng(seed), np.eye(30)[0]
    examples, random, gradients = (rng.normal(size=(count, 30)) for count in (20, 60, 25))
    return examples + shift * first, random, {"A": gradients + 6 * first}


def test_a_worked_example():
    activations = np.array([[2.0, 1], [2, -1], [0, 1], [0, -1], [-50, 0]])
    labels = np.array([[1, 1], [1, 1], [0, 1], [0, 1], [np.nan, 1]])
    cavs = fit_cavs(activations, labels)
    assert cavs == pytest.approx(np.array([[1, 0], [0, 0]]), abs=1e-4)
    assert tcav_scores(np.array([[1, 5], [0.1, -5], [2, 0], [-1, 5]]), cavs[:1]).tolist() == [0.75]


def test_a_real_concept_is_significant_and_one_seed_repeats_exactly():
    first, again, other = (score_concept(*made_up(0, shift=2), seed=s)["A"] for s in (0, 0, 1))
    assert first.significant and first.concept.mean() > 0.95 and first.random.std() > 0.1
    assert np.array_equal(first.random, again.random) and first.p_value == again.p_value
    assert not np.array_equal(first.random, other.random)


def test_a_p_value_that_is_not_a_number_is_not_significant():
    examples, random, _ = made_up(0, shift=2)
    flat = score_concept(examples, random, {"A": np.zeros((5, 30))})["A"]
    assert np.isnan([flat.p_value, flat.t_test]).all() and not flat.significant
    assert not Scores(np.ones(5), np.zeros(5), np.nan, 0, 0).significant


@pytest.mark.parametrize("variant", ["base", "fvlc-plus"])
def test_a_live_model_is_read_through_its_own_forward_pass(tiny_model, colours, variant):
    model, photos = fvlc.load(tiny_model, variant), [Photo.at(colours / "sea" / "0.png")]
    with torch.no_grad():
        model.add_adapter().up[0].fill_(0.01)
        model.head.weight.neg_()
    inside = Inside(as_classifier(model), "0")
    [pixels] = in_tensors(inside.classifier, photos, "")
    assert torch.equal(pixels[0], model.preprocess(photos[0].path))
    outputs = []
    with model.encoder.tower.network[0].register_forward_hook(
        lambda module, inputs, output: outputs.append(output)
    ):
        [wanted] = torch.autograd.grad(model(pixels.requires_grad_())[0, 2], outputs)
    assert inside.gradients(photos, "sea") == pytest.approx(wanted[:1].flatten(1).numpy(), abs=1e-5)
    assert inside.activations(photos).shape == (1, wanted[0].numel())


def test_photos_in_memory_are_tested_and_features_are_refused(tiny_model, colours, tmp_path):
    for name, source in {"blue": "sea", "random": "cherry"}.items():
        (tmp_path / name).symlink_to(colours / source)
    photos, labels = [tiny.photo("gray", seed) for seed in range(4)], ["sea", "cherry"] * 2
    table = fvlc.tcav(fvlc.load(tiny_model), tmp_path, (photos, labels), runs=3)["tcav.blue"]
    assert (table.row("sea")["tcav"], table.row("cherry")["tcav"]) == (1, 0)
    with pytest.raises(fvlc.FvlcError, match="not their features"):
        fvlc.tcav(tiny_model, tmp_path, (np.eye(4, tiny.FEATURES), labels))
