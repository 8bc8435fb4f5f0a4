"""Figures that are true: intervals that cover, confidence that is earned, and honest names."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest

import fvlc_core as fvlc
from fvlc_core import storage
from fvlc_core.cli.main import main
from fvlc_core.config import Options
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.encoders.samples import DEMO_CLASSES, shipped_samples
from fvlc_core.models.card import AT_CHANCE, CARD_FILE, read_card
from fvlc_core.models.model import variants_of
from fvlc_core.stability.metrics import Estimator, beats_chance
from fvlc_core.stability.protocol import Trial, measure_accuracy
from fvlc_core.training.fvlc_plus import PairedSettings
from fvlc_core.training.methods import all_methods, label_free
from fvlc_core.training.pipeline import fit, fit_and_save
from fvlc_core.training.splits import TUNED, Splits
from fvlc_dashboard.views.models import summary
from recipes import intervals
from tests.conftest import GALLERY, STORED

WORDS = ["wings", "wheels", "feathers", "fur", "water", "a road", "the sky", "grass"]
QUICK = {"label-free": {"steps": 1}, "cem": {"cem_steps": 150}}


@pytest.fixture(scope="module")
def demo(everyday):
    """Four classes of the photos that ship as features, so that nothing has to be encoded."""
    parts = shipped_samples(everyday.encoder, "demo")
    return Splits(DEMO_CLASSES[:4], *(part.where(part.labels < 4) for part in parts))


@pytest.fixture(scope="module")
def meaningless(demo):
    rng = np.random.default_rng(0)
    train, validation, test = (
        replace(part, labels=rng.permutation(part.labels))
        for part in (demo.train, demo.validation, demo.test)
    )
    return Splits(demo.classes, train, validation, test)


def saved(splits, folder):
    fit_and_save(splits, WORDS, Options.of(steps=1), folder, overwrite=False)
    return fvlc.load(folder)


@pytest.mark.parametrize(("right", "count"), [(6, 6), (0, 6), (5, 6), (25, 50), (990, 1000)])
def test_the_interval_of_a_proportion_is_wilsons(right, count):
    _, *interval = Estimator(np.arange(count)).share(np.arange(count) < right)
    assert interval == pytest.approx(binomtest(right, count).proportion_ci(method="wilson"))


@pytest.mark.parametrize("count", [6, 50])
def test_intervals_hold_the_truth_on_few_photos(count):
    # 300 draws of a true 95% come to 92% or more, 99 times in 100.
    simulations = {**intervals.COUNTED, **intervals.stability()}
    held = {name: intervals.coverage(draw, count, 300) for name, draw in simulations.items()}
    assert min(held.values()) >= 0.92, held


def test_copies_narrow_no_interval_and_runs_that_disagree_widen_it():
    right, estimator = np.arange(50) < 40, Estimator(np.arange(50))
    once = estimator.share(right)
    assert Estimator(np.arange(150) // 3).share(right.repeat(3)) == pytest.approx(once)
    assert estimator.share([right, right]) == pytest.approx(once)
    apart = estimator.share([np.arange(50) < 30, np.arange(50) < 50])
    assert apart.value == pytest.approx(once.value)
    assert apart.low < once.low - 0.1


def test_a_biased_figure_has_no_interval(zoo_model):
    accuracy, stability, *_ = read_card(zoo_model).results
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


def test_the_headline_is_from_photos_that_tuned_nothing_or_says_that_it_is_not(
    demo, fresh_home, tmp_path
):
    nothing = demo.test.where(np.zeros(len(demo.test), bool))
    tested = saved(demo, tmp_path / "tested").card
    tuned = saved(replace(demo, test=nothing), tmp_path / "tuned").card
    assert f"Test photos ({len(demo.test)}). " in summary(tested)[1]
    assert "neither fitted nor tuned" in summary(tested)[1]
    assert f"{TUNED} ({len(demo.validation)}). " in summary(tuned)[1]
    assert "neither" not in summary(tuned)[1]
    assert (tested.results[0].beats_chance, tested.caution) == (True, "")


def test_a_class_with_no_photo_to_measure_leaves_no_balanced_accuracy(
    demo, fresh_home, tmp_path, caplog
):
    one = np.arange(len(demo.train)) == demo.train.labels.tolist().index(1)
    train = demo.train.where((demo.train.labels == 0) | one)
    validation, test = (part.where(part.labels == 0) for part in (demo.validation, demo.test))
    card = saved(Splits(("camel", "buffalo"), train, validation, test), tmp_path / "herd").card
    table = card.results[0]
    assert all(
        row.keys().isdisjoint({"balanced_accuracy", "mean_recall"})
        for row in table.figures.values()
    )
    assert "No photo shows 1 of the 2 classes (buffalo)" in table.protocol
    assert "measure these classes on: buffalo" in caplog.text
    assert summary(card)[0].endswith("only some of its classes")


@pytest.mark.parametrize("method", all_methods())
def test_confidence_matches_accuracy_on_random_labels(meaningless, method):
    concepts = ConceptLabels("abcd", meaningless.classes, np.eye(4), by_class=True)
    if "labels" not in all_methods()[method].learns_from:
        concepts = WORDS
    checkpoint = fit(meaningless, concepts, Options.of(method=method, **QUICK.get(method, {})))
    trial = Trial(variants_of(checkpoint), meaningless.test, "")
    for logits in trial.logits.values():
        assert softmax(logits, axis=1).max(axis=1).mean() == pytest.approx(0.25, abs=0.04)
    assert measure_accuracy(trial).beats_chance is False


def test_a_model_that_is_no_better_than_chance_says_so(meaningless, fresh_home, tmp_path, caplog):
    model = saved(meaningless, tmp_path / "noise")
    assert model.card.caution == AT_CHANCE == caplog.messages[-1]
    assert summary(model.card)[0].endswith("no better than chance")
    caplog.clear()
    assert main(["explain", str(GALLERY / "cat.jpg"), "--model", str(tmp_path / "noise")]) == 0
    assert AT_CHANCE in caplog.text


def test_guessing_seldom_passes_for_skill_and_few_photos_condemn_nothing():
    rng, labels = np.random.default_rng(0), np.arange(40) % 4
    guesses = [beats_chance(rng.integers(4, size=40), labels, np.arange(40)) for _ in range(60)]
    assert guesses.count(False) >= 56
    assert beats_chance(labels, labels, np.arange(40)) is True
    assert beats_chance(labels[:2], labels[:2], np.arange(2)) is None
    # The commonest class every time is right on 95% of these.
    assert beats_chance(np.zeros(40, int), (np.arange(40) < 2) * 1, np.arange(40)) is False


@pytest.mark.parametrize(
    "guards",
    [{"least_overlap": 2}, {"least_detail": 0.99999}],
    ids=["no filter passes", "only no filtering passes"],
)
def test_a_failed_fit_is_not_saved_as_fvlc_plus(demo, fresh_home, tmp_path, monkeypatch, guards):
    monkeypatch.setattr(label_free, "PairedSettings", lambda most: PairedSettings(most, **guards))
    model = saved(demo, tmp_path / "failed")
    assert (model.variant, model.card.variants) == ("fvlc", ("base", "fvlc"))
    assert not any("fvlc-plus" in table.figures for table in model.card.results)
    assert "FVLC+" not in "".join(summary(model.card))


def test_a_stored_copy_of_base_is_not_called_fvlc_plus(zoo_model, tmp_path):
    file = shutil.copytree(zoo_model, tmp_path / "old") / CARD_FILE
    card = json.loads(file.read_bytes())
    for table in card["results"]:
        table["figures"]["fvlc-plus"] = table["figures"]["base"]
    file.write_text(json.dumps(card))
    model = fvlc.load(file.parent)
    assert (model.variant, set(model.card.variants)) == ("base", {"base", "fvlc"})
