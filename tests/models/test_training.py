"""Training from a folder, and the checkpoint that it leaves."""

import json
import os
import shutil
from itertools import product
from zipfile import ZipFile

import numpy as np
import pytest

import fvlc_core as fvlc
from fvlc_core.concepts.vocabulary import CLASS_PROMPTS, built_in, embed_concepts
from fvlc_core.data.datasets import read_dataset
from fvlc_core.data.photos import Photo, files_under
from fvlc_core.models.checkpoint import read_checkpoint, write_checkpoint
from fvlc_core.models.layers import Head, SteadyMap
from fvlc_core.models.records import read_review
from fvlc_core.models.registry import register
from fvlc_core.training.fvlc import FvlcSettings
from fvlc_core.training.fvlc_plus import PairedSettings
from fvlc_core.training.methods.label_free import TrainingSettings, least_needed, train_label_free
from fvlc_core.training.splits import encode_splits
from tests.conftest import GALLERY, SHIPPED


@pytest.fixture
def copy(zoo_model, tmp_path):
    return shutil.copytree(zoo_model, tmp_path / "copy")


@pytest.mark.parametrize("variant", ["base", "fvlc", "fvlc-plus"])
def test_a_trained_model_knows_its_classes_for_the_right_reasons(zoo_model, zoo_concepts, variant):
    model = fvlc.load(zoo_model, variant)
    results = model.explain(GALLERY / f"{name}.jpg" for name in ("cat", "moose", "rocket"))
    assert list(model.concepts) == zoo_concepts
    assert [result.label for result in results] == ["cat", "<b>moose", "=rocket"]
    assert "whiskers" in results[0].top_concepts(2)


def test_a_trained_model_is_listed(zoo, warm_home, tmp_path):
    fvlc.train(zoo, tmp_path / "zoo", concepts=["paws", "smoke"], steps=1)
    assert fvlc.list_models() == [*SHIPPED, "zoo"]
    assert fvlc.load("zoo").variant == "fvlc-plus"


def test_thirty_photos_get_the_gain_of_the_shipped_pairs(zoo, tmp_path, warm_home):
    def tcpc(model):
        kinds, names = ("pixelation", "specks", "zoom"), ("cat", "moose", "rocket")
        pairs = product([GALLERY / f"{name}.jpg" for name in names], map(fvlc.Perturbation, kinds))
        return sum(fvlc.compare(model, *pair).tcpc for pair in pairs)

    concepts = fvlc.load("cifar10").concepts
    plus = fvlc.train(zoo, tmp_path / "out", concepts=concepts)
    assert tcpc(plus) < 0.8 * tcpc(fvlc.load(tmp_path / "out", "base"))


def test_where_two_views_break_a_guard_one_is_used(everyday, zoo, zoo_concepts, tmp_path):
    splits = encode_splits(read_dataset(zoo), everyday.encoder, 0)
    strict = TrainingSettings(fvlc=FvlcSettings(steps=1), paired=PairedSettings(least_detail=0.99))
    write_checkpoint(train_label_free(splits, zoo_concepts, everyday.encoder, strict), tmp_path)
    model = fvlc.load(tmp_path)
    assert (model.views, type(model.bottleneck.concept_map)) == (1, SteadyMap)
    assert model.explain([GALLERY / "cat.jpg"])[0].label == "cat"


def test_training_again_encodes_nothing_and_names_a_bad_file(
    zoo, zoo_concepts, zoo_model, warm_home, copy, encoded, tmp_path, caplog
):
    messy = shutil.copytree(zoo, tmp_path / "messy")
    (messy / "cat" / "broken.jpg").write_bytes((GALLERY / "cat.jpg").read_bytes()[:9000])
    again = fvlc.train(messy, out=copy, concepts=zoo_concepts, overwrite=True)
    assert not encoded
    assert "broken.jpg is damaged" in caplog.text
    assert again.card.weights_sha256 == fvlc.load(zoo_model).card.weights_sha256


