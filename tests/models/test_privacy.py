"""Exports of stored and shipped models. The checks on new models are among the unit tests."""

import shutil
from dataclasses import replace
from io import BytesIO
from zipfile import ZipFile

import numpy as np
import pytest

import fvlc_core as fvlc
from benchmarks.membership import Receiver, received
from fvlc_core import storage
from fvlc_core.data.photos import Photo, fingerprints
from fvlc_core.encoders.samples import Samples
from fvlc_core.models.card import WEIGHTS_FILE
from fvlc_core.models.checkpoint import read_checkpoint, write_checkpoint
from fvlc_core.models.exchange import import_model
from fvlc_core.models.layers import FeatureStatistics, as_array
from fvlc_core.models.registry import find_model
from tests.conftest import STORED
from tests.unit.test_privacy import PHOTOS, assert_same_answers, sent_away

[PETS] = STORED.glob("format-1/home/runs/*/model/pets")


def test_the_photo_that_set_the_least_score_cannot_be_told_by_it():
    """Of fewer than 19 validation photos, the 5% quantile is the lowest one's own score."""
    stored, exported = read_checkpoint(PETS), received(PETS)
    photos = list(map(Photo.at, sorted(PETS.parents[3].glob("datasets/pets/*/*"))))
    samples = Samples(fvlc.load(PETS).encoder, photos, np.zeros(len(photos), int))
    [told] = np.flatnonzero(Receiver(stored, samples, samples).min_scores())
    assert fingerprints(photos)[told] in stored.tuned_on
    assert not Receiver(exported, samples, samples).min_scores().any()
    before, after = (c.variants["base"].calibration.min_scores for c in (stored, exported))
    assert (0.98 * before < after).all() and (after < before).all()


def test_so_does_that_of_a_stored_model_or_of_one_with_more_concepts_than_features(tmp_path):
    assert_same_answers(PETS)
    assert_same_answers(shutil.copytree(storage.shipped_models() / "cifar100", tmp_path / "large"))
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
    read = np.vstack(
        [as_array(model.variants[v].concept_layer.directions) for v in ("base", "fvlc")]
    )
    first, second = np.linalg.svd(read)[2][-2:]
    moved = model.statistics.covariance + 1e-2 * (np.outer(first, first) - np.outer(second, second))
    statistics = FeatureStatistics(model.statistics.mean, moved)
    write_checkpoint(replace(model, statistics=statistics), tmp_path / "other")
    one, other = received(PETS), received(tmp_path / "other")
    assert other.statistics.covariance == pytest.approx(one.statistics.covariance, abs=1e-8)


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
