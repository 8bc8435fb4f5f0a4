"""Real encoders, held against what their own libraries give."""

from pathlib import Path

import numpy as np
import open_clip
import pytest
import timm
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score
from torch.nn.functional import normalize
from torchvision.datasets import ImageFolder

import fvlc_core as fvlc
from fvlc_core.encoders import encoder as encoding
from fvlc_core.encoders.pretrained import full_name, load_encoder, new_encoder, weights_of
from tests.conftest import GALLERY

SIGLIP, RESNET = "ViT-B-16-SigLIP:webli", "timm:resnet18.a1_in1k"


@pytest.fixture(scope="module")
def stock():
    weights = weights_of("ViT-B-32")
    network, _, transform = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", weights)
    return network.eval().requires_grad_(False), transform


def test_image_features_match(cifar100, stock):
    (network, transform), paths = stock, sorted(GALLERY.glob("*.jpg"))[::3]
    expected = network.encode_image(torch.stack([transform(Image.open(p)) for p in paths]), True)
    features = cifar100.encoder.encode([cifar100.pixels(path) for path in paths])
    assert (features * expected.numpy()).sum(axis=1).min() > 0.999


def test_shortened_text_batches_match(cifar100, stock):
    texts = ["a rather long description of a thing", "fur", "two ears"]
    expected = stock[0].encode_text(open_clip.tokenize(texts), normalize=True).numpy()
    assert cifar100.encoder.text.encode(texts) == pytest.approx(expected, abs=1e-5)


def test_a_remembered_text_keeps_its_place_among_new_ones(cifar100, stock):
    cifar100.encoder.text.encode(["a striped tail"])
    texts = ["two long grey ears", "a striped tail", "paws", "two long grey ears"]
    expected = stock[0].encode_text(open_clip.tokenize(texts), normalize=True).numpy()
    for _ in ("some are new", "none is"):
        embeddings = cifar100.encoder.text.encode(texts)
        assert embeddings == pytest.approx(expected, abs=1e-5)
        embeddings[:] = 0  # What a caller does with them must not reach the memory.


def test_a_text_past_75_tokens_is_named(cifar100):
    assert cifar100.encoder.text.encode(["fur " * 75]).shape == (1, 512)
    with pytest.raises(fvlc.FvlcError, match=r"'fur fur.*75 tokens"):
        cifar100.encoder.text.encode(["paws", "fur " * 76])


def test_a_photo_gives_the_same_alone_and_in_a_batch(cifar100, encoded):
    cat = fvlc.read_image(GALLERY / "cat.jpg")
    [alone] = cifar100.explain([cat])
    encoding._recent.clear()
    batch = cifar100.explain([cat.rotate(degrees) for degrees in range(-4, 5)])
    assert len(encoded) == 2 * 10
    assert batch[4].activations == pytest.approx(alone.activations, abs=1e-3)


def test_an_encoder_has_one_name():
    assert full_name("ViT-B-32-quickgelu") == "ViT-B-32:openai"
    with pytest.raises(fvlc.FvlcError, match="ViT-B-32:openai"):
        full_name("ViT-B/32")


def assert_same_pixels(encoder, transform, path):
    """Ours are cropped before they are scaled, which rounds a few by a grey level."""
    pixels = torch.from_numpy(encoder.preprocessing.pixels(fvlc.read_image(path))).permute(2, 0, 1)
    expected = transform(Image.open(path)) * encoder.std + encoder.mean
    assert (pixels - expected).abs().max() < 2.5 / 255
    assert (pixels - expected).abs().mean() < 0.1 / 255
    return pixels[None], transform(Image.open(path))[None]