def test_without_a_list_a_known_class_keeps_to_its_own_concepts(zoo, fresh_home, tmp_path):
    for source, name in {"cat": "Cat", "=rocket": "mouse"}.items():
        shutil.copytree(zoo / source, tmp_path / "photos" / name)
    model, vocabulary = (
        fvlc.train(tmp_path / "photos", tmp_path / "out"),
        built_in()[0],
    )
    cat, rocket = model.explain([GALLERY / "cat.jpg", GALLERY / "rocket.jpg"])
    assert (cat.label, rocket.label) == ("Cat", "mouse")
    assert set(cat.top_concepts(30)) <= set(vocabulary["cat"])
    assert not set(rocket.top_concepts(3)) & set(vocabulary["mouse"])


def test_class_names_alone_make_all_three_variants(tmp_path, fresh_home):
    photos = {"Moose": "moose", "espresso": "espresso", "a macaw": "parrot", "=1+1": None}
    model = fvlc.train(classes=[*photos, " moose"], out=tmp_path / "out", steps=np.int64(20))
    assert list(model.classes) == list(photos)
    for variant in ("base", "fvlc", "fvlc-plus"):
        results = fvlc.load("out", variant).explain(
            GALLERY / f"{photos[n]}.jpg" for n in list(photos)[:3]
        )
        assert [result.label for result in results] == list(photos)[:3]
    assert not model.explain([GALLERY / "skyline.jpg"])[0].fits
    stability = model.card.results[0].figures
    assert stability["fvlc-plus"]["tcpc"] < 0.75 * stability["base"]["tcpc"]
    assert not any("accuracy" in name for m in model.card.results for name in m.figures["base"])


def test_training_from_names_embeds_each_text_once(everyday, tmp_path, fresh_home, monkeypatch):
    encoder, embedded = everyday.encoder, []
    run = encoder._run_text_tower

    def counted(tokens):
        embedded.extend(tuple(row[row > 0].tolist()) for row in tokens)
        return run(tokens)

    monkeypatch.setattr(encoder, "_run_text_tower", counted)
    fvlc.train(classes=["quoll", "numbat", "bilby"], out=tmp_path / "model", preset="quick")
    assert len(embedded) == len(set(embedded)) >= 3 * len(CLASS_PROMPTS)


def test_class_names_take_the_users_own_concepts(tmp_path, fresh_home):
    concepts = ["antlers", "whiskers"]
    model = fvlc.train(classes=["cat", "moose"], out=tmp_path / "out", concepts=concepts, steps=2)
    results = model.explain([GALLERY / "moose.jpg", GALLERY / "cat.jpg"])
    assert [list(result.top_concepts(1)) for result in results] == [["antlers"], ["whiskers"]]


def test_the_demonstration_needs_no_data_and_reviews_its_mistakes(tmp_path, fresh_home):
    model = fvlc.train(demo=True, out=tmp_path / "demo", steps=5)
    review, measured = read_review(model.card), model.card.results[0]
    right = sum(count for label, answer, count in review.confusion if label == answer)
    assert right / 150 == pytest.approx(measured.figures["fvlc-plus"]["accuracy"], abs=1e-3)
    assert right / 150 > 0.8
    sureness = [mistake.probability for mistake in review.mistakes]
    assert sureness == sorted(sureness, reverse=True) != []
    top = review.photos[review.top_photos[model.concepts.index("a feline face")][0]]
    assert top.photo == Photo.at(GALLERY / "cat.jpg")


def test_new_concepts_and_settings_encode_no_image(zoo, warm_home, encoded, tmp_path):
    settings = {"lambda3": 0, "k1": 3, "steps": 2, "rho_radius": 0.2}
    model = fvlc.train(zoo, tmp_path / "new", concepts=["paws", "trees", "smoke"], **settings)
    assert not encoded
    used = model.card.settings["fvlc"]
    assert (used["lambdas"], used["k1"], used["rho"]["radius"]) == ([0.01, 0.01, 0, 0.01], 3, 0.2)


