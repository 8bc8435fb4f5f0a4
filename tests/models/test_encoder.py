"""Real CLIP, held against stock open_clip."""

import shutil

import numpy as np
import open_clip
import pytest
import torch
from PIL import Image

import fvlc_core as fvlc
from fvlc_core.data.photos import Photo
from fvlc_core.encoders.cache import encode_all
from fvlc_core.encoders.encoder import softened
from fvlc_core.encoders.pretrained import Pretrained
from fvlc_core.stability.perturbations import Perturbation
from tests.conftest import GALLERY


@pytest.fixture(scope="module")
def stock():
    weights = Pretrained.named("ViT-B-32").weights()
    network, _, transform = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", weights)
    return network.eval().requires_grad_(False), transform


def test_image_features_match(everyday, stock):
    (network, transform), paths = stock, sorted(GALLERY.glob("*.jpg"))[::3]
    expected = network.encode_image(torch.stack([transform(Image.open(p)) for p in paths]), True)
    features = everyday.encoder.encode([everyday.pixels(path) for path in paths])
    assert (features * expected.numpy()).sum(axis=1).min() > 0.999


def test_shortened_text_batches_match(everyday, stock):
    texts = ["a rather long description of a thing", "fur", "two ears"]
    expected = stock[0].encode_text(open_clip.tokenize(texts), normalize=True).numpy()
    assert everyday.encoder.text.encode(texts) == pytest.approx(expected, abs=1e-5)


def test_a_remembered_text_keeps_its_place_among_new_ones(everyday, stock):
    everyday.encoder.text.encode(["a striped tail"])
    texts = ["two long grey ears", "a striped tail", "paws", "two long grey ears"]
    expected = stock[0].encode_text(open_clip.tokenize(texts), normalize=True).numpy()
    for _ in ("some are new", "none is"):
        embeddings = everyday.encoder.text.encode(texts)
        assert embeddings == pytest.approx(expected, abs=1e-5)
        embeddings[:] = 0  # What a caller does with them must not reach the memory.


def test_a_text_past_75_tokens_is_named(everyday):
    assert everyday.encoder.text.encode(["fur " * 75]).shape == (1, 512)
    with pytest.raises(fvlc.FvlcError, match=r"'fur fur.*75 tokens"):
        everyday.encoder.text.encode(["paws", "fur " * 76])


def test_a_photo_gives_the_same_alone_and_in_a_batch_of_64(everyday, encoded):
    cat = fvlc.read_image(GALLERY / "cat.jpg")
    [alone] = everyday.explain([cat])
    everyday.encoder._recent.clear()
    batch = everyday.explain([cat.rotate(degrees) for degrees in range(-31, 33)])
    assert len(encoded) == 2 * 65
    assert batch[31].activations == pytest.approx(alone.activations, abs=1e-3)


def test_explaining_encodes_each_view_once_and_writes_nothing(everyday, encoded, fresh_home):
    path = GALLERY / "moose.jpg"
    results = everyday.explain([path, path.read_bytes(), Image.open(path)])
    results[0].intervene({"whiskers": 0.0}).smallest_change("cat")
    fvlc.load("everyday", "base").explain([path])
    assert [view for _, view in encoded] == [0, 1]
    assert not fresh_home.exists()


def test_the_memory_cache_is_bounded(everyday, monkeypatch):
    encoder = everyday.encoder
    monkeypatch.setattr(encoder, "_run", lambda batch: np.zeros((len(batch), 2)))
    encoder.encode(list(np.arange(encoder.REMEMBERED_IMAGES + 9.0)))
    assert len(encoder._recent) == encoder.REMEMBERED_IMAGES
    encoder._recent.clear()


def test_the_second_view_is_mirrored_and_blind_to_contrast():
    ramp = torch.linspace(0.2, 0.6, 64).expand(1, 3, 64, 64)
    assert softened(ramp)[0, 0, 0, [0, -1]].tolist() == pytest.approx([1, 0], abs=0.02)
    assert softened(ramp / 2 + 0.3) == pytest.approx(softened(ramp), abs=1e-5)
    assert softened(0 * ramp + 0.9) == pytest.approx(0 * ramp + 0.5, abs=1e-4)


@pytest.mark.parametrize("views", [1, 2])
def test_the_cache_and_the_attack_read_a_photo_as_explaining_does(everyday, fresh_home, views):
    encoder, path = everyday.encoder, GALLERY / "rocket.jpg"
    pixels = everyday.pixels(path)
    expected = encoder.encode([pixels], views)
    with_gradients = encoder.differentiable(torch.from_numpy(pixels)[None], views)
    assert with_gradients.numpy() == pytest.approx(expected, abs=1e-5)
    for _ in ("stored", "read back"):
        assert np.array_equal(encode_all(encoder, [Photo.at(path)], views=views), expected)


def test_the_disk_cache_knows_content_edit_and_encoder(
    everyday, encoded, fresh_home, tmp_path, monkeypatch
):
    def newly_encoded(source, name, edit=None):
        everyday.encoder._recent.clear()
        encoded.clear()
        shutil.copy(GALLERY / source, tmp_path / name)
        encode_all(everyday.encoder, [Photo.at(tmp_path / name)], [edit] if edit else None)
        return len(encoded)

    assert newly_encoded("cat.jpg", "a.jpg") == 1
    assert newly_encoded("cat.jpg", "renamed.jpg") == 0
    assert newly_encoded("moose.jpg", "a.jpg") == 1
    assert [newly_encoded("cat.jpg", "a.jpg", Perturbation("blur")) for _ in range(2)] == [1, 0]
    monkeypatch.setattr(everyday.encoder, "name", "another")
    assert newly_encoded("cat.jpg", "a.jpg") == 1


def test_batches_halve_when_a_gpu_runs_out_of_memory(everyday, monkeypatch):
    encoder, sizes = everyday.encoder, []

    def run(batch):
        sizes.append(len(batch))
        if len(batch) > 2:
            raise torch.OutOfMemoryError
        return [image for image, _ in batch]

    monkeypatch.setattr(encoder, "_run", run)
    monkeypatch.setattr(encoder, "batch_size", 8)
    assert encoder.run([(number, 0) for number in range(9)]) == list(range(9))
    assert sizes == [8, 4, 2, 2, 2, 2, 1]


def test_an_encoder_has_one_name():
    assert Pretrained.named("ViT-B-32-quickgelu").name == "ViT-B-32:openai"
    with pytest.raises(fvlc.FvlcError, match="ViT-B-32:openai"):
        Pretrained.named("ViT-B/32")
