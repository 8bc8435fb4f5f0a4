"""Each lesson's example still behaves as its text says."""

import re

import pytest

from fvlc_core.stability.attribution import whole_photo_concepts
from fvlc_core.stability.comparison import Thresholds, check_properties
from fvlc_dashboard.lessons import steps
from fvlc_dashboard.lessons.catalogue import lessons

BOTTLENECK, CORRECTING, WOBBLE, FVLC, SHORTCUT, CHEATING, GROUNDING = lessons()


@pytest.mark.parametrize("lesson", lessons(), ids=lambda lesson: lesson.name)
def test_a_lesson_says_that_its_example_was_picked_and_gives_a_measured_average(lesson):
    assert lesson.example.step in steps.STEPS and "picked" in lesson.example.picked
    assert re.search(r"\d", lesson.average.sentence) and "{" in lesson.average.text
    assert re.search("test|new sources", lesson.average.measurement.photos.lower())
    assert 1 <= lesson.question.right <= len(lesson.question.choices)


def test_two_concepts_less_turn_the_car_into_a_street():
    result = BOTTLENECK.example.choice.result
    assert [steps.without_top(result, n).label for n in range(3)] == ["car", "car", "street"]
    assert "headlights" in result.top_concepts(steps.SHOWN)


def test_one_correction_turns_the_seal_into_an_otter():
    example = CORRECTING.example
    result, model = example.choice.result, example.choice.model
    absent = model.bottleneck.calibration.absent[model.concepts.index(example.concept)]
    assert result.label == "seal" and {*example.untrue, *example.missed} <= set(result.levers())
    assert all(result.activations_of(example.untrue))
    assert not any(result.activations_of(example.missed))
    assert result.intervene({example.concept: absent}).label == example.label == "otter"
    assert example.concept in CORRECTING.question.text


def test_noise_keeps_the_moose_and_replaces_concepts():
    example = WOBBLE.example
    comparison = example.choice.compared(example.perturbation)["base"]
    assert comparison.before.label == comparison.after.label == "moose"
    assert comparison.overlap() <= 0.7 and f"{example.strength}%" in example.task


def test_fvlc_plus_moves_least_and_keeps_the_first_two_properties():
    choice = FVLC.example.choice
    base, fvlc, plus = (c.tcpc for c in choice.compared(FVLC.example.perturbation).values())
    assert 1.4 * plus < min(base, fvlc)
    checks = check_properties(choice.variants["base"], choice.model, choice.pixels, Thresholds())
    assert all(name in FVLC.text for name in checks)
    assert checks["Prediction closeness"].holds and checks["Explanation similarity"].holds


def test_the_whole_photo_suggests_horns_that_have_no_place():
    choice = GROUNDING.example.choice
    assert "antlers" in choice.result.top_concepts(2) and "curled horns" in GROUNDING.text
    assert "curled horns" in whole_photo_concepts(choice.model, choice.result, 10)
    assert "curled horns" not in choice.result.places


def test_pruning_the_sunflower_helps_and_pruning_another_does_not():
    example = SHORTCUT.example
    right = steps.pruned(example, example.concept)
    assert example.choice.result.label == example.label != steps.answer_of(example, right).label
    assert len(right.preview().fixed) > 10 * len(right.preview().broken)
    for concept in right.weights(example.label):
        assert (
            steps.pruned(example, concept).preview().accuracy_after < right.preview().accuracy_after
        )


def test_the_cheat_is_perfectly_steady_and_gives_both_birds_the_same_concepts():
    honest, cheating = (steps.compared(CHEATING.example, cheat) for cheat in (False, True))
    assert {side.label for c in honest + cheating for side in (c.before, c.after)} == {"bird"}
    assert min(c.tcpc for c in honest) > 0.3 and [c.tcpc for c in cheating] == [0, 0]
    assert not set(honest[0].top_concepts(3)[0]) & set(honest[1].top_concepts(3)[0])
    assert cheating[0].top_concepts() == cheating[1].top_concepts()
