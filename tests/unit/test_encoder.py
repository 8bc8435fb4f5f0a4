"""An encoder's caches and batches, and networks of every shape with tiny random weights."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import open_clip
import pytest
import safetensors.torch
import timm
import torch
from cachetools import LRUCache
from PIL import Image
from torch import nn
from torch.nn.functional import normalize

import fvlc_core as fvlc
from fvlc_core.data.images import Preprocessing
from fvlc_core.data.photos import Photo
from fvlc_core.encoders import encoder as encoding
from fvlc_core.encoders import pretrained
from fvlc_core.encoders.cache import encode_all
from fvlc_core.encoders.encoder import VIEWS, Encoder, View, soften
from fvlc_core.encoders.pretrained import _open_clip_network, new_encoder
from tests import tiny
from tests.conftest import GALLERY

CPU = torch.device("cpu")
PIXELS = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(0))
TEXT = {"context_length": 8, "vocab_size": 49408, "width": 4, "heads": 1, "layers": 1}
CLIP_TOWERS = {
    "transformer": {"image_size": 64, "layers": 2, "width": 16, "head_width": 8, "patch_size": 32},
    "resnet": {"image_size": 64, "layers": [1, 1, 1, 1], "width": 4},
}
TIMM_TOWERS = {
    "vit_tiny_patch16_224": {"img_size": 64, "patch_size": 32, "embed_dim": 12, "depth": 2},
    "swin_tiny_patch4_window7_224": {
        "img_size": 64,
        "embed_dim": 24,
        "depths": (1, 1, 1, 1),
        "window_size": 2,
    },
    "convnext_atto": {"depths": (1, 1, 1, 1), "dims": (8, 8, 8, 8)},
}


def test_explaining_encodes_each_view_once_and_writes_nothing(tiny_model, encoded, fresh_home):
    model, path = fvlc.load(tiny_model), GALLERY / "moose.jpg"
    results = model.explain([path, path.read_bytes(), Image.open(path)])
    results[0].intervene({"red": 0.0}).smallest_change("leaf")
    fvlc.load(tiny_model, "base").explain([path])
    assert [view for _, view in encoded] == [View(), View(softened=True)]
    assert not fresh_home.exists()


def test_the_memory_cache_is_bounded(monkeypatch):
    assert encoding._recent.maxsize == encoding.RECENT_BYTES
    room_for_five = LRUCache(5 * 4 * tiny.FEATURES, encoding._recent.getsizeof)
    monkeypatch.setattr(encoding, "_recent", room_for_five)
    images = list(np.random.default_rng(0).random((20, 32, 32, 3), np.float32))
    assert tiny.encoder().encode(images).shape == (20, tiny.FEATURES)
    assert len(room_for_five) == 5


def test_the_second_view_is_mirrored_and_blind_to_contrast():
    ramp = torch.linspace(0.2, 0.6, 64).expand(1, 3, 64, 64)
    assert soften(ramp)[0, 0, 0, [0, -1]].tolist() == pytest.approx([1, 0], abs=0.02)
    torch.testing.assert_close(soften(ramp / 2 + 0.3), soften(ramp), atol=1e-5, rtol=0)
    torch.testing.assert_close(soften(0 * ramp + 0.9), 0 * ramp + 0.5, atol=1e-4, rtol=0)


@pytest.mark.parametrize("reads", VIEWS)
def test_the_cache_and_the_attack_read_a_photo_as_explaining_does(fresh_home, reads):
    encoder, photo = tiny.encoder(), Photo.at(GALLERY / "rocket.jpg")
    pixels = encoder.preprocessing.pixels(photo.read())
    expected = encoder.encode([pixels], reads)
    with_gradients = encoder.read(torch.from_numpy(pixels).permute(2, 0, 1)[None], reads)
    assert with_gradients.numpy() == pytest.approx(expected, abs=1e-5)
    for _ in ("stored", "read back"):
        rounding = 5e-4 if "patches" in reads else 0  # They are stored in half precision.
        assert np.abs(encode_all(encoder, [photo], reads=reads) - expected).max() <= rounding


def test_the_disk_cache_knows_content_edit_and_encoder(encoded, fresh_home, tmp_path):
    def newly_encoded(source, name, edit=None, encoder=None):
        encoded.clear()
        shutil.copy(GALLERY / source, tmp_path / name)
        encode_all(encoder or tiny.encoder(), [Photo.at(tmp_path / name)], edit and [edit])
        return len(encoded)

    assert newly_encoded("cat.jpg", "a.jpg") == 1
    assert newly_encoded("cat.jpg", "renamed.jpg") == 0
    assert newly_encoded("moose.jpg", "a.jpg") == 1
    blur = fvlc.Perturbation("blur")
    assert [newly_encoded("cat.jpg", "a.jpg", blur) for _ in range(2)] == [1, 0]
    for network, mean in [(tiny.network(1), 0.5), (tiny.network(), 0.4)]:
        other = fvlc.make_encoder(network, tiny.SIDE, (mean,) * 3, (0.25,) * 3)
        assert newly_encoded("cat.jpg", "a.jpg", encoder=other) == 1


def test_batches_halve_when_a_gpu_runs_out_of_memory(monkeypatch):
    sizes = []

    def run(self, batch):
        sizes.append(len(batch))
        if len(batch) > 2:
            raise torch.OutOfMemoryError
        return [image for image, _ in batch]

    monkeypatch.setattr(Encoder, "_run", run)
    assert tiny.encoder().run([(number, View()) for number in range(9)]) == list(range(9))
    assert sizes == [8, 4, 2, 2, 2, 2, 1]


def test_a_library_user_never_hears_that_it_is_busy(tiny_model):
    model, together = fvlc.load(tiny_model), Barrier(150)
    labels = list(tiny.CLASSES) * 50

    def answer(number):
        together.wait()
        return model.explain([tiny.photo(tiny.CLASSES[labels[number]], number)])[0].label

    with ThreadPoolExecutor(150) as pool:
        assert list(pool.map(answer, range(150))) == labels


def assert_gives_patches_and_layers(encoder, expected):
    pooled, patches, _ = encoder(PIXELS)
    torch.testing.assert_close(pooled, normalize(expected), atol=1e-5, rtol=0)
    assert patches.shape == (2, 4, encoder.size) and not torch.allclose(*patches[0, :2])
    torch.testing.assert_close(patches.norm(dim=-1), torch.ones(2, 4))
    torch.testing.assert_close(encoder(PIXELS[1:]).patches[0], patches[1], atol=1e-5, rtol=0)
    for reads in VIEWS:
        cached = encoder.encode(list(PIXELS.permute(0, 2, 3, 1).numpy()), reads)
        assert cached == pytest.approx(encoder.read(PIXELS, reads).numpy(), abs=1e-4)
    *_, layer = encoder.layers.values()
    held, gradient = layer.maps(lambda: encoder(PIXELS).pooled[:, 0])
    assert held.shape == gradient.shape and held.shape[2] == held.shape[3] and gradient.any()

    adapted = encoder.adapted(encoding.Adapter.of(encoder.tower, 2, None), encoder.preprocessing)
    adapted(PIXELS).pooled[:, 0].sum().backward()
    assert any(up.grad is not None and up.grad.any() for up in adapted.adapter.up)


@pytest.mark.parametrize("name", TIMM_TOWERS)
def test_a_timm_network_of_any_shape_gives_pooled_and_patch_features(monkeypatch, name):
    network = timm.create_model(name, num_classes=0, **TIMM_TOWERS[name]).eval()
    monkeypatch.setattr(pretrained, "_timm_network", lambda *_, **__: (network, Preprocessing(64)))
    assert_gives_patches_and_layers(new_encoder(f"timm:{name}", CPU), network(PIXELS))


def saved_clip(folder, tower):
    config = {"embed_dim": 6, "vision_cfg": CLIP_TOWERS[tower], "text_cfg": TEXT}
    described = {"model_cfg": config, "preprocess_cfg": {"mean": [0] * 3, "std": [1] * 3}}
    (folder / "open_clip_config.json").write_text(json.dumps(described))
    network = open_clip.create_model(f"local-dir:{folder}", load_weights=False).eval()
    safetensors.torch.save_file(network.state_dict(), folder / "open_clip_model.safetensors")
    return network.requires_grad_(False), config


@pytest.fixture
def local_weights(monkeypatch):
    monkeypatch.setattr(pretrained, "_open_clip_network", _open_clip_network)


@pytest.mark.parametrize("tower", CLIP_TOWERS)
def test_an_open_clip_folder_is_an_encoder(local_weights, tmp_path, tower):
    network, _ = saved_clip(tmp_path, tower)
    encoder = new_encoder(f"local-dir:{tmp_path}", CPU)
    assert_gives_patches_and_layers(encoder, network.encode_image(PIXELS))
    expected = network.encode_text(open_clip.tokenize(["a cat", "fur"], 8), normalize=True)
    assert encoder.text.encode(["a cat", "fur"]) == pytest.approx(expected.numpy(), abs=1e-5)


def test_a_file_of_weights_is_an_encoder_until_it_is_replaced(
    local_weights, colours, colours_table, tmp_path, monkeypatch
):
    network, config = saved_clip(tmp_path, "transformer")
    (tmp_path / "Tiny-CLIP.json").write_text(json.dumps(config))
    open_clip.add_model_config(tmp_path / "Tiny-CLIP.json")
    monkeypatch.chdir(tmp_path)
    name = "Tiny-CLIP:open_clip_model.safetensors"
    model = fvlc.train(colours, "m", "pcbm", concept_labels=colours_table, encoder=name)
    assert model.card.encoder == f"Tiny-CLIP:{tmp_path / 'open_clip_model.safetensors'}"
    images = (PIXELS - model.encoder.mean) / model.encoder.std
    torch.testing.assert_close(model.encode(PIXELS), network.encode_image(images, normalize=True))

    saved_clip(tmp_path, "transformer")
    with pytest.raises(fvlc.FvlcError, match="other weights"):
        fvlc.load(tmp_path / "m")
    saved_clip(tmp_path, "resnet")
    with pytest.raises(fvlc.FvlcError, match="another network's weights"):
        fvlc.load(tmp_path / "m")


class Both(nn.Module):
    def forward(self, images):
        return images.amax(dim=(2, 3)), images.flatten(2).mT


@pytest.mark.parametrize(
    ("module", "size", "patches"),
    [(nn.Flatten(), 48, None), (nn.Flatten(2), 16, 3), (nn.AvgPool2d(2), 3, 4), (Both(), 3, 16)],
    ids=["vectors", "tokens", "a map", "both"],
)
def test_a_users_module_may_give_vectors_tokens_or_a_map(module, size, patches):
    encoder, pixels = fvlc.make_encoder(module, size=4), PIXELS[..., :4, :4]
    assert encoder.read(pixels, "pooled").shape == (2, size)
    if patches:
        assert encoder.read(pixels, "patches").shape == (2, 1 + patches, size)
    else:
        with pytest.raises(fvlc.FvlcError, match="no patch features"):
            encoder.read(pixels, "patches")
