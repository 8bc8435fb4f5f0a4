import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fvlc_core as fvlc
from fvlc_core.data.pixels import Preprocessing
from fvlc_core.stability import metrics
from fvlc_core.stability.attacks import Pgd
from fvlc_core.stability.perturbations import KINDS, Perturbation
from tests.conftest import GALLERY

PREPROCESSING = Preprocessing(224, (0.5, 0.5, 0.5), (0.2, 0.3, 0.4))
CAT = PREPROCESSING.pixels(fvlc.read_image(GALLERY / "cat.jpg"))


def test_relative_change_is_worked_per_image():
    before, after = np.array([[3.0, 4], [1, 0]]), np.array([[3.0, 3], [-1, 0]])
    assert metrics.relative_change(before, after).tolist() == [0.2, 2]


def test_overlap_counts_shared_indices():
    first, second = np.array([4.0, 3, 2, 1]), np.array([1.0, 4, 3, 2])
    assert [metrics.top_k_overlap(first, second, k) for k in (1, 2, 4, 10)] == [0, 0.5, 1, 1]


@given(st.integers(0, 2**32), st.integers(1, 12))
def test_overlap_is_symmetric_and_blind_to_scale(seed, k):
    first, second = np.random.default_rng(seed).normal(size=(2, 5, 9))
    overlap = metrics.top_k_overlap(first, second, k)
    assert overlap.tolist() == metrics.top_k_overlap(second, 3 * first + 1, k).tolist()


def test_detail_exposes_a_map_that_only_repeats_the_class():
    labels, class_means = np.arange(60) % 2, np.array([[5.0, 1], [1, 5]])
    base = class_means[labels] + np.random.default_rng(0).normal(size=(60, 2))
    assert metrics.detail(base, 2 * base + 1, labels) == pytest.approx(1)
    assert metrics.detail(base, class_means[labels], labels) == 0


def test_calibration_error_weighs_each_bin():
    probabilities = np.array([[0.9, 0.1]] * 2 + [[0.62, 0.38]] * 2)
    error = metrics.calibration_error(probabilities, np.array([0, 1, 0, 0]))
    assert error == pytest.approx((0.4 + 0.38) / 2)


def test_balanced_accuracy_is_not_fooled_by_a_large_class():
    assert metrics.balanced_accuracy(np.zeros(20, int), np.array([0] * 19 + [1])) == 0.5


def test_pgd_finds_the_corner_of_its_ball():
    slope = torch.tensor([1.0, -2.0, 3.0])
    worst = Pgd(0.1, 0.02).maximise(lambda change: slope @ change, slope, torch.Generator())
    assert worst.tolist() == pytest.approx([0.1, -0.1, 0.1])


def test_pgd_leaves_a_start_that_is_flat():
    worst = Pgd(0.1, 0.02).maximise(lambda x: x.square().sum(), torch.ones(4), torch.Generator())
    assert worst.abs().tolist() == pytest.approx([0.1] * 4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_perturbation_repeats_and_grows_with_its_strength(kind):
    clean = CAT.copy()
    weak, again, strong = (
        Perturbation(kind, s, 3).apply(clean, PREPROCESSING) for s in (0.2, 0.2, 1)
    )
    assert np.array_equal(clean, CAT)
    assert np.array_equal(weak, again)
    assert (strong.shape, strong.dtype) == (CAT.shape, np.float32)
    assert 0 < np.abs(weak - CAT).mean() < np.abs(strong - CAT).mean()


def test_seeds_differ():
    first, second = (Perturbation("noise", seed=seed).apply(CAT, PREPROCESSING) for seed in (0, 1))
    assert not np.array_equal(first, second)


def test_ip_is_the_papers_noise_on_the_normalised_image():
    change = (Perturbation("ip").apply(CAT, PREPROCESSING) - CAT) / PREPROCESSING.std
    assert change.std(axis=(0, 1)) == pytest.approx(0.001, rel=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_strength_zero_changes_exactly_nothing(everyday, kind):
    comparison = fvlc.compare(everyday, GALLERY / "cat.jpg", Perturbation(kind, 0))
    assert (comparison.tcpc, comparison.topc, comparison.overlap()) == (0, 0, 1)


@pytest.mark.parametrize("arguments", [("fog",), ("blur", 1.5), ("blur", np.nan), ("blur", 1, -1)])
def test_a_bad_perturbation_is_refused(arguments):
    with pytest.raises(fvlc.FvlcError):
        Perturbation(*arguments)
