"""The shipped models as torch modules, and held to the outputs that release 0.1.0 gave."""

import pickle

import numpy as np
import pytest
import safetensors.numpy
import torch
from captum.attr import IntegratedGradients

import fvlc_core as fvlc
from fvlc_core.encoders.encoder import checksum
from fvlc_core.models.model import load_variants
from tests.conftest import FAMILY, GALLERY, LABEL_FREE, STORED

PHOTOS = [GALLERY / "cat.jpg", GALLERY / "parrot.jpg"]
RECORDED = safetensors.numpy.load_file(STORED / "format-1" / "outputs.safetensors")
[PETS] = STORED.glob("format-1/home/runs/*/model/pets")


def outputs(model):
    results, (first, second, *_) = model.explain(PHOTOS), model.concepts
    found = {
        "logits": [result.logits for result in results],
        "activations": [result.activations for result in results],
        "fits": [result.fits for result in results],
        "corrected": results[0].intervene({first: 1.0, second: 0.0}).logits,
        "asked": [fvlc.ask(model, PHOTOS[0], "a striped woolly scarf").score],
    }
    if model.card.reads_words:
        found["wp2"] = fvlc.compare(model, PHOTOS[0], fvlc.Perturbation("wp2", 1)).after.logits
    return found


@pytest.mark.parametrize("name", [*LABEL_FREE, *FAMILY, "stored"])
def test_a_model_gives_its_recorded_outputs_in_either_format(name, tmp_path, fresh_home):
    source = PETS if name == "stored" else name
    fvlc.load(source).save(tmp_path / "again")
    assert fvlc.load("again").card.format_version == 2
    for each in (source, "again"):
        found = {
            f"{name}/{variant}/{key}": np.array(values, float)
            for variant, model in load_variants(each).items()
            for key, values in outputs(model).items()
        }
        assert set(found) == {key for key in RECORDED if key.startswith(f"{name}/")}
        for key, values in found.items():
            np.testing.assert_allclose(values, RECORDED[key], atol=1e-3, rtol=0, err_msg=key)


def test_a_grounded_model_gives_its_explanation_with_gradients(everyday):
    pixels = everyday.preprocess(PHOTOS[0])[None].requires_grad_()
    [logits], [result] = everyday(pixels), everyday.explain(PHOTOS[:1])
    assert logits.tolist() == pytest.approx(result.logits, abs=0.01)
    [gradient] = torch.autograd.grad(logits.max(), pixels)
    step = 0.001 * gradient / gradient.norm()
    with torch.no_grad():
        gain = everyday(pixels + step).max() - everyday(pixels - step).max()
    assert float(gain) == pytest.approx(2 * float((gradient * step).sum()), rel=0.2)


def test_captums_integrated_gradients_add_up_on_the_default_variant(cifar100):
    pixels, target = cifar100.preprocess(PHOTOS[0])[None], cifar100.classes.index("tiger")
    assert cifar100.variant == "fvlc-plus"
    # A short path, which few steps can follow.
    baseline = pixels.lerp(cifar100.preprocess(PHOTOS[1])[None], 0.2)
    attributions = IntegratedGradients(cifar100).attribute(pixels, baseline, target, n_steps=5)
    with torch.no_grad():
        logits = cifar100(torch.cat([pixels, baseline]))
    gain = float(logits[0, target] - logits[1, target])
    assert abs(gain) > 0.2 and float(attributions.sum()) == pytest.approx(gain, rel=0.1)
    assert logits[0].numpy() == pytest.approx(cifar100.explain(PHOTOS[:1])[0].logits, abs=1e-3)


def test_a_step_in_a_users_own_loop_changes_the_head_and_an_adapter(tmp_path, fresh_home):
    model = fvlc.load("cifar10", "base")
    parts = [model.head, model.add_adapter(rank=2), model.concept_layer, model.encoder.tower]
    then, [before] = list(map(checksum, parts)), model.explain(PHOTOS[:1])
    optimiser, dog = torch.optim.Adam(model.parameters(), 1e-3), model.classes.index("dog")
    logits = model.train()(model.preprocess(PHOTOS[0])[None])
    torch.nn.functional.cross_entropy(logits, torch.tensor([dog])).backward()
    optimiser.step()

    assert [checksum(part) in then for part in parts] == [False, False, True, True]
    [after] = model.explain(PHOTOS[:1])
    assert after.probabilities[dog] > before.probabilities[dog]
    assert np.abs(after.activations - before.activations).max() > 0.01
    for copy in (fvlc.load(model.save(tmp_path / "tuned")), pickle.loads(pickle.dumps(model))):
        assert copy(copy.preprocess(PHOTOS[0])[None])[0].tolist() == pytest.approx(
            after.logits, abs=1e-3
        )
    [untouched] = fvlc.load("cifar10", "base").explain(PHOTOS[:1])
    assert untouched.logits == pytest.approx(before.logits, abs=1e-4)
