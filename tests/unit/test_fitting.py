"""The mathematics of training, on made-up features."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, softmax

from fvlc_core.concepts.filters import cubed, peak
from fvlc_core.config import OBJECTIVES
from fvlc_core.models.layers import ConceptMap, FeatureStatistics, Head, blend
from fvlc_core.stability.attacks import divergence, top_k_distance
from fvlc_core.training.calibration import (
    fit_least_support,
    fit_temperature,
    support_ratio,
    typical_support,
)
from fvlc_core.training.fvlc import FvlcLosses, FvlcSettings, fit_change
from fvlc_core.training.fvlc_plus import (
    Guard,
    PairedSettings,
    PairStatistics,
    split_features,
    steadiest,
)
from fvlc_core.training.methods.label_free import Lessons, fit_projection
from fvlc_core.training.solvers import ElasticNet, fit_head, targets_for

CPU = torch.device("cpu")
RNG = np.random.default_rng(0)
LABELS = np.arange(300) % 3
FEATURES = (RNG.normal(size=(300, 8)) + 1.5 * np.eye(3, 8)[LABELS]) * np.geomspace(1, 0.1, 8)
STATISTICS = FeatureStatistics.of(FEATURES)
DIRECTIONS = RNG.normal(size=(20, 8))
CONCEPT_MAP = ConceptMap.along(DIRECTIONS, STATISTICS)
TARGETS, ANY = np.eye(3)[LABELS], np.ones((3, 20), bool)
HEAD = fit_head(FEATURES, CONCEPT_MAP, TARGETS, ANY, ElasticNet(0.01), CPU)


@pytest.mark.parametrize("non_negative", [True, False])
def test_the_head_meets_the_conditions_of_an_optimum(non_negative):
    net = ElasticNet(0.02, 0.9, non_negative, tolerance=1e-7)
    head, activations = (
        fit_head(FEATURES, CONCEPT_MAP, TARGETS, ANY, net, CPU),
        CONCEPT_MAP(FEATURES),
    )
    errors = (softmax(head(activations), axis=1) - TARGETS) / len(TARGETS)
    slope, used = errors.T @ activations + 0.02 * 0.1 * head.weights, head.weights != 0
    assert 0 < used.mean() < 0.7
    assert (head.weights.min() == 0) == non_negative
    assert errors.sum(axis=0) == pytest.approx(0, abs=5e-4)
    assert slope[used] == pytest.approx(-0.018 * np.sign(head.weights[used]), abs=5e-4)
    assert (-slope if non_negative else np.abs(slope))[~used].max() <= 0.018 + 5e-4


@pytest.mark.parametrize("non_negative", [True, False])
def test_a_head_fitted_in_batches_comes_close_to_the_exact_one(non_negative):
    net, activations = ElasticNet(0.02, 0.5, non_negative, most_steps=500), CONCEPT_MAP(FEATURES)
    allowed = np.arange(20) % 3 != np.arange(3)[:, None]
    targets = TARGETS * np.array([0.5, 1, 1.5])
    exact, rough = (
        fit_head(FEATURES, CONCEPT_MAP, targets, allowed, replace(net, batch_size=size), CPU)
        for size in (None, 100)
    )

    def objective(head):
        loss = -(targets * log_softmax(head(activations), axis=1)).sum(axis=1).mean()
        return loss + net.penalty(torch.tensor(head.weights))

    assert objective(rough) == pytest.approx(objective(exact), rel=0.005)
    assert rough.weights == pytest.approx(exact.weights, abs=0.05)
    if non_negative:  # As from names. Noise leaves a signed head with more small weights.
        assert np.count_nonzero(rough.weights) <= 1.25 * np.count_nonzero(exact.weights)


@pytest.mark.parametrize("batch_size", [None, 100])
def test_a_class_uses_only_the_concepts_allowed_it(batch_size):
    allowed = np.arange(20) % 3 == np.arange(3)[:, None]
    net = ElasticNet(most_steps=200, batch_size=batch_size)
    head = fit_head(FEATURES, CONCEPT_MAP, TARGETS, allowed, net, CPU)
    assert head.weights[allowed].any()
    assert not head.weights[~allowed].any()


def test_divergence_is_kl_from_the_reference():
    reference, other = torch.tensor([[0.5, 0.5]]).log(), torch.tensor([[0.9, 0.1]]).log()
    assert divergence(reference, other) == pytest.approx(0.5108, abs=1e-4)


def test_the_surrogate_reads_both_top_ks_and_nothing_else():
    assert top_k_distance(torch.tensor([[4.0, 1, -9]]), torch.tensor([[1.0, 2, 0]]), 1) == 2


def losses_at(losses, change):
    centred = torch.tensor(FEATURES - STATISTICS.mean, dtype=torch.float32)
    return losses(torch.tensor(change, dtype=torch.float32), centred, torch.Generator()).tolist()


def plain_losses(change, centred, head, settings, rng):
    """L1 to L4 as they are defined, with dense products and nothing detached."""
    directions, covariance, weights, bias = (
        torch.tensor(array, dtype=torch.float32)
        for array in (DIRECTIONS, STATISTICS.covariance, head.weights, head.bias)
    )

    def activations(features, along):
        return features @ along.T / (along @ covariance @ along.T).diagonal().sqrt()

    def logits(concepts):
        return concepts @ weights.T + bias

    def prediction_shift(delta):
        return divergence(logits(concepts), logits(concepts + delta))

    def explanation_shift(rho):
        moved = activations(centred + rho * covariance.diagonal().sqrt(), directions + change)
        return top_k_distance(concepts, moved, settings.k2)

    base, concepts = activations(centred, directions), activations(centred, directions + change)
    return [
        divergence(logits(base), logits(concepts)),
        top_k_distance(concepts, base, settings.k1),
        prediction_shift(settings.delta.maximise(prediction_shift, concepts, rng)),
        explanation_shift(settings.rho.maximise(explanation_shift, centred, rng)),
    ]


@pytest.mark.parametrize("kept", [[1, 1, 1], [1, 0, 1], [1, 1, 0], [0, 0, 0]])
def test_fvlcs_losses_and_their_gradients_are_those_of_the_plain_formulas(kept):
    head, settings = Head(np.diag(kept) @ HEAD.weights, HEAD.bias), FvlcSettings(k1=3, k2=4)
    centred = torch.tensor(FEATURES[:30] - STATISTICS.mean, dtype=torch.float32)
    change = torch.randn(20, 8, generator=torch.Generator().manual_seed(0)).div(3).requires_grad_()
    losses = FvlcLosses(DIRECTIONS, STATISTICS, head, settings, CPU)
    fast = losses(change, centred, torch.Generator())
    plain = plain_losses(change, centred, head, settings, torch.Generator())
    for both in zip(fast, plain, strict=True):
        torch.testing.assert_close(*both)
        gradients = (torch.autograd.grad(loss, change, retain_graph=True) for loss in both)
        torch.testing.assert_close(*gradients, atol=1e-6, rtol=1e-4)


def test_fvlc_starts_at_the_base_model_and_lowers_its_objective():
    settings = FvlcSettings(lambdas=(1, 0.1, 1, 1), k1=3, k2=3, steps=80, learning_rate=0.02)
    losses = FvlcLosses(DIRECTIONS, STATISTICS, HEAD, settings, CPU)
    before = losses_at(losses, 0 * DIRECTIONS)
    after = losses_at(losses, fit_change(losses, FEATURES - STATISTICS.mean, seed=0))
    assert before[:2] == [0, 0]
    assert min(before[2:]) > 0
    assert after[3] < before[3]
    assert np.dot(settings.lambdas, after) < np.dot(settings.lambdas, before)


def test_shrinking_the_map_gains_fvlc_nothing():
    losses = FvlcLosses(DIRECTIONS, STATISTICS, HEAD, FvlcSettings(), CPU)
    assert losses_at(losses, -0.5 * DIRECTIONS) == pytest.approx(losses_at(losses, 0 * DIRECTIONS))


def test_projection_only_ignores_the_head():
    settings = replace(FvlcSettings.using(OBJECTIVES["projection-only"]), steps=5)
    first, second = (
        fit_change(FvlcLosses(DIRECTIONS, STATISTICS, head, settings, CPU), FEATURES, seed=0)
        for head in (HEAD, Head(-HEAD.weights, HEAD.bias))
    )
    assert first.any()
    assert np.array_equal(first, second)


def test_balanced_targets_give_each_class_the_same_weight():
    targets = targets_for(np.array([0, 0, 0, 2]), 3, balanced=True)
    assert targets.sum(axis=0) == pytest.approx([2, 0, 2])
    nothing_to_read = ConceptMap(np.zeros((1, 8)), STATISTICS.mean)
    head = fit_head(FEATURES[:4], nothing_to_read, targets[:, ::2], ANY[:2, :1], ElasticNet(), CPU)
    assert head.bias[0] == pytest.approx(head.bias[1], abs=1e-4)


NO_RIDGE = PairedSettings(signal_ridge=0, noise_ridge=0)


def test_every_pair_counts_the_same_toward_the_noise():
    pairs = PairStatistics.of(np.zeros((2, 2)), [np.diag([3.0, 1])])
    assert pairs.noise == pytest.approx(np.diag([2.5, 2.5]))


@pytest.mark.parametrize("strength", [0, 1, 16])
def test_the_filter_is_the_least_squares_way_back(strength):
    pairs = PairStatistics.of(FEATURES, [FEATURES + RNG.normal(size=(300, 8)) @ DIRECTIONS[:8] / 9])
    unfiltered = split_features(pairs, FEATURES, 8, NO_RIDGE)
    filtered = replace(unfiltered, light=strength, firm=strength).concept_map(
        DIRECTIONS, STATISTICS
    )
    way_back = np.linalg.solve(pairs.signal + strength * pairs.noise, pairs.signal)
    expected = ConceptMap.along(DIRECTIONS @ way_back.T, STATISTICS)
    assert filtered(FEATURES) == pytest.approx(expected(FEATURES), abs=0.01)


def test_the_inner_layer_cancels_a_perturbation_that_it_sees_too():
    thing, lighting, change = np.random.default_rng(0).normal(size=(3, 2000, 1))
    clean = np.hstack([thing + lighting / 2, lighting])
    moved = clean + change * [0.5, 1]
    unfiltered = split_features(PairStatistics.of(clean, [moved]), clean, 1, NO_RIDGE)
    steady = unfiltered.concept_map(np.eye(1), STATISTICS)
    assert np.std(steady(moved) - steady(clean)) < 0.3 * np.std((moved - clean)[:, 0])


def test_a_concept_that_stands_out_gets_the_light_filter():
    light = np.array([5.0, 3, 2, 1, -4])
    assert blend(light, np.zeros(5), threshold=3).tolist() == [5, 3, 1, 0, 0]


def test_the_guards_limit_the_filter():
    moved = FEATURES + FEATURES[::-1] * np.eye(8)[3]
    unfiltered = split_features(PairStatistics.of(FEATURES, [moved]), FEATURES, 8, PairedSettings())
    guard = Guard(FEATURES, CONCEPT_MAP(FEATURES), LABELS, HEAD)

    def chosen(**limits):
        loose = PairedSettings(least_overlap=0, least_detail=0, most_accuracy_lost=1)
        return steadiest(unfiltered, DIRECTIONS, (FEATURES, moved), guard, replace(loose, **limits))

    assert chosen().firm == 32 > chosen(least_detail=0.98).firm > 0
    assert chosen().light > chosen(least_overlap=0.95).light
    assert chosen(least_detail=1.01) is chosen(most_accuracy_lost=-0.5) is None


def test_the_guard_gives_part_credit_near_a_tie():
    guard = Guard(FEATURES, FEATURES, np.array([0, 0, 0, 1]), Head(np.eye(2), np.zeros(2)))
    assert guard.accuracy(np.array([[9, -9], [-9, 9], [0.001, 0], [-9, 9]])) == pytest.approx(
        2.5 / 4, abs=0.02
    )


def test_the_projection_finds_what_the_backbone_knows_and_no_more():
    cosines = np.column_stack([FEATURES @ DIRECTIONS[0], RNG.normal(size=300)])
    train, validation = (Lessons(FEATURES[part], cosines[part]) for part in np.s_[:150, 150:])
    directions, scores = fit_projection(train, validation, 0, CPU)
    assert np.corrcoef(FEATURES @ directions[0], cosines[:, 0])[0, 1] > 0.95
    assert scores[0] > 0.9 > 0.45 > scores[1]


def test_a_pattern_is_centred_then_cubed():
    pattern = cubed(torch.tensor([[0.0], [0], [3]]))
    assert pattern.flatten() == pytest.approx(np.array([-1, -1, 8]) / np.sqrt(66))


def test_a_concept_is_present_by_its_five_best_photos():
    cosines = np.array([[0.3, 0.9]] * 1 + [[0.3, 0]] * 4 + [[0, 0]] * 20)
    assert peak(cosines) == pytest.approx([0.3, 0.18])


def test_the_temperature_matches_confidence_to_accuracy():
    logits, targets = np.tile([3.0, 0], (8, 1)), np.eye(2)[[0] * 7 + [1]]
    temperature = fit_temperature(logits, targets, groups=np.arange(8))
    assert temperature == pytest.approx(3 / np.log(0.8 / 0.2), rel=1e-3)


def test_a_variant_that_crowds_one_class_lowers_its_bar_alone():
    head, base = Head(20 * np.eye(3, 4), np.zeros(3)), np.eye(3, 4)[LABELS]
    crowded = base + np.outer(LABELS == 0, [0, 0, 0, 3**0.5])
    assert support_ratio(head, base, crowded) == pytest.approx([0.5, 1, 1], abs=0.01)


def test_a_class_with_faint_concepts_gets_a_lower_bar():
    head = Head(20 * np.eye(3, 9), np.zeros(3))
    signal = (np.eye(3, 9) * [[6], [6], [1.5]])[LABELS]
    taught, held_out = signal + np.random.default_rng(1).normal(0, 0.5, (2, 300, 9))
    bars = fit_least_support(
        head, typical_support(head, taught, lambda rows: rows), held_out, doubted_share=0.1
    )
    assert bars[2] < 0.8 * bars[0]
    doubted = np.mean(head.support(held_out) < bars[head(held_out).argmax(axis=1)])
    assert 0.08 < doubted <= 0.1  # The bars are rounded down.
