"""The mathematics of training, on made-up features."""

import numpy as np
import pytest
import torch
from scipy.special import softmax

from fvlc_core.models.bottleneck import ConceptMap, FeatureStatistics, Head
from fvlc_core.stability.samples import Samples
from fvlc_core.training.calibration import fit_least_support, fit_temperature
from fvlc_core.training.fvlc import FvlcLosses, FvlcSettings, divergence, fit_change, top_k_distance
from fvlc_core.training.paired import PairedSettings, paired_map, strongest_map
from fvlc_core.training.sparse import ElasticNet, fit_head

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


def test_a_class_uses_only_the_concepts_allowed_it():
    allowed = np.arange(20) % 3 == np.arange(3)[:, None]
    head = fit_head(FEATURES, CONCEPT_MAP, TARGETS, allowed, ElasticNet(), CPU)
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
    settings = FvlcSettings("projection-only", steps=5)
    first, second = (
        fit_change(FvlcLosses(DIRECTIONS, STATISTICS, head, settings, CPU), FEATURES, seed=0)
        for head in (HEAD, Head(-HEAD.weights, HEAD.bias))
    )
    assert first.any()
    assert np.array_equal(first, second)


def test_the_paired_map_shrinks_only_what_perturbations_move():
    differences = np.tile([[1.0, 0], [-1, 0]], (50_000, 1))
    assert paired_map(np.eye(2), differences, 3) == pytest.approx(np.diag([0.25, 1]), abs=1e-4)
    assert paired_map(np.eye(2), differences[:2], 0) == pytest.approx(np.eye(2))


def test_the_guards_limit_the_paired_map():
    differences, validation = FEATURES * np.eye(8)[3], Samples([], FEATURES, LABELS)

    def strength(least_detail):
        settings = PairedSettings(least_detail=least_detail, most_accuracy_lost=1, least_overlap=0)
        return strongest_map(DIRECTIONS, STATISTICS, HEAD, differences, validation, settings)[1]

    assert strength(0) == 8 > strength(0.99) > strength(1.01) == 0


def test_the_temperature_matches_confidence_to_accuracy():
    logits, targets = np.tile([3.0, 0], (8, 1)), np.eye(2)[[0] * 7 + [1]]
    assert fit_temperature(logits, targets) == pytest.approx(3 / np.log(0.8 / 0.2), rel=1e-3)


def test_a_class_with_faint_concepts_gets_a_lower_bar():
    head = Head(20 * np.eye(3, 9), np.zeros(3))
    signal = (np.eye(3, 9) * [[6], [6], [1.5]])[LABELS]
    taught, held_out = signal + np.random.default_rng(1).normal(0, 0.5, (2, 300, 9))
    bars = fit_least_support(head, taught, held_out, doubted_share=0.1)
    assert bars[2] < 0.8 * bars[0]
    assert np.mean(head.support(held_out) < bars[head(held_out).argmax(axis=1)]) == pytest.approx(
        0.1, abs=0.01
    )
