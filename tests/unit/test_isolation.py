"""A loaded model is its user's to change: no other model follows, and no cache goes stale."""

import json
import shutil

import numpy as np
import pytest
import torch
from torch import nn

import fvlc_core as fvlc
from fvlc_core.data.photos import Photo
from fvlc_core.encoders import encoder as encoding
from fvlc_core.encoders.cache import encode_all
from fvlc_core.encoders.encoder import checksum
from fvlc_core.encoders.pretrained import load_encoder
from tests import tiny


@pytest.fixture
def photo(colours):
    return colours / "leaf" / "0.png"


def first_weight(model):
    return model.encoder.tower.network[0].weight


def readings(model, photo):
    """Its features through no cache, through the memory's, and through the disk's."""
    with torch.no_grad():
        direct = model.encode(model.preprocess(photo)[None]).numpy()
    in_memory = model.features([model.pixels(photo)])
    return np.concatenate([direct, in_memory, encode_all(model.encoder, [Photo.at(photo)])])


def in_an_optimiser_step(model):
    optimiser = torch.optim.SGD(model.requires_grad_().parameters(), lr=1)
    model(torch.linspace(0, 1, 3 * 32**2).view(1, 3, 32, 32))[0, 0].backward()
    optimiser.step()


def through_an_adapter(model):
    for up in model.add_adapter().up:
        up.data += 0.5


