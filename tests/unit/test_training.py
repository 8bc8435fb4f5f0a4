"""Training from a folder, and the checkpoint that it leaves."""

import json
import os
import shutil
from functools import partial
from zipfile import ZipFile

import numpy as np
import pytest

import fvlc_core as fvlc
from fvlc_core.concepts.vocabulary import embed_concepts
from fvlc_core.data.photos import Photo, files_under
from fvlc_core.encoders.cache import encode_all
from fvlc_core.models.card import read_card
from fvlc_core.models.checkpoint import read_checkpoint, write_checkpoint
from fvlc_core.models.layers import as_array
from fvlc_core.models.registry import find_model, register
from tests import tiny
from tests.conftest import GALLERY, SHIPPED

train = partial(fvlc.train, encoder="tiny")


@pytest.fixture
def tiny_home(tiny_model, home, fresh_home):
    """It lists no trained model, and has the features that training on `colours` needs."""
    fresh_home.mkdir(exist_ok=True)
    shutil.copy(home / "features.sqlite", fresh_home)


@pytest.fixture
def copy(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "copy")


def test_a_trained_model_is_listed(colours, tiny_home, tmp_path):
    train(colours, tmp_path / "mine", concepts=["red", "green", "blue"], steps=1)
    assert fvlc.list_models() == [*SHIPPED, "mine"]
    assert fvlc.load("mine").variant == "fvlc-plus"


def test_training_again_encodes_nothing_and_names_a_bad_file(
    colours, tiny_model, tiny_home, copy, encoded, tmp_path, caplog
):
    messy = shutil.copytree(colours, tmp_path / "messy")
    (messy / "leaf" / "broken.jpg").write_bytes((GALLERY / "cat.jpg").read_bytes()[:9000])
    again = train(messy, out=copy, concepts=tiny.CONCEPTS, steps=5, overwrite=True)
    assert not encoded
    assert "broken.jpg is damaged" in caplog.text
    assert again.card.weights_sha256 == fvlc.load(tiny_model).card.weights_sha256


def test_new_concepts_and_settings_encode_no_image(colours, tiny_home, encoded, tmp_path):
    settings = {"lambda3": 0, "k1": 3, "steps": 2, "rho_radius": 0.2}
    model = train(colours, tmp_path / "new", concepts=["paws", "trees", "smoke"], **settings)
    assert not encoded
    assert (
        settings.items() <= model.card.settings.items() and model.card.settings["lambda1"] == 0.01
    )


def test_a_concept_file_that_is_edited_is_embedded_again(colours, tiny_home, tmp_path):
    for words in (["paws", "smoke"], ["paws", "a wet nose"]):
        (tmp_path / "list.txt").write_text("\n".join(words))
        model = train(colours, tmp_path / "m", "pcbm", tmp_path / "list.txt", overwrite=True)
        assert np.array_equal(
            as_array(model.concept_layer.directions), embed_concepts(tiny.encoder(), words)
        )


def test_a_zip_with_a_table_gives_the_model_that_folders_do(
    colours, tiny_model, tiny_home, tmp_path
):
    with ZipFile(tmp_path / "flat.zip", "w") as zipped:
        rows = ["file;species"]
        for number, path in enumerate(files_under(colours)):
            zipped.write(path, f"export/{number:03}.png")
            rows.append(f'{number};"{path.parent.name}"')
        zipped.writestr("export/labels.csv", "\r\n".join(rows).encode("utf-16"))
    model = train(tmp_path / "flat.zip", tmp_path / "flat", concepts=tiny.CONCEPTS, steps=5)
    assert model.card.weights_sha256 == fvlc.load(tiny_model).card.weights_sha256


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "magic"}, "Choose from: grounded, label-free"),
        ({"objective": "half"}, "projection-only"),
        ({"concepts": "absent.txt"}, "absent.txt cannot be opened"),
        ({"seed": -1}, "seed cannot be -1"),
        ({"steps": "many"}, "steps cannot be 'many'"),
        ({"lambda1": float("nan")}, "lambda1 cannot be nan"),
        ({"lamda1": 1}, "nearest are: lambda1"),
        ({"preset": "slow"}, "quick, standard, thorough"),
        ({"device": "cuda:7"}, "no device 'cuda:7'"),
        ({"classes": ["a", "b"]}, "one of these"),
        ({"llm_model": "small"}, "both --llm-url"),
    ],
)
def test_a_mistake_stops_training_before_any_photo_is_encoded(
    colours, tmp_path, fresh_home, encoded, options, cause
):
    with pytest.raises(fvlc.FvlcError, match=cause):
        train(colours, out=tmp_path / "out", **options)
    assert not encoded
    assert not (tmp_path / "out").exists()


