"""Figures that are true: their intervals, and the test against chance."""

import json
import shutil

import numpy as np
import pytest
from scipy.stats import binomtest

from fvlc_core import storage
from fvlc_core.models.card import CARD_FILE, read_card
from fvlc_core.models.checkpoint import read_checkpoint
from fvlc_core.stability.metrics import Estimator, beats_chance
from tests.conftest import STORED


@pytest.mark.parametrize(("right", "count"), [(6, 6), (0, 6), (5, 6), (25, 50), (990, 1000)])
def test_the_interval_of_a_proportion_is_wilsons(right, count):
    _, *interval = Estimator(np.arange(count)).share(np.arange(count) < right)
    assert interval == pytest.approx(binomtest(right, count).proportion_ci(method="wilson"))


def test_copies_narrow_no_interval_and_runs_that_disagree_widen_it():
    right, estimator = np.arange(50) < 40, Estimator(np.arange(50))
    once = estimator.share(right)
    assert Estimator(np.arange(150) // 3).share(right.repeat(3)) == pytest.approx(once)
    assert estimator.share([right, right]) == pytest.approx(once)
    apart = estimator.share([np.arange(50) < 30, np.arange(50) < 50])
    assert apart.value == pytest.approx(once.value)
    assert apart.low < once.low - 0.1


def test_a_biased_figure_has_no_interval(tiny_model):
    accuracy, stability, *_ = read_card(tiny_model).results
    assert accuracy.figures["base"]["accuracy"] == 1
    assert accuracy.intervals["base"]["accuracy"][0] < 0.62
    assert "calibration_error" in accuracy.figures["base"].keys() - accuracy.intervals["base"]
    assert "detail" in stability.figures["fvlc"].keys() - stability.intervals["fvlc"]


@pytest.mark.parametrize(
    "folder",
    [
        storage.shipped_models() / "everyday",
        *STORED.glob("format-1/home/runs/*/model/pets"),
    ],
    ids=lambda folder: folder.name,
)
def test_shipped_and_stored_cards_show_wilsons_intervals(folder):
    table = read_card(folder).results[0]
    right = round(table.figures["base"]["accuracy"] * table.count)
    wilson = binomtest(right, table.count).proportion_ci(method="wilson")
    assert table.intervals["base"]["accuracy"] == pytest.approx(wilson, abs=2e-4)
    assert "calibration_error" not in table.intervals["base"]


def test_guessing_seldom_passes_for_skill_and_few_photos_condemn_nothing():
    rng, labels = np.random.default_rng(0), np.arange(40) % 4
    guesses = [beats_chance(rng.integers(4, size=40), labels, np.arange(40)) for _ in range(60)]
    assert guesses.count(False) >= 56
    assert beats_chance(labels, labels, np.arange(40)) is True
    assert beats_chance(labels[:2], labels[:2], np.arange(2)) is None
    # The commonest class every time is right on 95% of these.
    assert beats_chance(np.zeros(40, int), (np.arange(40) < 2) * 1, np.arange(40)) is False


def test_a_stored_copy_of_base_is_not_called_fvlc_plus(tmp_path):
    [stored] = STORED.glob("format-1/home/runs/*/model/pets")
    file = shutil.copytree(stored, tmp_path / "old") / CARD_FILE
    card = json.loads(file.read_bytes())
    for table in card["results"]:
        table["figures"]["fvlc-plus"] = table["figures"]["base"]
    file.write_text(json.dumps(card))
    assert list(read_checkpoint(file.parent).variants) == ["fvlc", "base"]
