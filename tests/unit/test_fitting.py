"""The mathematics of training, on made-up features."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import log_softmax, softmax

from fvlc_core.concepts.filters import cubed, peak
from fvlc_core.config import Options
from fvlc_core.models.layers import (
    FeatureStatistics,
    Head,
    Projection,
    WienerProjection,
    blend,
    infer,
)
from fvlc_core.models.model import Bottleneck
from fvlc_core.stability.attacks import Pgd, divergence, top_k_distance
from fvlc_core.training import fvlc_plus
from fvlc_core.training.calibration import Fitted, calibrate, fit_temperature, score_ratios
from fvlc_core.training.fvlc import FvlcLosses, fit_change
from fvlc_core.training.fvlc_plus import Guard, PairStatistics, split_features, steadiest
from fvlc_core.training.methods.label_free import Taught, fewest_needed, fit_projection
from fvlc_core.training.solvers import ElasticNet, Factored, activations_of, fit_head, targets_for
from fvlc_core.training.splits import Splits
from tests import tiny

CPU = torch.device("cpu")
RNG = np.random.default_rng(0)
LABELS = np.arange(300) % 3
FEATURES = (RNG.normal(size=(300, 8)) + 1.5 * np.eye(3, 8)[LABELS]) * np.geomspace(1, 0.1, 8)
STATISTICS = FeatureStatistics.of(FEATURES)
DIRECTIONS = RNG.normal(size=(20, 8))
LAYER = Projection.along(DIRECTIONS, STATISTICS)
ACTIVATIONS, FACTORED = infer(LAYER, FEATURES), activations_of(LAYER, FEATURES)
TARGETS, ANY = np.eye(3)[LABELS], np.ones((3, 20), bool)
HEAD = fit_head(FACTORED, TARGETS, ANY, ElasticNet(0.01), CPU)

either_form = pytest.mark.parametrize(
    ("given", "non_negative"), [(ACTIVATIONS, True), (FACTORED, False)], ids=["plain", "factored"]
)


def test_with_more_concepts_than_features_the_activations_are_factored():
    assert isinstance(FACTORED, Factored)
    assert FACTORED.inputs @ FACTORED.weights.T == pytest.approx(ACTIVATIONS, abs=1e-5)


@either_form
def test_the_head_meets_the_conditions_of_an_optimum(given, non_negative):
    net = ElasticNet(0.02, 0.9, non_negative, tolerance=1e-7)
    head = fit_head(given, TARGETS, ANY, net, CPU)
    errors = (softmax(infer(head, ACTIVATIONS), axis=1) - TARGETS) / len(TARGETS)
    slope, used = errors.T @ ACTIVATIONS + 0.02 * 0.1 * head.weights, head.weights != 0
    assert 0 < used.mean() < 0.7
    assert (head.weights.min() == 0) == non_negative
    assert errors.sum(axis=0) == pytest.approx(0, abs=5e-4)
    assert slope[used] == pytest.approx(-0.018 * np.sign(head.weights[used]), abs=5e-4)
    assert (-slope if non_negative else np.abs(slope))[~used].max() <= 0.018 + 5e-4


@either_form
def test_a_head_fitted_in_batches_comes_close_to_the_exact_one(given, non_negative):
    net = ElasticNet(0.02, 0.5, non_negative, max_steps=500)
    allowed = np.arange(20) % 3 != np.arange(3)[:, None]
    targets = TARGETS * np.array([0.5, 1, 1.5])
    exact, rough = (
        fit_head(given, targets, allowed, replace(net, batch_size=size), CPU)
        for size in (None, 100)
    )

    def objective(head):
        loss = -(targets * log_softmax(infer(head, ACTIVATIONS), axis=1)).sum(axis=1).mean()
        return loss + net.penalty(torch.tensor(head.weights))

    assert objective(rough) == pytest.approx(objective(exact), rel=0.005)
    assert rough.weights == pytest.approx(exact.weights, abs=0.05)
    if non_negative:  # As from names. Noise leaves a signed head with more small weights.
        assert np.count_nonzero(rough.weights) <= 1.25 * np.count_nonzero(exact.weights)


@pytest.mark.parametrize("batch_size", [None, 100])
def test_a_class_uses_only_the_concepts_allowed_it(batch_size):
    allowed = np.arange(20) % 3 == np.arange(3)[:, None]
    net = ElasticNet(max_steps=200, batch_size=batch_size)
    head = fit_head(FACTORED, TARGETS, allowed, net, CPU)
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


def plain_losses(change, centred, head, options, rng):
    """L1 to L4 as they are defined, with dense products and nothing detached."""
    directions, covariance, weights, bias = (
        torch.tensor(array, dtype=torch.float32)
        for array in (DIRECTIONS, STATISTICS.covariance, head.weights, head.biases)
    )

    def activations(features, along):
        return features @ along.T / (along @ covariance @ along.T).diagonal().sqrt()

    def logits(concepts):
        return concepts @ weights.T + bias

    def prediction_shift(delta):
        return divergence(logits(concepts), logits(concepts + delta))

    def explanation_shift(rho):
        moved = activations(centred + rho * covariance.diagonal().sqrt(), directions + change)
        return top_k_distance(concepts, moved, options.k2)

    delta, rho = Pgd(options.delta_radius), Pgd(options.rho_radius)
    base, concepts = activations(centred, directions), activations(centred, directions + change)
    return [
        divergence(logits(base), logits(concepts)),
        top_k_distance(concepts, base, options.k1),
        prediction_shift(delta.maximise(prediction_shift, concepts, rng)),
        explanation_shift(rho.maximise(explanation_shift, centred, rng)),
    ]


@pytest.mark.parametrize("kept", [[1, 1, 1], [1, 0, 1], [1, 1, 0], [0, 0, 0]])
def test_fvlcs_losses_and_their_gradients_are_those_of_the_plain_formulas(kept):
    head, options = Head(np.diag(kept) @ HEAD.weights, HEAD.biases), Options(k1=3, k2=4)
    centred = torch.tensor(FEATURES[:30] - STATISTICS.mean, dtype=torch.float32)
    change = torch.randn(20, 8, generator=torch.Generator().manual_seed(0)).div(3).requires_grad_()
    losses = FvlcLosses(DIRECTIONS, STATISTICS, head, options, CPU)
    fast = losses(change, centred, torch.Generator())
    plain = plain_losses(change, centred, head, options, torch.Generator())
    for both in zip(fast, plain, strict=True):
        torch.testing.assert_close(*both)
        gradients = (torch.autograd.grad(loss, change, retain_graph=True) for loss in both)
        torch.testing.assert_close(*gradients, atol=1e-6, rtol=1e-4)


def test_fvlc_starts_at_the_base_model_and_lowers_its_objective():
    lambdas = {"lambda1": 1, "lambda2": 0.1, "lambda3": 1, "lambda4": 1}
    options = Options(**lambdas, k1=3, k2=3, steps=80, learning_rate=0.02)
    losses = FvlcLosses(DIRECTIONS, STATISTICS, HEAD, options, CPU)
    before = losses_at(losses, 0 * DIRECTIONS)
    after = losses_at(losses, fit_change(losses, FEATURES - STATISTICS.mean, seed=0))
    assert before[:2] == [0, 0]
    assert min(before[2:]) > 0
    assert after[3] < before[3]
    assert np.dot(options.lambdas, after) < np.dot(options.lambdas, before)


def test_shrinking_the_layer_gains_fvlc_nothing():
    losses = FvlcLosses(DIRECTIONS, STATISTICS, HEAD, Options(), CPU)
    assert losses_at(losses, -0.5 * DIRECTIONS) == pytest.approx(losses_at(losses, 0 * DIRECTIONS))


def test_projection_only_ignores_the_head():
    options = Options(objective="projection-only", steps=5)
    first, second = (
        fit_change(FvlcLosses(DIRECTIONS, STATISTICS, head, options, CPU), FEATURES, seed=0)
        for head in (HEAD, Head(-HEAD.weights, HEAD.biases))
    )
    assert first.any()
    assert np.array_equal(first, second)


def test_balanced_targets_give_each_class_the_same_weight():
    targets = targets_for(np.array([0, 0, 0, 2]), 3, balanced=True)
    assert targets.sum(axis=0) == pytest.approx([2, 0, 2])
    head = fit_head(np.zeros((4, 1)), targets[:, ::2], ANY[:2, :1], ElasticNet(), CPU)
    assert head.biases[0] == pytest.approx(head.biases[1], abs=1e-4)


@pytest.fixture
def no_ridge(monkeypatch):
    monkeypatch.setattr(fvlc_plus, "SIGNAL_RIDGE", 0)
    monkeypatch.setattr(fvlc_plus, "NOISE_RIDGE", 0)


def unfiltered(clean, moved, directions):
    parts = split_features(PairStatistics.of(clean, [moved]), directions.shape[1])
    components = FeatureStatistics.of(clean).along(parts[0])
    return WienerProjection.unfiltered(directions, *parts, components, clean.std(axis=0), "pooled")


def test_every_pair_counts_the_same_toward_the_noise():
    pairs = PairStatistics.of(np.zeros((2, 2)), [np.diag([3.0, 1])])
    assert pairs.noise == pytest.approx(np.diag([2.5, 2.5]))


@pytest.mark.parametrize("shrinkage", [0, 1, 16])
def test_the_filter_is_the_least_squares_way_back(no_ridge, shrinkage):
    moved = FEATURES + np.random.default_rng(1).normal(size=(300, 8)) @ DIRECTIONS[:8] / 9
    pairs, layer = PairStatistics.of(FEATURES, [moved]), unfiltered(FEATURES, moved, DIRECTIONS)
    way_back = np.linalg.solve(pairs.signal + shrinkage * pairs.noise, pairs.signal)
    expected = infer(Projection.along(DIRECTIONS @ way_back.T, STATISTICS), FEATURES)
    filtered = infer(layer.at_shrinkage(shrinkage, shrinkage), FEATURES)
    assert filtered == pytest.approx(expected, abs=0.01)
    as_searched = infer(layer.single(shrinkage), FEATURES @ layer.basis.numpy().T)
    assert as_searched == pytest.approx(filtered, abs=1e-4)


def test_the_inner_layer_cancels_a_perturbation_that_it_sees_too(no_ridge):
    thing, lighting, change = np.random.default_rng(0).normal(size=(3, 2000, 1))
    clean = np.hstack([thing + lighting / 2, lighting])
    moved = clean + change * [0.5, 1]
    steady = unfiltered(clean, moved, np.eye(1)).at_shrinkage(0, 0)
    assert np.std(infer(steady, moved) - infer(steady, clean)) < 0.3 * np.std((moved - clean)[:, 0])


def test_a_concept_that_stands_out_gets_the_light_filter():
    light = torch.tensor([5.0, 3, 2, 1, -4])
    assert blend(light, torch.zeros(5), torch.tensor(3)).tolist() == [5, 3, 1, 0, 0]


def test_the_guards_limit_the_filter():
    moved = FEATURES + FEATURES[::-1] * np.eye(8)[3]
    layer = unfiltered(FEATURES, moved, DIRECTIONS)

    def chosen(overlap=0, detail=0, accuracy_lost=1):
        guard = Guard(ACTIVATIONS, LABELS, HEAD, overlap, False, detail, accuracy_lost)
        found = steadiest(layer, (FEATURES, moved), FEATURES, guard)
        return found and found.shrinkage.tolist()

    light, firm = chosen()
    assert firm == 32 > chosen(detail=0.98)[1] > 0
    assert light > chosen(overlap=0.95)[0]
    assert chosen(detail=1.01) is chosen(accuracy_lost=-0.5) is None


def test_the_guard_gives_part_credit_near_a_tie():
    guard = Guard(FEATURES, np.array([0, 0, 0, 1]), Head(np.eye(2), np.zeros(2)), 0, False, 0, 0)
    activations = np.array([[9, -9], [-9, 9], [0.001, 0], [-9, 9]])
    assert guard.accuracy(activations) == pytest.approx(2.5 / 4, abs=0.02)


def test_the_projection_finds_what_the_backbone_knows_and_no_more():
    rng = np.random.default_rng(1)
    cosines = np.column_stack([FEATURES @ DIRECTIONS[0], rng.normal(size=300)])
    train, validation = (Taught(FEATURES[part], cosines[part]) for part in np.s_[:150, 150:])
    directions, scores = fit_projection(train, validation, rng.normal(0, 0.02, (2, 8)), CPU)
    assert np.corrcoef(FEATURES @ directions[0], cosines[:, 0])[0, 1] > 0.95
    assert scores[0] > 0.9 > 0.45 > scores[1]


def test_a_class_borrows_concepts_only_where_accuracy_needs_them():
    labels, activations = np.arange(100) % 2, np.ones((100, 1))
    activations[labels == 0] = -1
    good, blind = Head(np.array([[0], [1.0]]), np.zeros(2)), Head(np.zeros((2, 1)), np.zeros(2))
    for needed, chosen in {0: 0, 10: 15, 40: 60, 99: 0}.items():
        heads = {count: good if count >= needed else blind for count in (0, 15, 60)}
        assert fewest_needed(heads.get, 60, activations, labels) == chosen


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
    assert score_ratios(head, base, crowded) == pytest.approx([0.5, 1, 1], abs=0.01)


def test_a_class_with_faint_concepts_gets_a_lower_bar():
    head = Head(20 * np.eye(3, 9), np.zeros(3))
    signal = (np.eye(3, 9) * [[6], [6], [1.5]])[LABELS]
    taught, held_out = signal + np.random.default_rng(1).normal(0, 0.5, (2, 300, 9))
    samples = [tiny.feature_samples(rows, LABELS) for rows in (taught, held_out, held_out)]
    layer = Projection(np.eye(9), np.zeros(9), np.ones(9))
    fitted = Fitted("abcdefghi", layer, head, head_features=taught)
    checkpoint = calibrate(fitted, Splits("ABC", *samples), "words", Options(rejected_share=0.1))
    bottleneck = Bottleneck.of(checkpoint, "base")
    bars = bottleneck.calibration.min_scores
    assert bars[2] < 0.8 * bars[0]
    rejected = np.mean(~bottleneck.fits(bottleneck.read(held_out)))
    assert 0.08 < rejected <= 0.1  # The bars are rounded down.
