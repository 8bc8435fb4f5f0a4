import re

import numpy as np
import pytest
from PIL import Image

import fvlc_core as fvlc
from fvlc_core import storage
from fvlc_core.concepts.vocabulary import (
    concepts_of,
    own_concepts,
    retired_concepts,
    shipped_vocabulary,
)
from fvlc_core.models.model import load_variants
from fvlc_core.stability.comparison import Thresholds, check_properties
from tests.conftest import FAMILY, GALLERY, GROUNDED, LABEL_FREE, SHARED, needs_samples

ANSWERS = {
    "cat": {"cat"},
    "dandelions": {"dandelion", "field"},
    "espresso": {"coffee", "cup"},
    "dog": {"dog"},
    "goldfish": {"goldfish"},
    "moose": {"moose", "deer"},
    "rocket": {"rocket"},
    "windmill": {"windmill"},
}


@pytest.mark.parametrize("variant", ["base", "fvlc", "fvlc-plus"])
def test_everyday_names_the_gallery(variant):
    results = fvlc.load("everyday", variant).explain(GALLERY / f"{name}.jpg" for name in ANSWERS)
    for result, answers in zip(results, ANSWERS.values(), strict=True):
        assert result.label in answers
        assert result.fits
        assert result.contributions.sum() + result.bias == result.logits.max()


@needs_samples
def test_everyday_names_photos_that_it_was_not_calibrated_on(everyday):
    paths = sorted((SHARED / "objects" / "test").glob("*/*.jpg"))[::5]
    right = [
        r.label == path.parent.name for r, path in zip(everyday.explain(paths), paths, strict=True)
    ]
    assert np.mean(right) >= 0.8


def test_a_photo_of_no_class_is_rejected(everyday):
    [blank] = everyday.explain([Image.new("RGB", (300, 300), "grey")])
    cat, coffee = fvlc.load("cifar10").explain([GALLERY / "cat.jpg", GALLERY / "espresso.jpg"])
    assert (blank.fits, coffee.fits) == (False, False)
    assert (cat.label, cat.fits) == ("cat", True)


@pytest.mark.parametrize("variant", ["base", "fvlc-plus"])
def test_skin_sees_no_lesion_in_everyday_photos(variant):
    results = fvlc.load("skin", variant).explain(GALLERY / f"{name}.jpg" for name in ANSWERS)
    assert not any(result.fits for result in results)


def test_a_face_alone_has_no_paws_and_no_tail(everyday):
    [result] = everyday.explain([GALLERY / "cat.jpg"])
    assert {"whiskers", "striped fur"} <= set(result.top_concepts(5))
    assert not {"paws", "claws", "a long tail"} & set(result.places)
    assert "paws" in result.not_visible
    assert result.intervene({"overall look": 0}).label == "cat"


