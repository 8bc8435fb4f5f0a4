"""Exporting, importing, publishing and deleting models."""

import json
import pickle
import shutil
from hashlib import sha256
from io import BytesIO
from zipfile import ZipFile

import pytest
import safetensors.numpy
from msgspec.structs import replace

import fvlc_core as fvlc
from fvlc_core.cli.main import main
from fvlc_core.encoders import pretrained
from fvlc_core.models.checkpoint import read_checkpoint, write_checkpoint
from fvlc_core.models.exchange import export_model, import_model
from fvlc_core.models.records import delete_model
from fvlc_core.models.registry import Sharing, find_model, published_models, register, share
from tests.conftest import SHIPPED

pytestmark = pytest.mark.usefixtures("tiny_model", "fresh_home")


def repacked(folder, card=(), weights=None):
    weights = weights or (folder / "weights.safetensors").read_bytes()
    card = json.loads((folder / "model.json").read_bytes()) | dict(card)
    with ZipFile(file := BytesIO(), "w") as zipped:
        zipped.writestr(
            "model.json", json.dumps(card | {"weights_sha256": sha256(weights).hexdigest()})
        )
        zipped.writestr("weights.safetensors", weights)
    return file


def test_a_model_travels_as_one_file_and_arrives_private(tiny_model, tmp_path, capsys):
    file = str(tmp_path / "birds.fvlc")
    assert [main(["export", str(tiny_model), "--out", file]) for _ in range(2)] == [0, 2]
    assert main(["import", file]) == 0
    assert "Listed as 'birds-2'" in capsys.readouterr().out
    assert ZipFile(file).namelist() == ["model.json", "weights.safetensors"]
    imported, original = (fvlc.load(model).card for model in ("birds-2", tiny_model))
    assert (
        replace(imported, weights_sha256=original.weights_sha256, parts=original.parts) == original
    )
    assert str(tiny_model.parents[1]) not in (tiny_model / "model.json").read_text()
    assert published_models() == SHIPPED


def test_a_bad_file_is_one_sentence_and_lists_nothing(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(
        pretrained, "get_hf_file_metadata", lambda *_, **__: pytest.fail("It asked the hub.")
    )

    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    tensors = safetensors.numpy.load_file(tiny_model / "weights.safetensors")
    misshapen = safetensors.numpy.save(tensors | {"features.mean": tensors["features.mean"][:9]})
    for file, cause in [
        (BytesIO(export_model(tiny_model)[:-99]), "sent.fvlc is damaged"),
        (BytesIO(pickle.dumps(Touch())), "not an exported model"),
        (repacked(tiny_model, weights=pickle.dumps(Touch())), "damaged"),
        (repacked(tiny_model, weights=misshapen), "do not fit"),
        (repacked(tiny_model, {"format_version": 99}), "sent.fvlc has the newer format"),
        (repacked(tiny_model, {"encoder": "hf-hub:someone/code"}), "not on this machine"),
        (repacked(tiny_model, {"encoder": "timm:hf-hub:someone/code"}), "not on this machine"),
        (repacked(tiny_model, {"encoder": "tiny-blind"}), "other weights"),
        (repacked(tiny_model, {"encoder": "module:Mine"}), "trainer's own Mine"),
        (repacked(tiny_model, {"preprocessing": {"size": "large"}}), "damaged"),
        (repacked(tiny_model, {"preprocessing": {"size": 32, "mean": [0, 0]}}), "damaged"),
        (repacked(tiny_model, {"preprocessing": {"size": 0}}), "damaged"),
        (repacked(tiny_model, {"parts": {"head": {"type": "os.system"}}}), "part of type"),
    ]:
        with pytest.raises(fvlc.FvlcError, match=cause):
            import_model(file, "sent.fvlc")
    assert fvlc.list_models() == SHIPPED
    assert not (tmp_path / "ran").exists()


def test_a_model_that_is_replaced_is_private_again(tiny_model, tmp_path):
    name = register(folder := shutil.copytree(tiny_model, tmp_path / "mine"))
    share(name, Sharing.PUBLISHED)
    assert published_models() == [*SHIPPED, "mine"]
    write_checkpoint(read_checkpoint(find_model("cifar10")), folder, overwrite=True)
    assert published_models() == SHIPPED


def test_deleting_spares_shipped_models_and_the_users_own_folder(tiny_model):
    imported = find_model(import_model(BytesIO(export_model(tiny_model)), "sent.fvlc"))
    for name in ("sent", register(tiny_model)):
        delete_model(name)
    with pytest.raises(fvlc.FvlcError, match="cannot be deleted"):
        delete_model("cifar10")
    assert (fvlc.list_models(), imported.exists(), tiny_model.exists()) == (SHIPPED, False, True)
