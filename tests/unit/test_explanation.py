import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fvlc_core import FvlcError
from fvlc_core.models.explanation import MARGIN
from fvlc_core.models.layers import FeatureStatistics, Projection, infer
from tests.conftest import explanation


@st.composite
def results(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    weights = rng.random((4, 12)) * (rng.random((4, 12)) < 0.5) + np.eye(4, 12)
    return explanation(weights, rng.normal(size=4), rng.normal(size=12))


def test_a_worked_example():
    result = explanation([[2, 0], [0, 1]], [0.5, 0], [1, 0.5])
    assert result.logits.tolist() == [2.5, 0.5]
    assert result.label == "A"
    assert result.probabilities == pytest.approx([0.8808, 0.1192], abs=1e-4)
    assert result.contributions.tolist() == [2, 0]


@given(results())
def test_contributions_and_bias_add_up_exactly(result):
    assert result.contributions.sum() + result.bias == result.logits.max()


def test_contribution_and_activation_rank_differently():
    result = explanation([[0, 2], [0, 0]], [0, 0], [5, 1])
    assert result.top_concepts(2, "contribution") == {"b": 2}
    assert list(result.top_concepts(2, "activation")) == ["a", "b"]


def test_an_intervention_gives_a_new_result():
    result = explanation([[2, 0], [0, 1]], [0, 0], [1, 0.5])
    changed = result.intervene({"a": -1})
    assert (changed.label, changed.contributions.tolist()) == ("B", [0, 0.5])
    assert (result.label, result.activations.tolist()) == ("A", [1, 0.5])


@pytest.mark.parametrize("values", [{"z": 1}, {"a": np.nan}, {"a": np.inf}, {"a": "1"}])
def test_a_bad_intervention_is_refused(values):
    with pytest.raises(FvlcError):
        explanation([[2, 0], [0, 1]], [0, 0], [1, 0.5]).intervene(values)


def test_the_smallest_change_uses_the_strongest_lever_first():
    result = explanation([[2, 0], [0, 1]], [0, 0], [1, 0.5])
    assert result.smallest_change("B") == pytest.approx({"a": (0.5 - MARGIN) / 2})
    assert result.smallest_change("A") == {}


def test_the_smallest_change_moves_on_when_a_slider_ends():
    result = explanation([[2, 0], [0, 1]], [8, 0], [1, 0])
    assert result.smallest_change("B") == pytest.approx({"a": -3, "b": 2 + MARGIN})


def test_the_smallest_change_leaves_a_slider_that_is_all_but_at_its_end():
    result = explanation([[2, 0], [0, 1]], [8, 0], [-2.999, 0])
    assert list(result.smallest_change("B")) == ["b"]


def test_a_class_out_of_reach_is_said_to_be():
    with pytest.raises(FvlcError, match="No setting"):
        explanation([[1, 0], [0, 1]], [100, 0], [0, 0]).smallest_change("B")


@given(results(), st.sampled_from("ABCD"))
def test_the_smallest_change_reaches_its_class_within_the_limits(result, label):
    changed = result.intervene(result.smallest_change(label))
    low, high = result.limits
    assert changed.label == label
    assert np.all((low - 1e-6 <= changed.activations) & (changed.activations <= high + 1e-6))


def test_a_sure_answer_does_not_fit_when_its_concepts_do_not_stand_out():
    weights = [[9, 0, 0], [0, 9, 0]]
    assert explanation(weights, [0, 0], [2, -1, 0]).fits
    unknown = explanation(weights, [0, 0], [0.2, -1, 3])
    assert unknown.probabilities.max() > 0.99
    assert not unknown.fits


def test_activations_are_standard_deviations_from_the_training_mean():
    rng = np.random.default_rng(0)
    features = rng.normal(3, 2, (200, 5))
    layer = Projection.along(rng.normal(size=(4, 5)), FeatureStatistics.of(features))
    activations = infer(layer, features)
    assert activations.mean(axis=0) == pytest.approx(0, abs=1e-6)
    assert activations.std(axis=0) == pytest.approx(1, abs=1e-6)