def test_a_covered_part_is_no_longer_a_reason(everyday):
    moose = fvlc.read_image(GALLERY / "moose.jpg")
    covered = moose.copy()
    covered.paste("forestgreen", (0, 0, covered.width, covered.height // 2))
    before, after = everyday.explain([moose, covered])
    assert "antlers" in before.top_concepts(2) and "antlers" not in after.top_concepts(2)


def test_fvlc_plus_is_steadier_than_base_on_the_gallery():
    def mean_tcpc(model):
        noise = fvlc.Perturbation("noise")
        return np.mean(
            [fvlc.compare(model, GALLERY / f"{name}.jpg", noise).tcpc for name in ANSWERS]
        )

    models = load_variants("cifar100")
    assert mean_tcpc(models["fvlc-plus"]) < 0.8 * mean_tcpc(models["base"])


@pytest.mark.parametrize("name", LABEL_FREE)
def test_a_shipped_model_follows_its_vocabulary(name):
    model, vocabulary = fvlc.load(name), shipped_vocabulary(name)
    weights = model.bottleneck.head.weights
    assert list(model.concepts) == concepts_of(vocabulary)
    assert weights.min() == 0
    assert weights.any(axis=1).all()
    borrowed = np.count_nonzero(weights * ~own_concepts(vocabulary, model.classes), axis=1)
    assert borrowed.max() <= model.card.settings["borrowed"]


@pytest.mark.parametrize("name", GROUNDED)
def test_a_grounded_model_has_its_vocabulary_its_audit_and_its_retired_names(name):
    model = fvlc.load(name)
    assert set(model.concepts) == set(concepts_of(shipped_vocabulary(name)))
    assert model.card.method == "grounded" and model.card.result("audit.reasons")
    assert (model.residual is None) == (name == "birds")
    assert not set(retired_concepts()[name]) & set(model.concepts)


@pytest.mark.parametrize("name", GROUNDED + LABEL_FREE)
def test_a_shipped_model_has_three_variants_and_a_full_card(name):
    variants = load_variants(name)
    card = variants["base"].card
    assert list(variants) == ["base", "fvlc", "fvlc-plus"]
    assert card.credit and card.terms and (card.gallery or card.expects)
    assert all((GALLERY / f"{photo}.jpg").is_file() for photo in card.gallery)
    assert {"accuracy", "stability.unseen", "trade-off"} <= {m.key for m in card.results}
    assert ("Not for diagnosis" in card.caution) == (name == "skin")


def test_all_shipped_files_fit_in_80_megabytes():
    files = [*storage.shipped_models().glob("*/*"), *storage.assets().glob("*/*")]
    assert sum(file.stat().st_size for file in files) < 80e6


@pytest.mark.parametrize(
    ("name", "photo", "answer"),
    [
        ("cifar10", "dog", "dog"),
        ("cifar100", "sunflower", "sunflower"),
        ("scenes", "hilltop-castle", "castle"),
    ],
)
def test_a_shipped_model_names_its_gallery_photo(name, photo, answer):
    assert fvlc.load(name).explain([GALLERY / f"{photo}.jpg"])[0].label == answer


def test_the_everyday_vocabulary_keeps_its_rules():
    vocabulary = shipped_vocabulary("everyday")
    assert len(vocabulary) >= 250
    assert not set(vocabulary) & set(concepts_of(vocabulary))
    for name, concepts in vocabulary.items():
        assert 4 <= len(set(concepts)) == len(concepts) <= 20, name
        assert max(map(len, concepts)) <= 30, name
        others = "|".join(set(concepts) - {"orange peel", "tree trunks"})
        assert not re.search(rf"\b{name}s?\b", others, re.IGNORECASE), name


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: fvlc.load("everday"), "Choose from: everyday"),
        (lambda: fvlc.load(variant="plus"), "base, fvlc, fvlc-plus"),
        (lambda: fvlc.load().explain("cat.jpg"), "takes a list"),
    ],
)
def test_a_mistake_says_what_would_work(mistake, cause):
    with pytest.raises(fvlc.FvlcError, match=cause):
        mistake()


@pytest.mark.parametrize("name", FAMILY[:3])
def test_a_bird_model_sees_no_bird_in_everyday_photos(name):
    photos = (GALLERY / f"{photo}.jpg" for photo in fvlc.load().card.gallery)
    assert not any(result.fits for result in fvlc.load(name).explain(photos))


@pytest.mark.parametrize("name", FAMILY)
def test_a_shipped_model_repeats_its_cards_accuracy_on_its_validation_features(name):
    mending = fvlc.mend(name)
    on_card = mending.original.card.results[0].figures["base"]["accuracy"]
    assert mending.preview().accuracy_before == pytest.approx(on_card, abs=0.06)
    assert mending.original.card.credit and mending.original.card.terms


def test_base_is_close_to_itself_but_not_perfectly_stable():
    base, _, plus = load_variants("cifar10").values()
    strict = Thresholds(alpha=0, beta=1)
    cat = base.pixels(GALLERY / "cat.jpg")
    own, other = (check_properties(base, model, cat, strict).values() for model in (base, plus))
    assert [check.holds for check in own] == [True, True, False, False]
    assert [check.holds for check in other][::2] == [False, False]
