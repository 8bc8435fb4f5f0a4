"""Figures on real features: intervals that cover, confidence that is earned, honest names."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

import fvlc_core as fvlc
from fvlc_core.cli.main import main
from fvlc_core.concepts.vocabulary import ANY_CLASS
from fvlc_core.config import Options
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.photos import DEMO_CLASSES, Dataset
from fvlc_core.encoders.samples import shipped_samples
from fvlc_core.models.card import AT_CHANCE
from fvlc_core.models.model import variants_of
from fvlc_core.stability.protocol import Trial, measure_accuracy
from fvlc_core.training import fvlc_plus, pipeline
from fvlc_core.training.methods import all_methods
from fvlc_core.training.pipeline import fit
from fvlc_core.training.splits import TUNED, Splits
from fvlc_dashboard.views.models import summary
from recipes import intervals
from tests.conftest import GALLERY

WORDS = {ANY_CLASS: ["wings", "wheels", "feathers", "fur", "water", "a road", "the sky", "grass"]}
QUICK = {"label-free": {"steps": 1}, "cem": {"cem_steps": 150}}


@pytest.fixture(scope="module")
def demo(cifar100):
    """Four classes of the photos that ship as features, so that nothing has to be encoded."""
    parts = shipped_samples(cifar100.encoder, "demo")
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
    options = Options.of(steps=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "splits_of", lambda *_: splits)
        pipeline.train_and_save(Dataset([]), WORDS, splits.train.encoder, options, folder, False)
    return fvlc.load(folder)


@pytest.mark.parametrize("count", [6, 50])
def test_intervals_hold_the_truth_on_few_photos(count):
    # 300 draws of a true 95% come to 92% or more, 99 times in 100.
    simulations = {**intervals.COUNTED, **intervals.stability()}
    held = {name: intervals.coverage(draw, count, 300) for name, draw in simulations.items()}
    assert min(held.values()) >= 0.92, held


def test_the_headline_is_from_photos_that_tuned_nothing_or_says_that_it_is_not(
    demo, fresh_home, tmp_path
):
    nothing = demo.test.where(np.zeros(len(demo.test), bool))
    tested = saved(demo, tmp_path / "tested").card
    tuned = saved(replace(demo, test=nothing), tmp_path / "tuned").card
    assert summary(tested)[0].endswith(f"{len(demo.test)} photos")
    assert "never learned from them" in summary(tested)[1]
    assert summary(tuned)[0].endswith(f"{len(demo.validation)} photos")
    assert tuned.results[0].photos == TUNED and "a little hopeful" in summary(tuned)[1]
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


@pytest.mark.parametrize("method", [n for n, m in all_methods().items() if m.reads == "pooled"])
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


@pytest.mark.parametrize(
    "min_detail",
    [2, 0.99999],
    ids=["no filter passes", "only no filtering passes"],
)
def test_a_failed_fit_is_not_saved_as_fvlc_plus(
    demo, fresh_home, tmp_path, monkeypatch, min_detail
):
    monkeypatch.setattr(fvlc_plus, "MIN_DETAIL", min_detail)
    model = saved(demo, tmp_path / "failed")
    assert (model.variant, model.card.variants) == ("fvlc", ("base", "fvlc"))
    assert not any("fvlc-plus" in table.figures for table in model.card.results)
    assert "FVLC+" not in "".join(summary(model.card))
