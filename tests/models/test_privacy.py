"""An export gives the model's answers, and holds no record of which photos it was fitted on."""

import shutil
from dataclasses import replace
from io import BytesIO
from zipfile import ZipFile

import numpy as np
import pytest

import fvlc_core as fvlc
from benchmarks.membership import Receiver, auroc, received
from fvlc_core import storage
from fvlc_core.data.photos import Photo, fingerprints
from fvlc_core.encoders.samples import Samples
from fvlc_core.models.card import WEIGHTS_FILE
from fvlc_core.models.checkpoint import read_checkpoint, write_checkpoint
from fvlc_core.models.exchange import export_model, import_model
from fvlc_core.models.layers import FeatureStatistics
from fvlc_core.models.model import variants_of
from fvlc_core.models.registry import find_model
from tests.conftest import STORED

PHOTOS = sorted((storage.assets() / "photos").glob("*.jpg"))[:72]
CONCEPTS = ["fur", "feathers", "water", "a building", "grass", "a blue sky", "metal", "a flower"]
[PETS] = STORED.glob("format-1/home/runs/*/model/pets")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Every other photo, dealt out to two classes."""
    root = tmp_path_factory.mktemp("privacy")
    for number, photo in enumerate(PHOTOS[::2]):
        (root / "photos" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, root / "photos" / "ab"[number % 2])
    (root / "labels.csv").write_text("class,fur,water\na,1,0\nb,0,1\n")
    return root


@pytest.fixture(scope="module", params=["label-free", "pcbm-h", "cbm-sequential", "cem"])
def trained(request, folder):
    taught = {
        "label-free": {"concepts": CONCEPTS, "steps": 30},
        "pcbm-h": {"concepts": CONCEPTS},
    }.get(request.param, {"concept_labels": folder / "labels.csv"})
    fvlc.train(folder / "photos", folder / request.param, request.param, **taught)
    return folder / request.param


def sent(model):
    return import_model(BytesIO(export_model(model)), "sent.fvlc")


def sent_away(model, home, monkeypatch):
    file = BytesIO(export_model(model))
    monkeypatch.setenv("FVLC_HOME", str(home))
    return import_model(file, "sent.fvlc")


def test_checks_that_find_the_photos_of_a_stored_model_fail_on_its_export(trained):
    model, photos = fvlc.load(trained), list(map(Photo.at, PHOTOS))
    members = np.isin(fingerprints(photos), model.checkpoint.fitted_on)
    samples = Samples(model.encoder, photos, np.zeros(len(photos), int))
    stored, exported = (
        Receiver(c, samples, samples) for c in (model.checkpoint, received(trained))
    )
    for check in (Receiver.fingerprint, Receiver.span, Receiver.mahalanobis):
        assert auroc(members, check(stored)) > 0.9
        assert auroc(members, check(exported)) < 0.7
    assert stored.extremes().any() != model.bottleneck.gives_probabilities
    assert not exported.extremes().any()
    if (distances := stored.components()) is not None:
        assert auroc(members, distances) > 0.9
    assert exported.components() is None
    assert not exported.least_support().any()


def test_the_photo_that_set_the_least_support_cannot_be_told_by_it():
    """Of fewer than 19 validation photos, the 5% quantile is the lowest one's own support."""
    stored, exported = read_checkpoint(PETS), received(PETS)
    photos = list(map(Photo.at, sorted(PETS.parents[3].glob("datasets/pets/*/*"))))
    samples = Samples(fvlc.load(PETS).encoder, photos, np.zeros(len(photos), int))
    [told] = np.flatnonzero(Receiver(stored, samples, samples).least_support())
    assert fingerprints(photos)[told] in stored.tuned_on
    assert not Receiver(exported, samples, samples).least_support().any()
    before, after = (c.variants["base"].least_support for c in (stored, exported))
    assert (0.98 * before < after).all() and (after < before).all()


def test_no_file_of_an_export_names_a_photo(trained):
    with ZipFile(BytesIO(export_model(trained))) as zipped:
        card, weights = map(zipped.read, ["model.json", "weights.safetensors"])
    for photo in map(Photo.at, PHOTOS[::2]):
        assert photo.digest[:8].encode() not in card and photo.path.name.encode() not in card
        assert fingerprints([photo]).tobytes() not in weights


def assert_same_answers(folder, imported=None):
    exported = variants_of(imported or received(folder))
    for name, model in variants_of(read_checkpoint(folder)).items():
        for before, after in zip(
            *(m.explain(PHOTOS[:6]) for m in (model, exported[name])), strict=True
        ):
            assert after.activations == pytest.approx(before.activations, abs=1e-4)
            assert after.probabilities == pytest.approx(before.probabilities, abs=1e-4)
            assert (after.fits, after.familiar) == (before.fits, before.familiar)


