"""What users stored in each format still opens, whole. Never regenerate these files: add more."""

import json
import shutil

import pytest

import fvlc_core as fvlc
from fvlc_core.jobs import queue
from fvlc_core.models.card import read_card
from fvlc_core.models.exchange import import_model
from fvlc_core.models.records import read_review, read_validation
from fvlc_core.models.registry import find_model
from tests.conftest import GALLERY, STORED


@pytest.fixture(params=sorted(STORED.iterdir()), ids=lambda p: p.name)
def stored(request):
    return request.param


@pytest.fixture
def expected(stored, fresh_home):
    shutil.copytree(stored / "home", fresh_home)
    return json.loads((stored / "expected.json").read_text("utf-8"))


def check_answers(name, expected):
    assert list(expected["variants"]) == ["base", "fvlc", "fvlc-plus"]
    for variant, then in expected["variants"].items():
        model = fvlc.load(name, variant)
        [result] = model.explain([GALLERY / "moose.jpg"])
        assert result.activations == pytest.approx(then["activations"], abs=1e-3)
        assert result.probabilities == pytest.approx(then["probabilities"], abs=1e-3)
    assert [list(model.classes), list(model.concepts)] == [
        expected["classes"],
        expected["concepts"],
    ]
    assert [measurement.title for measurement in model.card.results] == expected["results"]
    return model


def test_a_stored_export_gives_the_answers_that_its_model_gave(stored, expected):
    with (stored / "pets.fvlc").open("rb") as file:
        check_answers(import_model(file, "back.fvlc"), expected)


def test_a_stored_model_gives_the_answers_that_it_gave(stored, expected):
    model = check_answers("pets", expected)
    assert "pets" in fvlc.list_models()
    assert stored.name == f"format-{read_card(find_model('pets')).format_version}"
    assert all(shown.photo.path.is_file() for shown in read_review(model.card).photos)
    assert len(read_validation(model.card).photos) == expected["validation"]


def test_a_stored_run_is_finished_and_has_its_photos_losses_and_log(expected):
    [status] = queue.statuses()
    run = status.run
    assert (status.state, run.request.name, run.request.options.seed) == ("Finished", "pets", 3)
    assert [example.photo.read().size for example in run.training_set().examples] == [(64, 64)] * 16
    assert len(run.progress().losses) == expected["losses"] > 0
    assert "Finished" in run.log()[-1]