def test_a_concept_file_that_is_edited_is_embedded_again(zoo, warm_home, everyday, tmp_path):
    for words in (["paws", "smoke"], ["paws", "a wet nose"]):
        (tmp_path / "list.txt").write_text("\n".join(words))
        model = fvlc.train(zoo, tmp_path / "m", "pcbm", tmp_path / "list.txt", overwrite=True)
        assert np.array_equal(model.checkpoint.directions, embed_concepts(everyday.encoder, words))


def test_a_zip_with_a_table_gives_the_model_that_folders_do(
    zoo, zoo_model, warm_home, zoo_concepts, tmp_path
):
    with ZipFile(tmp_path / "flat.zip", "w") as zipped:
        rows = ["file;species"]
        for number, path in enumerate(files_under(zoo)):
            zipped.write(path, f"export/{number:03}.jpg")
            rows.append(f'{number};"{path.parent.name}"')
        zipped.writestr("export/labels.csv", "\r\n".join(rows).encode("utf-16"))
    model = fvlc.train(tmp_path / "flat.zip", tmp_path / "flat", concepts=zoo_concepts)
    assert model.card.weights_sha256 == fvlc.load(zoo_model).card.weights_sha256


def test_a_class_borrows_concepts_only_where_accuracy_needs_them():
    labels, activations = np.arange(100) % 2, np.ones((100, 1))
    activations[labels == 0] = -1
    good, blind = Head(np.array([[0], [1.0]]), np.zeros(2)), Head(np.zeros((2, 1)), np.zeros(2))
    for needed, chosen in {0: 0, 10: 15, 40: 60, 99: 0}.items():
        heads = {count: good if count >= needed else blind for count in (0, 15, 60)}
        assert least_needed(heads.get, 60, activations, labels) == chosen


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "magic"}, "Choose from: label-free"),
        ({"objective": "half"}, "projection-only"),
        ({"concepts": ["paws", "fur " * 80]}, "75 tokens"),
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
    zoo, tmp_path, fresh_home, encoded, options, cause
):
    with pytest.raises(fvlc.FvlcError, match=cause):
        fvlc.train(zoo, out=tmp_path / "out", **options)
    assert not encoded
    assert not (tmp_path / "out").exists()


def test_training_never_overwrites_by_default_and_never_other_files(zoo, copy, monkeypatch):
    with pytest.raises(fvlc.FvlcError, match="already holds a model"):
        fvlc.train(zoo, out=copy)
    with pytest.raises(fvlc.FvlcError, match="holds other files"):
        fvlc.train(zoo, out=zoo, overwrite=True)
    monkeypatch.chdir(copy)
    with pytest.raises(fvlc.FvlcError, match="current"):
        fvlc.train(zoo, out=".", overwrite=True)


def test_a_checkpoint_survives_a_round_trip(zoo_model, tmp_path):
    write_checkpoint(read_checkpoint(zoo_model), tmp_path / "again")
    for file in zoo_model.iterdir():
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
    assert fvlc.load("cifar10").classes[0] == "airplane"


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"format_version": 2, "classes": 7}, "newer format 2"), ({"classes": ["one"]}, "damaged")],
)
def test_a_card_that_does_not_fit_is_one_sentence(copy, change, cause):
    card = copy / "model.json"
    card.write_text(json.dumps(json.loads(card.read_bytes()) | change))
    with pytest.raises(fvlc.FvlcError, match=cause):
        fvlc.load(copy)


def test_a_trained_model_never_takes_another_ones_name(copy, fresh_home):
    folder = copy.rename(copy.with_name("everyday"))
    assert register(folder) == register(folder) == "everyday-2"
    assert len(fvlc.load("everyday").classes) > 250