def test_an_export_gives_the_same_answers(trained):
    assert_same_answers(trained)


def test_so_does_that_of_a_stored_model_or_of_one_with_more_concepts_than_features(tmp_path):
    assert_same_answers(PETS)
    assert_same_answers(shutil.copytree(storage.shipped_models() / "birds", tmp_path / "birds"))
    assert not len(received(PETS).fitted_on)


def test_a_stored_export_gives_the_same_answers(fresh_home):
    with (PETS.parents[4] / "pets.fvlc").open("rb") as file:
        assert_same_answers(PETS, fvlc.load(import_model(file, "pets.fvlc")).checkpoint)


def test_an_export_that_holds_its_fingerprints_opens_whole_and_leaves_without_them(fresh_home):
    with ZipFile(file := BytesIO(), "w") as zipped:
        for part in PETS.iterdir():
            zipped.write(part, part.name)
    folder = find_model(import_model(file, "pets.fvlc"))
    assert (folder / WEIGHTS_FILE).read_bytes() == (PETS / WEIGHTS_FILE).read_bytes()
    assert not len(received(folder).fitted_on)


def test_a_model_that_is_passed_on_again_gives_the_same_answers(tmp_path):
    write_checkpoint(received(PETS), tmp_path / "second-hand")
    assert_same_answers(tmp_path / "second-hand")


def test_an_export_is_the_same_whatever_the_statistics_hold_beyond_its_answers(tmp_path):
    """Variance is moved between two directions that no concept reads."""
    model = read_checkpoint(PETS)
    read = np.vstack([model.directions, model.variants["fvlc"].adjustment.change]).astype(float)
    first, second = np.linalg.svd(read)[2][-2:]
    moved = model.statistics.covariance + 1e-2 * (np.outer(first, first) - np.outer(second, second))
    statistics = FeatureStatistics(model.statistics.mean, moved)
    write_checkpoint(replace(model, statistics=statistics), tmp_path / "other")
    one, other = received(PETS), received(tmp_path / "other")
    assert other.statistics.covariance == pytest.approx(one.statistics.covariance, abs=1e-8)


def test_a_model_that_comes_home_is_not_measured_on_its_own_photos(
    trained, folder, tmp_path, monkeypatch
):
    original = read_checkpoint(trained)
    with monkeypatch.context() as away:
        abroad = fvlc.load(sent_away(trained, tmp_path / "away", away))
        assert not len(abroad.checkpoint.fitted_on) and not abroad.checkpoint.knows_photos
        mending = fvlc.mend(abroad).set_weight("a", "fur", 2)
        mending.save(tmp_path / "mended")
        file = BytesIO(export_model(tmp_path / "mended"))
        assert not fvlc.load(import_model(file, "again.fvlc")).checkpoint.knows_photos
    fitted = set(original.fitted_on)
    for photo in map(Photo.at, (folder / "photos").glob("*/*")):
        if fingerprints([photo])[0] in fitted:
            (tmp_path / "seen" / photo.path.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(photo.path, tmp_path / "seen" / photo.path.parent.name)
    for name in (sent(trained), import_model(file, "mended.fvlc")):
        assert set(fvlc.load(name).checkpoint.tuned_on) == set(original.tuned_on)
        assert fvlc.load(name).checkpoint.knows_photos
        with pytest.raises(fvlc.FvlcError, match="was fitted on"):
            fvlc.evaluate(name, tmp_path / "seen")


@pytest.mark.parametrize("variant", ["base", "fvlc", "fvlc-plus"])
def test_an_imported_model_reads_new_words_and_reworded_concepts(variant, tmp_path, monkeypatch):
    mine = shutil.copytree(storage.shipped_models() / "cifar10", tmp_path / "mine")
    at_home = fvlc.load(mine, variant)
    abroad = fvlc.load(sent_away(mine, tmp_path / "away", monkeypatch), variant)
    photos = PHOTOS[:12]
    scores = [[fvlc.ask(m, p, "a coral reef").score for p in photos] for m in (at_home, abroad)]
    assert np.corrcoef(scores)[0, 1] > 0.9
    assert 0.5 < np.std(scores[1]) / np.std(scores[0]) < 2
    wp1 = fvlc.Perturbation("wp1", 1)
    moved = [fvlc.compare(model, PHOTOS[0], wp1).tcpc for model in (at_home, abroad)]
    assert moved[1] == pytest.approx(moved[0], rel=0.3) and moved[0] > 0
