from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import fvlc_core as fvlc
from fvlc_core.data.images import Preprocessing
from fvlc_core.models.layers import Head
from fvlc_core.models.model import Reading
from fvlc_core.stability import metrics
from fvlc_core.stability.attacks import Pgd, attack_concepts
from fvlc_core.stability.comparison import same_answer
from fvlc_core.stability.perturbations import (
    BUILT_IN,
    SEEN,
    UNSEEN,
    Perturbation,
    draw_for,
    perturb_pixels,
    swap_words,
    swapped_concepts,
    synonyms,
)
from fvlc_core.stability.protocol import Outcome
from tests import tiny
from tests.conftest import GALLERY, explanation

PREPROCESSING = Preprocessing(224, (0.5, 0.5, 0.5), (0.2, 0.3, 0.4))
CAT = PREPROCESSING.pixels(fvlc.read_image(GALLERY / "cat.jpg"))


@pytest.fixture(scope="module")
def wordy(colours, tmp_path_factory):
    """With many concepts, whose words have synonyms."""
    concepts = [f"{word} {colour}" for word in list(synonyms())[:8] for colour in tiny.CONCEPTS]
    folder = tmp_path_factory.mktemp("runs") / "wordy"
    fvlc.train(colours, folder, concepts=concepts, encoder="tiny", steps=2)
    return folder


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
    assert np.isnan(metrics.detail(base, base, np.arange(60)))


def test_calibration_error_weighs_each_bin():
    probabilities = np.array([[0.9, 0.1]] * 2 + [[0.62, 0.38]] * 2)
    error = metrics.calibration_error(probabilities, np.array([0, 1, 0, 0]))
    assert error == pytest.approx((0.4 + 0.38) / 2)


def test_balanced_accuracy_is_not_fooled_by_a_large_class():
    assert metrics.balanced_accuracy(np.zeros(20, int), np.array([0] * 19 + [1])) == pytest.approx(
        0.5
    )


def test_pgd_finds_the_corner_of_its_ball():
    slope = torch.tensor([1.0, -2.0, 3.0])
    worst = Pgd(0.1).maximise(lambda change: slope @ change, slope, torch.Generator())
    assert worst.tolist() == pytest.approx([0.1, -0.1, 0.1])


def test_pgd_leaves_a_start_that_is_flat():
    worst = Pgd(0.1).maximise(lambda x: x.square().sum(), torch.ones(4), torch.Generator())
    assert worst.abs().tolist() == pytest.approx([0.1] * 4)


@pytest.mark.parametrize("kind", [name for name, kind in BUILT_IN.items() if kind.change])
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


# Strength 0 skips a perturbation, so only a faint one shows where it starts from.
STRENGTHS = (0, 1e-3, 1)


@pytest.mark.parametrize("kind", [name for name, kind in BUILT_IN.items() if kind.change])
def test_a_change_of_pixels_fades_with_its_strength(kind):
    none, faint, full = (
        np.abs(Perturbation(kind, strength).apply(CAT, PREPROCESSING) - CAT).mean()
        for strength in STRENGTHS
    )
    assert none == 0
    assert faint < full / 4  # Some start at a whole step, such as one scribble.


@pytest.mark.parametrize("kind", [name for name, kind in BUILT_IN.items() if not kind.change])
def test_a_change_aimed_at_the_model_fades_with_its_strength(wordy, kind):
    model = fvlc.load(wordy, "base")
    none, faint, full = (
        fvlc.compare(model, GALLERY / "cat.jpg", Perturbation(kind, strength))
        for strength in STRENGTHS
    )
    assert (none.tcpc, none.topc, none.overlap()) == (0, 0, 1)
    assert faint.tcpc < full.tcpc / 10


@pytest.mark.parametrize("arguments", [("fog",), ("blur", 1.5), ("blur", np.nan), ("blur", 1, -1)])
def test_a_bad_perturbation_is_refused(arguments):
    with pytest.raises(fvlc.FvlcError):
        Perturbation(*arguments)


