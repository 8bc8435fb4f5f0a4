"""What must hold for any numbers. `conftest.py` seeds the search."""

from dataclasses import fields, is_dataclass
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score

from fvlc_core.data.photos import SPLITS, Example, Photo
from fvlc_core.data.splits import capped, with_validation
from fvlc_core.models.card import Card
from fvlc_core.models.checkpoint import Checkpoint, Variant, read_checkpoint, write_checkpoint
from fvlc_core.models.explanation import Calibration
from fvlc_core.models.layers import (
    ConceptEmbeddings,
    EmbeddingResidual,
    FeatureStatistics,
    FixedWienerProjection,
    Head,
    LinearResidual,
    Logistic,
    PatchProjection,
    Projection,
    WienerProjection,
)
from fvlc_core.models.model import Bottleneck
from fvlc_core.stability import metrics

generators = st.integers(0, 2**32).map(np.random.default_rng)


@st.composite
def checkpoints(draw):
    """A tiny one of any family, whose arrays lie in memory either way round."""
    rng, order = draw(generators), draw(st.sampled_from("CF"))
    names = st.lists(st.text(min_size=1, max_size=6), min_size=2, max_size=5, unique=True)
    classes, concepts, size = draw(names), draw(names), draw(st.integers(2, 6))
    k, c = len(classes), len(concepts)

    def numbers(*shape):
        return np.asarray(rng.normal(size=shape), order=order)

    statistics = FeatureStatistics.of(numbers(20, size))
    directions, mean, spread = numbers(c, size), statistics.mean, rng.random(size)
    projection, threshold = Projection.along(directions, statistics), np.array(0.5)
    components = numbers(size, size), numbers(size, size), rng.random(size), statistics
    wiener = WienerProjection.unfiltered(directions, *components, spread, "pooled")
    filters = numbers(2, size), numbers(2, c), numbers(2, size, size)
    embeddings = directions, numbers(c * 4, c), numbers(c, 4), numbers(4), numbers(1), mean
    families = [
        (projection, None),
        (wiener.at_shrinkage(1, 4).replace(threshold=threshold), None),
        (FixedWienerProjection(directions, *filters, threshold, spread, "pooled"), None),
        (PatchProjection(directions, numbers(c), numbers(c), best=2), None),
        (Logistic(directions, numbers(c), mean), None),
        (ConceptEmbeddings(*embeddings), EmbeddingResidual(numbers(k, c, 2), numbers(c, 4))),
        (projection, LinearResidual(numbers(k, size), mean)),
    ]
    layer, residual = families[draw(st.integers(0, len(families) - 1))]
    ranges = *np.sort(numbers(4, c), axis=0), rng.random(c), rng.random(k)
    calibration = Calibration(*ranges, of_probabilities=layer.gives_probabilities)
    variants = {"base": Variant(layer, calibration, rng.uniform(0.5, 2))}
    about = {"description": draw(st.text()), "method": "any", "encoder": "none", "seed": 0}
    shape = {"variants": ("base",), "classes": tuple(classes), "concepts": tuple(concepts)}
    card = Card(**about, **shape, preprocessing={"size": 8}, settings={})
    head = Head(numbers(k, c) * (rng.random((k, c)) < draw(st.floats(0, 1))), numbers(k))
    seen = rng.integers(2**32, size=(2, draw(st.integers(0, 3))), dtype=np.uint32)
    return Checkpoint(card, statistics, head, residual, variants, *seen)


def explained(model, rng):
    size = len(model.statistics.mean)
    shape = (1, 5, size) if model.concept_layer.reads == "patches" else (1, size)
    [result] = model.explain(model.read(rng.normal(size=shape)))
    return result


def in_float32(logits):
    return pytest.approx(logits, abs=1e-5 * (1 + np.abs(logits).max()))


def assert_same(first, second):
    assert type(first) is type(second) or isinstance(first, float)
    if isinstance(first, torch.nn.Module):
        assert getattr(first, "settings", None) == getattr(second, "settings", None)
        torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    elif is_dataclass(first):
        for field in fields(first):
            assert_same(getattr(first, field.name), getattr(second, field.name))
    elif isinstance(first, dict):
        assert list(first) == list(second)
        for name in first:
            assert_same(first[name], second[name])
    else:
        np.testing.assert_array_equal(first, second, strict=isinstance(first, np.ndarray))


models = checkpoints().map(lambda checkpoint: Bottleneck.of(checkpoint, "base"))