CHANGES = {
    "in place": lambda model: first_weight(model).mul_(2),
    "all of .data": lambda model: first_weight(model).data.mul_(2),
    "a row of .data": lambda model: first_weight(model).data[5].zero_(),
    "the signs of a row": lambda model: first_weight(model)[5].neg_(),
    "the order within a row": lambda m: first_weight(m)[5].copy_(first_weight(m)[5].roll(64)),
    "one value of .data": lambda model: first_weight(model).data[5, 1, 2, 3].add_(5),
    "a new .data": lambda model: setattr(first_weight(model), "data", -first_weight(model)),
    "a new layer": lambda model: model.encoder.tower.network.__setitem__(1, nn.ReLU().eval()),
    "a hook": lambda m: m.encoder.tower.network[1].register_forward_hook(lambda *io: io[2].abs()),
    "an optimiser's step": in_an_optimiser_step,
    "an adapter": through_an_adapter,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_reaches_both_caches_and_no_other_model(tiny_model, photo, change):
    model, other = fvlc.load(tiny_model, "base"), fvlc.load(tiny_model, "base")
    [before, *_] = readings(model, photo)
    CHANGES[change](model)
    direct, *cached = readings(model, photo)
    assert np.abs(direct - before).max() > 1e-3
    assert np.allclose(cached, direct, atol=1e-5)
    for untouched in (other, fvlc.load(tiny_model, "base")):
        assert np.allclose(readings(untouched, photo), before, atol=1e-5)
    assert np.allclose(load_encoder("tiny").encode([other.pixels(photo)]), before, atol=1e-5)


@pytest.mark.parametrize("place", [np.s_[5], np.s_[:, 1, 2, 3]], ids=["row", "column"])
def test_a_large_matrix_is_watched_by_its_rows_and_columns(tiny_model, photo, monkeypatch, place):
    monkeypatch.setattr(encoding, "SAMPLED_WHOLE", 0)
    model = fvlc.load(tiny_model, "base")
    [before, *_] = readings(model, photo)
    first_weight(model).data[place] += 1
    direct, *cached = readings(model, photo)
    assert np.allclose(cached, direct, atol=1e-5) and not np.allclose(direct, before, atol=1e-3)


def test_a_change_too_small_to_watch_never_reaches_the_disk_or_a_folder(
    tiny_model, photo, fresh_home, monkeypatch
):
    monkeypatch.setattr(encoding, "SAMPLED_WHOLE", 0)
    model, saved, other = (fvlc.load(tiny_model, "base") for _ in range(3))
    for changed in (model, saved):
        first_weight(changed).data[5, 1, 2, 3] += 5
    encode_all(model.encoder, [Photo.at(photo)])
    direct, *cached = readings(other, photo)
    assert np.allclose(cached, direct, atol=1e-5)
    with pytest.raises(fvlc.FvlcError, match="encoder's own weights have changed"):
        saved.save(fresh_home / "saved")


def test_a_hook_runs_at_every_call_until_it_is_removed(tiny_model, photo):
    model, gains = fvlc.load(tiny_model, "base"), iter([1, 0.5])
    [plain] = model.explain([photo])
    layer = model.encoder.tower.network[1]
    with layer.register_forward_hook(lambda module, inputs, output: next(gains) * output):
        same, halved = (model.explain([photo])[0].features for _ in range(2))
    assert np.allclose(same, plain.features, atol=1e-6) and not np.allclose(halved, same, atol=1e-3)
    assert model.encoder.is_as_loaded


@pytest.mark.parametrize("harmless", ["double", "train", "requires_grad_"])
def test_what_changes_no_weight_changes_no_answer(tiny_model, photo, encoded, harmless):
    model, other = fvlc.load(tiny_model), fvlc.load(tiny_model)
    [result] = getattr(model, harmless)().explain([photo])
    [expected] = other.explain([photo])
    assert result.logits == pytest.approx(expected.logits, abs=1e-3)
    assert model(model.preprocess(photo)[None])[0].tolist() == pytest.approx(
        result.logits, abs=1e-3
    )
    assert not other.training and not first_weight(other).requires_grad
    assert {parameter.dtype for parameter in other.parameters()} == {torch.float32}


def test_training_mode_leaves_batch_statistics_and_dropout_alone(colours, photo, tmp_path):
    network = nn.Sequential(tiny.network(), nn.BatchNorm2d(tiny.FEATURES), nn.Dropout(0.5))
    encoder = fvlc.make_encoder(network, tiny.SIDE, text=tiny.ColourNames())
    model = fvlc.train(colours, tmp_path / "m", "pcbm", tiny.CONCEPTS, encoder=encoder)
    pixels = model.preprocess(photo)[None]
    assert torch.equal(model(pixels), model.train()(pixels))
    assert network.training and model.encoder.is_as_loaded

    model.encoder.tower.network[2].train()  # As for Monte Carlo dropout.
    first, second = (model.explain([photo])[0].features for _ in range(2))
    assert not np.allclose(first, second, atol=1e-4)


def test_a_callers_autocast_rounds_nothing_that_is_cached(tiny_model, photo, encoded, fresh_home):
    model = fvlc.load(tiny_model, "base")
    with torch.autocast("cpu", torch.bfloat16):
        model.explain([photo])
        encode_all(model.encoder, [Photo.at(photo)])
    direct, *cached = readings(model, photo)
    assert np.allclose(cached, direct, atol=1e-6)


def test_the_cards_preprocessing_is_what_is_used(tiny_model, photo, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "edited")
    card = json.loads((folder / "model.json").read_bytes())
    card["preprocessing"] |= {"size": 16, "mean": [0.1, 0.2, 0.3], "resize_mode": "squash"}
    (folder / "model.json").write_text(json.dumps(card))
    [usual, *_] = readings(fvlc.load(tiny_model, "base"), photo)

    model = fvlc.load(folder, "base")
    squashed = np.array(fvlc.read_image(photo).resize((16, 16)), np.float32) / 255
    images = torch.tensor((squashed - [0.1, 0.2, 0.3]) / 0.25).float().permute(2, 0, 1)
    expected = nn.functional.normalize(tiny.network()(images[None]).mean(dim=(2, 3)))
    assert np.allclose(readings(model, photo), expected.detach(), atol=1e-5)
    assert np.allclose(readings(fvlc.load(tiny_model, "base"), photo), usual, atol=1e-5)


def test_a_checksum_tells_signs_and_order():
    layer = nn.Linear(4, 3)
    seen = {checksum(layer)}
    with torch.no_grad():
        layer.weight[1].neg_()
        seen.add(checksum(layer))
        layer.weight[2] = layer.weight[2].flip(0)
    assert len({*seen, checksum(layer)}) == 3