def test_fitting_never_draws_an_unseen_kind():
    assert {draw_for(f"{number:x}", 0).kind for number in range(300)} == set(SEEN)
    assert len(UNSEEN) >= 4
    assert not {kind.change for kind in SEEN.values()} & {kind.change for kind in UNSEEN.values()}


def test_an_offset_cannot_flatter_tcpc():
    before, after = np.array([[1.0, 0], [-1, 0]]), np.array([[1, 0.5], [-1, 0]])
    head = Head(np.eye(2), np.zeros(2))
    assert Outcome.under(head, before + 100, after + 100).tcpc.tolist() == [0.5, 0]


@given(st.integers(0, 2**32))
def test_a_larger_share_of_words_makes_the_same_swaps_and_more(seed):
    concepts = [f"Large, xq{number}" for number in range(50)]
    few, more = (swap_words(concepts, share, seed) for share in (0.05, 0.1))
    assert [sum(a != b for a, b in zip(concepts, c, strict=True)) for c in (few, more)] == [5, 10]
    for number, (some, all_) in enumerate(zip(few, more, strict=True)):
        assert some in (concepts[number], all_)
        assert all_.removesuffix(f", xq{number}") in ["Large", *synonyms()["large"]]


def test_words_without_synonyms_stay():
    assert swap_words(["胡须", "=1+1", "xq"], 1, 0) == ["胡须", "=1+1", "xq"]
    assert all(word not in options for word, options in synonyms().items())


@pytest.mark.parametrize("variant", ["base", "fvlc", "fvlc-plus"])
def test_synonyms_move_only_the_concepts_that_they_reword(wordy, variant):
    model, wp1 = fvlc.load(wordy, variant), Perturbation("wp1", 1)
    comparison = fvlc.compare(model, GALLERY / "cat.jpg", wp1)
    moved = np.abs(comparison.after.activations - comparison.before.activations) > 1e-9
    assert set(np.array(model.concepts)[moved]) == set(swapped_concepts(model.concepts, wp1))
    assert comparison.clean_image == comparison.perturbed_image
    assert 0 < fvlc.compare(model, GALLERY / "cat.jpg", Perturbation("wp2")).tcpc < comparison.tcpc


@pytest.mark.parametrize("variant", ["base", "fvlc-plus"])
def test_the_attack_keeps_to_its_ball_and_beats_noise_of_its_size(wordy, variant):
    model = fvlc.load(wordy, variant)
    cat = model.pixels(GALLERY / "cat.jpg")
    [attacked] = perturb_pixels(model, [cat], Perturbation("attack", 0.25))
    noisy = (cat + np.random.default_rng(0).choice([-1, 1], cat.shape) / 255).clip(0, 1)
    clean, *others = (r.activations for r in model.explain_pixels([cat, attacked, noisy]))
    by_attack, by_noise = metrics.relative_change(clean, np.array(others))
    assert np.abs(attacked - cat).max() == pytest.approx(1 / 255, rel=1e-3)
    assert attacked.min() >= 0 and attacked.max() <= 1
    assert by_attack > 3 * by_noise


def test_delta_pushes_along_the_heads_weights_even_for_a_sure_answer(wordy):
    head = Head(np.array([[1.0, -2], [0, 0]]), np.array([20.0, 0]))
    bottleneck, zeros = replace(fvlc.load(wordy).bottleneck, head=head), np.zeros((1, 2))
    [moved] = attack_concepts(bottleneck, Reading(zeros, zeros), 0.1, seed=0)
    assert moved == pytest.approx(np.sign(moved[0]) * np.array([0.1, -0.1]))


def test_closeness_is_kl_against_alpha():
    even, sure = (explanation([[1], [0]], [0, 0], [value]) for value in (0, np.log(9)))
    assert same_answer(even, sure, 0.5).value == pytest.approx(0.5108, abs=1e-4)
    assert [same_answer(even, sure, alpha).holds for alpha in (0.5, 0.52)] == [False, True]