@given(checkpoints())
def test_a_checkpoint_comes_back_as_it_was_written(tmp_path_factory, checkpoint):
    write_checkpoint(checkpoint, folder := tmp_path_factory.mktemp("model"))
    assert_same(checkpoint, read_checkpoint(folder).with_card(weights_sha256="", parts={}))


@given(models, generators)
def test_every_familys_logit_is_its_bias_and_its_contributions(model, rng):
    result = explained(model, rng)
    assert result.contributions.sum() + result.bias == result.logits.max()
    assert result.logits == in_float32(model.logits(result.features[None])[0])
    assert result.probabilities.sum() == pytest.approx(1)


@given(models, generators)
def test_an_intervention_moves_the_logits_by_its_own_weights_alone(model, rng):
    result, (first, second) = explained(model, rng), rng.permutation(len(model.concepts))[:2]
    before, (one, other) = result.activations.copy(), rng.random(2)
    names = model.concepts[first], model.concepts[second]
    after = result.intervene({names[0]: one})
    moved = result.weights[:, first] * (one - before[first])
    assert after.logits == pytest.approx(result.logits + moved)
    [by_the_modules] = model.logits(result.features[None], after.activations[None])
    assert after.logits == in_float32(by_the_modules)
    assert np.array_equal(result.activations, before)
    both = result.intervene({names[1]: other, names[0]: one})
    assert np.array_equal(after.intervene({names[1]: other}).logits, both.logits)
    assert np.array_equal(after.intervene({names[0]: before[first]}).logits, result.logits)


@given(generators, st.floats(0.01, 100))
def test_relative_change_is_zero_for_none_and_blind_to_scale(rng, scale):
    before, after = rng.normal(size=(2, 5, 8))
    assert not metrics.relative_change(before, before).any()
    assert metrics.relative_change(before, (1 + scale) * before) == pytest.approx(scale)
    scaled = metrics.relative_change(scale * before, scale * after)
    assert scaled == pytest.approx(metrics.relative_change(before, after))


@given(generators)
def test_detail_is_blind_to_what_a_whole_class_shares(rng):
    (base, other), labels = rng.normal(size=(2, 12, 4)), rng.integers(3, size=12)
    shifted = 3 * other + rng.normal(size=(3, 4))[labels]
    assert metrics.detail(base, base, labels) == pytest.approx(1)
    assert metrics.detail(base, shifted, labels) == pytest.approx(
        metrics.detail(base, other, labels)
    )


@pytest.mark.filterwarnings("ignore:y_pred contains")
@given(generators)
def test_accuracies_agree_with_their_definitions(rng):
    labels, chances = rng.integers(4, size=30), rng.dirichlet(np.ones(4), 30)
    answers = chances.argmax(axis=1)
    balanced = metrics.balanced_accuracy(answers, labels)
    assert balanced == pytest.approx(balanced_accuracy_score(labels, answers))
    gap = abs(chances.max(axis=1).mean() - (answers == labels).mean())
    assert metrics.calibration_error(chances, labels, bins=1) == pytest.approx(gap)
    assert gap - 1e-9 <= metrics.calibration_error(chances, labels) <= 1


@st.composite
def data_sets(draw):
    rows = st.tuples(st.sampled_from("abc"), st.sampled_from(["train", "train", "test"]))
    listed = [("a", "train"), *draw(st.lists(rows, max_size=60))]
    return [
        Example(Photo(Path(str(n)), sha256(bytes([n])).hexdigest()), label, split)
        for n, (label, split) in enumerate(listed)
    ]


@given(data_sets(), st.integers(0, 9), st.randoms())
def test_a_split_loses_nothing_spares_the_test_photos_and_ignores_order(examples, seed, random):
    split = with_validation(examples, seed)
    for before, after in zip(examples, split, strict=True):
        assert (after.photo, after.label) == (before.photo, before.label)
        assert (after.split == "test") == (before.split == "test")
    assert set(with_validation(random.sample(examples, len(examples)), seed)) == set(split)


@given(data_sets(), st.integers(3, 30), st.integers(1, 30))
def test_a_cap_holds_and_keeps_every_class(examples, most_trained, most_measured):
    kept = capped(examples, most_trained, most_measured)
    train, _, test = ([e for e in kept if e.split == split] for split in SPLITS)
    assert set(kept) <= set(examples) and len(train) <= most_trained and len(test) <= most_measured
    assert {e.label for e in train} == {e.label for e in examples if e.split == "train"}
