"""A concept's score and stability, and its map in words."""

import numpy as np
import pytest

import fvlc_core as fvlc
from fvlc_core.data.text import english_only
from fvlc_dashboard.charts.layout import tick
from fvlc_dashboard.charts.photo import heat_rows, hottest_place
from tests import tiny

PHOTO = tiny.photo("red", 0)


def test_a_concept_of_the_model_scores_its_activation(tiny_model):
    model = fvlc.load(tiny_model)
    [result], seen = model.explain([PHOTO]), fvlc.ask(model, PHOTO, " RED ")
    assert seen.concept == "red"
    assert seen.score == pytest.approx(result.activations_of(["red"])[0])
    blurred = fvlc.compare(model, PHOTO, fvlc.Perturbation("blur")).after
    assert seen.perturbed["blur"] == pytest.approx(blurred.activations_of(["red"])[0])
    assert seen.wobble == pytest.approx(
        np.abs(np.array([*seen.perturbed.values()]) - seen.score).mean()
    )


def test_a_map_in_words_and_numbers():
    heat = np.zeros((14, 14), np.float32)
    heat[:2, 12:] = 1
    assert hottest_place(heat) == "at the top right"
    assert [row["Column 7"] for row in heat_rows(heat)] == [1, 0, 0, 0, 0, 0, 0]


def test_other_scripts_get_a_notice_and_room_in_a_chart():
    assert english_only(["café", "naïve 3 ½", "=1+1"]) == ""
    assert english_only(["fur", "长胡须", "кот"]).endswith("of: 长胡须, кот.")
    assert tick("猫" * 20) == f"<span>{'猫' * 15}<br>{'猫' * 5}</span>"