def test_training_never_overwrites_by_default_and_never_other_files(colours, copy, monkeypatch):
    with pytest.raises(fvlc.FvlcError, match="already holds a model"):
        train(colours, out=copy)
    with pytest.raises(fvlc.FvlcError, match="holds other files"):
        train(colours, out=colours, overwrite=True)
    monkeypatch.chdir(copy)
    with pytest.raises(fvlc.FvlcError, match="current"):
        train(colours, out=".", overwrite=True)


def test_a_checkpoint_survives_a_round_trip(tiny_model, tmp_path):
    write_checkpoint(read_checkpoint(tiny_model), tmp_path / "again")
    for file in tiny_model.iterdir():
        assert (tmp_path / "again" / file.name).read_bytes() == file.read_bytes()


@pytest.mark.parametrize("failing", ["fsync", "rename"])
def test_a_failed_write_leaves_what_was_there(copy, monkeypatch, failing):
    checkpoint, real = read_checkpoint(copy).with_card(description="New"), getattr(os, failing)

    def fail(first, *rest):
        if failing == "fsync" or first.name == "new":
            raise OSError(28, "No space left on device")
        real(first, *rest)

    monkeypatch.setattr(os, failing, fail)
    for folder in (copy, copy.with_name("fresh")):
        with pytest.raises(fvlc.FvlcError, match="No space left"):
            write_checkpoint(checkpoint, folder, overwrite=True)
    assert list(copy.parent.iterdir()) == [copy]
    assert read_checkpoint(copy).card.description != "New"


@pytest.mark.parametrize("file", ["model.json", "weights.safetensors"])
def test_a_checkpoint_cut_short_spoils_no_other(copy, fresh_home, file):
    register(copy)
    (copy / file).write_bytes((copy / file).read_bytes()[:-40])
    with pytest.raises(fvlc.FvlcError, match=f"{file} is missing or damaged"):
        fvlc.load("copy")
    assert read_checkpoint(find_model("cifar10")).card.classes[0] == "airplane"


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"format_version": 3, "classes": 7}, "newer format 3"), ({"classes": ["one"]}, "damaged")],
)
def test_a_card_that_does_not_fit_is_one_sentence(copy, change, cause):
    card = copy / "model.json"
    card.write_text(json.dumps(json.loads(card.read_bytes()) | change))
    with pytest.raises(fvlc.FvlcError, match=cause):
        fvlc.load(copy)


def test_a_trained_model_never_takes_another_ones_name(copy, fresh_home):
    folder = copy.rename(copy.with_name("everyday"))
    assert register(folder) == register(folder) == "everyday-2"
    assert len(read_card(find_model("everyday")).classes) > 250


def test_features_alone_train_the_model_that_their_photos_do(colours, tmp_path, encoded):
    paths = sorted(colours.glob("*/*"))
    encoder, labels = tiny.encoder(), [path.parent.name for path in paths]
    features = encode_all(encoder, list(map(Photo.at, paths)))
    encoded.clear()
    model = train((3 * features, labels), tmp_path / "m", concepts=tiny.CONCEPTS, steps=2)
    assert len(encoded) <= len(list(GALLERY.glob("*.jpg")))  # For reference, and none of its own.
    assert model.card.variants == ("base", "fvlc")
    assert [m.key for m in model.card.results] == ["accuracy"]
    results = model.explain(paths)
    assert [result.label for result in results] == labels
    assert np.mean([result.distance for result in results]) == pytest.approx(1, abs=0.2)
    with pytest.raises(fvlc.FvlcError, match="have 9 features, and tiny gives 24"):
        train((features[:, :9], labels), tmp_path / "other", concepts=tiny.CONCEPTS)


def test_an_encoder_that_reads_no_text_learns_its_concepts_from_a_teacher(colours, tmp_path):
    taught = {"encoder": "tiny-blind", "teacher": "tiny", "steps": 2}
    model = train(colours, tmp_path / "m", concepts=tiny.CONCEPTS, **taught)
    assert (model.card.teacher, model.card.reads_words) == ("tiny", False)
    table = model.activations([tiny.photo(colour, 99) for colour in ("red", "green", "blue")])
    assert table[["red", "green", "blue"]].idxmax().tolist() == [0, 1, 2]
    with pytest.raises(fvlc.FvlcError, match="reads no text"):
        fvlc.ask(model, tiny.photo("red", 99), "crimson").heat.any()
