"""An export gives the model's answers, and holds no record of which photos it was fitted on."""

import shutil
from io import BytesIO
from zipfile import ZipFile

import numpy as np
import pytest
import safetensors.numpy
import torch
from torch import nn

import fvlc_core as fvlc
from benchmarks.membership import Receiver, auroc, received
from fvlc_core import storage
from fvlc_core.arrays import unit_rows
from fvlc_core.data.photos import Photo, fingerprints
from fvlc_core.encoders.encoder import TextEncoder
from fvlc_core.encoders.samples import Samples
from fvlc_core.models.checkpoint import read_checkpoint
from fvlc_core.models.exchange import export_model, import_model
from fvlc_core.models.model import variants_of

PHOTOS = sorted((storage.assets() / "photos").glob("*.jpg"))[:72]
CONCEPTS = ["fur", "feathers", "water", "a building", "grass", "a blue sky", "metal", "a flower"]
WIDE = 128


class AnyWords(TextEncoder):
    def encode(self, texts):
        rows = [np.random.default_rng(list(text.encode())).normal(size=WIDE) for text in texts]
        return unit_rows(np.array(rows, np.float32))


def wide_encoder():
    """With more features than there are photos, as a real one has."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, WIDE), nn.Tanh())
    return fvlc.make_encoder(network, size=8, text=AnyWords())


fvlc.register_encoder("wide", wide_encoder)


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
        "cem": {"concept_labels": folder / "labels.csv", "cem_steps": 60},
        "pcbm-h": {"concepts": CONCEPTS},
    }.get(request.param, {"concept_labels": folder / "labels.csv"})
    fvlc.train(folder / "photos", folder / request.param, request.param, encoder="wide", **taught)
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
    assert not exported.min_scores().any()


def test_no_file_of_an_export_names_a_photo(trained):
    with ZipFile(BytesIO(export_model(trained))) as zipped:
        card, weights = map(zipped.read, ["model.json", "weights.safetensors"])
    for photo in map(Photo.at, PHOTOS[::2]):
        assert photo.digest[:8].encode() not in card and photo.path.name.encode() not in card
        assert fingerprints([photo]).tobytes() not in weights


def test_an_export_holds_only_these_tensors(trained):
    """A new one must be weighed for what it tells of single photos before it is listed here."""
    with ZipFile(BytesIO(export_model(trained))) as zipped:
        tensors = safetensors.numpy.load(zipped.read("weights.safetensors"))
    learned = "weight bias directions shared generator generator_bias scorer scorer_bias filters"
    means = "mean scale spread threshold temperature"
    blunted = "covariance lowest absent present highest min_scores fitted_on tuned_on are_all"
    assert {name.split(".")[-1] for name in tensors} <= {*f"{learned} {means} {blunted}".split()}
    assert [name for name in tensors if "covariance" in name] == ["features.covariance"]
    covariance = tensors["features.covariance"]
    assert np.array_equal(covariance, covariance[0, 0] * np.eye(WIDE))
    assert tensors["photos.fitted_on"].size == tensors["photos.tuned_on"].size == 0


def assert_same_answers(folder, imported=None):
    exported = variants_of(imported or received(folder))
    for name, model in variants_of(read_checkpoint(folder)).items():
        for before, after in zip(
            *(m.explain(PHOTOS[:6]) for m in (model, exported[name])), strict=True
        ):
            assert after.activations == pytest.approx(before.activations, abs=1e-4)
            assert after.probabilities == pytest.approx(before.probabilities, abs=1e-4)
            assert (after.fits, after.distance) == (before.fits, pytest.approx(before.distance))


def test_an_export_gives_the_same_answers(trained):
    assert_same_answers(trained)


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
