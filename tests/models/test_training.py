"""Training where it matters what CLIP sees, or what ships for it."""

import shutil
from itertools import product

import numpy as np
import pytest

import fvlc_core as fvlc
from fvlc_core.concepts.vocabulary import CLASS_PROMPTS, built_in
from fvlc_core.data.photos import Photo
from fvlc_core.encoders import pretrained
from fvlc_core.models.layers import WienerProjection
from fvlc_core.models.records import read_review
from fvlc_core.training import fvlc_plus
from tests.conftest import GALLERY


@pytest.mark.parametrize("variant", ["base", "fvlc", "fvlc-plus"])
def test_a_trained_model_knows_its_classes_for_the_right_reasons(zoo_model, zoo_concepts, variant):
    model = fvlc.load(zoo_model, variant)
    results = model.explain(GALLERY / f"{name}.jpg" for name in ("cat", "moose", "rocket"))
    assert list(model.concepts) == zoo_concepts
    assert [result.label for result in results] == ["cat", "<b>moose", "=rocket"]
    assert "whiskers" in results[0].top_concepts(2)


def test_thirty_photos_get_the_gain_of_the_shipped_pairs(zoo, tmp_path, warm_home):
    def tcpc(model):
        kinds, names = ("pixelation", "specks", "zoom"), ("cat", "moose", "rocket")
        pairs = product([GALLERY / f"{name}.jpg" for name in names], map(fvlc.Perturbation, kinds))
        return sum(fvlc.compare(model, *pair).tcpc for pair in pairs)

    concepts = fvlc.load("cifar10").concepts
    plus = fvlc.train(zoo, tmp_path / "out", "label-free", concepts)
    assert tcpc(plus) < 0.8 * tcpc(fvlc.load(tmp_path / "out", "base"))


def test_where_two_views_break_a_guard_one_is_used(
    zoo, zoo_concepts, warm_home, tmp_path, monkeypatch
):
    monkeypatch.setattr(fvlc_plus, "MIN_DETAIL", 0.99)
    model = fvlc.train(zoo, tmp_path / "out", "label-free", zoo_concepts, steps=1)
    assert (model.reads, type(model.concept_layer)) == ("pooled", WienerProjection)
    assert model.explain([GALLERY / "cat.jpg"])[0].label == "cat"


def test_without_a_list_a_known_class_keeps_to_its_own_concepts(zoo, warm_home, tmp_path):
    for source, name in {"cat": "Cat", "=rocket": "mouse"}.items():
        shutil.copytree(zoo / source, tmp_path / "photos" / name)
    model, vocabulary = (
        fvlc.train(tmp_path / "photos", tmp_path / "out", "label-free", steps=5),
        built_in()[0],
    )
    cat, rocket = model.explain([GALLERY / "cat.jpg", GALLERY / "rocket.jpg"])
    assert (cat.label, rocket.label) == ("Cat", "mouse")
    assert set(cat.top_concepts(30)) <= set(vocabulary["cat"])
    assert not set(rocket.top_concepts(3)) & set(vocabulary["mouse"])


def test_class_names_alone_make_all_three_variants(tmp_path, fresh_home):
    photos = {"Moose": "moose", "espresso": "espresso", "a macaw": "parrot", "=1+1": None}
    names = [*photos, " moose"]
    model = fvlc.train(None, tmp_path / "out", "label-free", classes=names, steps=np.int64(20))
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


def test_training_from_names_embeds_each_text_once(tmp_path, fresh_home, monkeypatch):
    run, embedded = pretrained._OpenClipText._run, []

    def counted(self, tokens):
        embedded.extend(tuple(row[row > 0].tolist()) for row in tokens)
        return run(self, tokens)

    monkeypatch.setattr(pretrained._OpenClipText, "_run", counted)
    fvlc.train(None, tmp_path / "m", "label-free", classes=["quoll", "numbat", "bilby"], steps=1)
    assert len(embedded) == len(set(embedded)) >= 3 * len(CLASS_PROMPTS)


def test_class_names_take_the_users_own_concepts(tmp_path, fresh_home):
    concepts = ["antlers", "whiskers"]
    model = fvlc.train(
        None, tmp_path / "out", "label-free", concepts, classes=["cat", "moose"], steps=2
    )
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
    top = review.photos[review.top_photos[model.concepts.index("whiskers")][0]]
    assert top.photo == Photo.at(GALLERY / "cat.jpg")


def test_a_text_that_is_too_long_stops_training_before_any_photo_is_encoded(
    zoo, tmp_path, fresh_home, encoded
):
    with pytest.raises(fvlc.FvlcError, match="62 tokens"):
        fvlc.train(zoo, out=tmp_path / "out", concepts=["paws", "fur " * 80])
    assert not encoded
