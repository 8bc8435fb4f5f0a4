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
from fvlc_core.models.checkpoint import read_checkpoint, write_checkpoint
from fvlc_core.models.exchange import export_model, import_model
from fvlc_core.models.records import delete_model
from fvlc_core.models.registry import Sharing, find_model, published_models, register, share
from tests.conftest import SHIPPED

pytestmark = pytest.mark.usefixtures("zoo_model", "fresh_home")


def repacked(folder, card=(), weights=None):
    weights = weights or (folder / "weights.safetensors").read_bytes()
    card = json.loads((folder / "model.json").read_bytes()) | dict(card)
    with ZipFile(file := BytesIO(), "w") as zipped:
        zipped.writestr(
            "model.json", json.dumps(card | {"weights_sha256": sha256(weights).hexdigest()})
        )
        zipped.writestr("weights.safetensors", weights)
    return file


def test_a_model_travels_as_one_file_and_arrives_private(zoo_model, tmp_path, capsys):
    file = str(tmp_path / "birds.fvlc")
    assert [main(["export", str(zoo_model), "--out", file]) for _ in range(2)] == [0, 2]
    assert main(["import", file]) == 0
    assert "Listed as 'birds-2'" in capsys.readouterr().out
    assert ZipFile(file).namelist() == ["model.json", "weights.safetensors"]
    imported, original = (fvlc.load(model).card for model in ("birds-2", zoo_model))
    assert replace(imported, weights_sha256=original.weights_sha256) == original
    assert str(zoo_model.parents[1]) not in (zoo_model / "model.json").read_text()
    assert published_models() == SHIPPED


def test_a_bad_file_is_one_sentence_and_lists_nothing(zoo_model, tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    tensors = safetensors.numpy.load_file(zoo_model / "weights.safetensors")
    misshapen = safetensors.numpy.save(tensors | {"features.mean": tensors["features.mean"][:9]})
    for file, cause in [
        (BytesIO(export_model(zoo_model)[:-99]), "sent.fvlc is damaged"),
        (BytesIO(pickle.dumps(Touch())), "not an exported model"),
        (repacked(zoo_model, weights=pickle.dumps(Touch())), "damaged"),
        (repacked(zoo_model, weights=misshapen), "damaged"),
        (repacked(zoo_model, {"format_version": 99}), "sent.fvlc has the newer format"),
        (repacked(zoo_model, {"encoder": "hf-hub:someone/code"}), "no encoder"),
        (repacked(zoo_model, {"encoder": "RN50:openai"}), "damaged"),
    ]:
        with pytest.raises(fvlc.FvlcError, match=cause):
            import_model(file, "sent.fvlc")
    assert fvlc.list_models() == SHIPPED
    assert not (tmp_path / "ran").exists()


def test_a_model_that_is_replaced_is_private_again(zoo_model, tmp_path):
    name = register(folder := shutil.copytree(zoo_model, tmp_path / "mine"))
    share(name, Sharing.PUBLISHED)
    assert published_models() == [*SHIPPED, "mine"]
    write_checkpoint(read_checkpoint(find_model("cifar10")), folder, overwrite=True)
    assert published_models() == SHIPPED


def test_deleting_spares_shipped_models_and_the_users_own_folder(zoo_model):
    imported = find_model(import_model(BytesIO(export_model(zoo_model)), "sent.fvlc"))
    for name in ("sent", register(zoo_model)):
        delete_model(name)
    with pytest.raises(fvlc.FvlcError, match="cannot be deleted"):
        delete_model("cifar10")
    assert (fvlc.list_models(), imported.exists(), zoo_model.exists()) == (SHIPPED, False, True)