def test_siglip_reads_photos_and_texts_as_open_clip_does():
    encoder, texts = load_encoder(SIGLIP), ["A cat's whiskers!", "fur"]
    network, _, transform = open_clip.create_model_and_transforms(*SIGLIP.split(":"))
    ours, theirs = assert_same_pixels(encoder, transform, GALLERY / "moose.jpg")
    encoder.text.encode(texts)  # Its tokenizer then lies beside its weights.
    folder = str(Path(weights_of(SIGLIP)).parent)
    tokenizer = open_clip.tokenizer.HFTokenizer(folder, 64, clean="canonicalize")
    with torch.no_grad():
        expected = network.eval().encode_image(theirs, normalize=True)
        words = network.encode_text(tokenizer(texts), True)
    features = encoder(ours)
    assert float(features.pooled @ expected.T) > 0.9999
    assert features.patches.shape == (1, 14 * 14, 768)
    assert encoder.text.encode(texts) == pytest.approx(words.numpy(), abs=1e-5)
    assert encoder.text.fits(["fur " * 60, "fur " * 70]) == [True, False]

    from_hub = new_encoder("hf-hub:timm/ViT-B-16-SigLIP", torch.device("cpu"))
    assert from_hub.fingerprint == encoder.fingerprint
    assert from_hub.text.encode(texts) == pytest.approx(words.numpy(), abs=1e-5)


def test_an_image_folder_trains_grounded_concepts_on_siglip(zoo, tmp_path):
    photos = ImageFolder(zoo, is_valid_file=lambda path: Path(path).stem < "3")
    concepts = ["whiskers", "antlers", "a launch pad"]
    model = fvlc.train(photos, tmp_path / "siglip", concepts=concepts, steps=2, least_presence=0)
    assert (model.card.method, model.card.encoder) == ("grounded", SIGLIP)
    assert model.card.preprocessing["resize_mode"] == "squash"
    [result] = model.explain([GALLERY / "moose.jpg"])
    assert (result.label, *result.top_concepts(1, "activation")) == ("<b>moose", "antlers")


def test_resnet_18_reads_photos_as_timm_does():
    encoder = load_encoder(RESNET)
    network = timm.create_model(RESNET.removeprefix("timm:"), pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    for name in ("cat", "rocket"):
        ours, theirs = assert_same_pixels(encoder, transform, GALLERY / f"{name}.jpg")
        assert float(encoder(ours).pooled @ normalize(network(theirs).detach()).T) > 0.9999


def test_resnet_18_becomes_a_label_free_cbm(zoo, warm_home, tmp_path):
    concepts = ["whiskers", "antlers", "a launch pad"]
    model = fvlc.train(zoo, tmp_path / "resnet", concepts=concepts, encoder=RESNET, steps=2)
    assert (model.card.encoder, model.card.teacher) == (RESNET, "ViT-B-32:openai")
    results = model.explain([GALLERY / f"{name}.jpg" for name in ("cat", "moose", "rocket")])
    assert [result.label for result in results] == ["cat", "<b>moose", "=rocket"]
    assert [next(iter(result.top_concepts(1))) for result in results] == concepts
    assert fvlc.ask(model, GALLERY / "cat.jpg", "whiskers").heat.shape == (224, 224)


def test_clips_patches_point_at_the_object(cifar100):
    encoder, names = cifar100.encoder, ["cat", "sunflower"]
    texts = encoder.text.encode([f"a photo of a {name}" for name in names])
    cat, flower = (cifar100.pixels(GALLERY / f"{name}.jpg") for name in names)
    for inset in (np.s_[:3, 4:], np.s_[4:, :3]):  # Neither is its own transpose or mirror image.
        is_flower = np.zeros((7, 7), bool)
        is_flower[inset] = True
        pixels = cat.copy()
        small = np.array(Image.fromarray(np.uint8(255 * flower)).resize((96, 96))) / 255
        pixels[np.kron(is_flower, np.ones((32, 32), bool))] = small.reshape(-1, 3)
        [features] = encoder.encode([pixels], "patches")
        scores = features[1:] @ (texts[1] - texts[0])
        assert roc_auc_score(is_flower.flatten(), scores) > 0.9
