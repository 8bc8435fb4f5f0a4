"""What users stored in each format still opens, whole. Never regenerate these files: add more."""

import json
import shutil

import pytest

import fvlc_core as fvlc
from fvlc_core.jobs import queue
from fvlc_core.models.records import read_review, read_validation
from tests.conftest import GALLERY, STORED


@pytest.fixture(params=sorted(STORED.iterdir()), ids=lambda p: p.name)
def expected(request, fresh_home):
    shutil.copytree(request.param / "home", fresh_home)
    return json.loads((request.param / "expected.json").read_text("utf-8"))


def test_a_stored_model_gives_the_answers_that_it_gave(expected):
    assert "pets" in fvlc.list_models()
    for variant, then in expected["variants"].items():
        model = fvlc.load("pets", variant)
        [result] = model.explain([GALLERY / "moose.jpg"])
        assert result.activations == pytest.approx(then["activations"], abs=2e-3)
        assert result.probabilities == pytest.approx(then["probabilities"], abs=2e-3)
    assert [list(model.classes), list(model.concepts)] == [
        expected["classes"],
        expected["concepts"],
    ]
    assert [measurement.title for measurement in model.card.results] == expected["results"]
    assert all(shown.photo.path.is_file() for shown in read_review(model.card).photos)
    assert len(read_validation(model.card).photos) == expected["validation"]


def test_a_stored_run_is_finished_and_has_its_photos_losses_and_log(expected):
    [status] = queue.statuses()
    run = status.run
    assert (status.state, run.request.name, run.request.options.seed) == ("Finished", "pets", 3)
    assert [example.photo.read().size for example in run.material().examples] == [(64, 64)] * 16
    assert len(run.progress().losses) == expected["losses"] > 0
    assert "Finished" in run.log()[-1]
