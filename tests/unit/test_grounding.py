"""Grounded concepts on worked numbers, and on photos that show only a coloured square."""

import pickle
from dataclasses import asdict, replace
from io import BytesIO

import numpy as np
import pytest
import torch
from PIL import Image, ImageColor

import fvlc_core as fvlc
from fvlc_core.arrays import unit_rows
from fvlc_core.concepts.parts import by_part, parse
from fvlc_core.concepts.vocabulary import (
    PLAIN_VOCABULARIES,
    concepts_of,
    embed_concepts,
    embed_in_context,
    shipped_vocabulary,
)
from fvlc_core.data.photos import Photo
from fvlc_core.encoders.cache import encode_all
from fvlc_core.encoders.encoder import join
from fvlc_core.errors import FvlcError
from fvlc_core.models.exchange import export_model, import_model
from fvlc_core.models.grounding import Grounded, OverallLook, Thresholds
from fvlc_core.stability.metrics import top_k_overlap
from fvlc_core.training.locator import masks_of
from fvlc_core.training.pipeline import method_taking, read_training_set, shows_places
from tests import tiny
from tests.unit.conftest import SQUARE_CONCEPTS

SIDE = 6
LIMITS = Thresholds(thing=1, part=0, locator_gain=1, width=1, floor=0, veto_unlisted=-30)


def layer(located=(-1, -1), groups=(0, 1), **changes):
    """Features 0 and 1 are two concepts' words. Feature 2 is where the one part lies."""
    names, listed = torch.eye(4)[3:], torch.tensor([[changes.pop("listed", False), False]])
    return Grounded(
        torch.eye(4)[:2],
        torch.tensor(groups),
        torch.tensor(located),
        names,
        listed,
        means=torch.zeros(2, 4),
        spreads=torch.tensor([0.25, 0.1]),
        hidden=torch.eye(4)[2:3],
        hidden_bias=torch.zeros(1),
        output=torch.tensor([[40.0]]),
        output_bias=torch.tensor([-12.0]),
        parts=["ear"],
        thresholds=asdict(replace(LIMITS, **changes)),
    )


def photo(pooled=(0, 0, 0, 1), **regions):
    """Its patches point along feature 3, but for a square of 3 x 3 in the named corners."""
    grid = np.tile(np.float32([0, 0, 0, 1]), (SIDE, SIDE, 1))
    for corner, features in regions.items():
        rows = slice(0, 3) if corner == "first" else slice(3, SIDE)
        grid[rows, rows] = features
    return np.vstack([np.float32(pooled), grid.reshape(-1, 4)])[None]


def read(grounded, features):
    summary, maps = grounded.maps(features)
    return grounded(torch.tensor(summary))[0].tolist(), maps[0]


def test_a_thing_is_read_at_its_place_and_nowhere_else():
    activations, maps = read(layer(), photo(first=(1, 0, 0, 0)))
    # Four patches have only their like around them, and score 1 / 0.25, which is 3 over the limit.
    assert activations == pytest.approx([np.tanh(3), 0])
    assert maps[0, 0, 0] == pytest.approx(np.tanh(3)) and not maps[0, 3:, 3:].any()
    assert not maps[1].any()


def test_the_whole_photo_can_veto_a_concept_but_never_raise_one():
    assert read(layer(), photo(pooled=(1, 0, 0, 0)))[0] == [0, 0]
    vetoing = layer(listed=True, veto_by_class=6, veto_by_words=99)
    like, halfway, unlike = (
        read(vetoing, photo(pooled, first=(1, 0, 0, 0)))[0][0]
        for pooled in ((0, 0, 0, 1), (0, 0, 0.8, 0.6), (0, 0, 1, 0))
    )
    assert [like, halfway, unlike] == pytest.approx([np.tanh(3), np.tanh(3) / 2, 0], abs=0.01)


def test_a_parts_property_counts_only_on_the_part():
    parts = layer(located=(0, 0))
    assert read(parts, photo(first=(1, 0, 0, 0)))[0] == [0, 0]
    activations, maps = read(parts, photo(first=(1, 0, 0, 0), second=(0, 0.6, 0.8, 0)))
    assert activations == pytest.approx([0, np.tanh(0.6 / 0.25)], abs=1e-4)
    assert maps[1, 3:, 3:].min() > 0.9 and maps[1, :3, :3].max() < 1e-4


def test_rivals_compete_at_one_place_but_not_across_the_photo():
    both = photo(first=(0.8, 0.6, 0, 0))
    assert read(layer(), both)[0] == pytest.approx(np.tanh([2.2, 1.4]))
    assert read(layer(groups=(0, 0)), both)[0] == pytest.approx(np.tanh([2.2, 1.4 - 0.8]))
    apart = photo(first=(1, 0, 0, 0), second=(0, 1, 0, 0))
    assert read(layer(groups=(0, 0)), apart)[0] == pytest.approx(np.tanh([3, 3]))


@pytest.mark.parametrize(
    ("concept", "part", "group"),
    [
        ("Pointed ears", "ear", "outline of ears"),
        ("whiskers", "nose", ""),
        ("wing color: gray", "wing", "colour of wing"),
        ("a red crown", "head", "colour of crown"),
        ("wooden legs", "", "legs by kind"),
        ("black fur", "", "fur by colour"),
        ("a yellow belly", "", "belly by colour"),
        ("snow", "", ""),
        ("猫", "", ""),
    ],
)
def test_words_say_which_part_a_concept_is_on(concept, part, group):
    phrase = parse(concept, ["ear", "nose", "head", "wing", "leg"])
    assert (phrase.part, phrase.group) == (part, group)
    assert bool(phrase.rivals) == bool(part and group)


def test_points_teach_every_part_that_they_lie_on():
    at = np.array([[0.25, 0.75]])
    parts = by_part({"left eye": at, "right eye": at, "crown": at, "Stigma": at})
    assert {name: len(rows) for name, rows in parts.items()} == {
        "eye": 2,
        "crown": 1,
        "head": 1,
        "stigma": 1,
    }
    mask = masks_of(np.array([[0.25, 0.75, 0, 0]]), 2)
    assert mask.argmax() == 2 and mask.max() == 1 and not masks_of(np.empty((0, 4)), 2).any()


def test_the_second_view_is_mirrored_back():
    first, second = np.zeros((5, 1)), np.array([[9.0], [1], [2], [3], [4]])
    assert join([first, second], "two-view-patches", 1)[:, 0] / 0.4 == pytest.approx(
        [9, 2, 1, 4, 3]
    )


def test_concepts_that_are_not_visible_add_nothing_to_an_overlap():
    assert top_k_overlap(np.array([1.0, 0, 0, 0]), np.array([0, 1.0, 0, 0]), 3) == 0
    assert top_k_overlap(np.array([1.0, 2, 0, 0]), np.array([1.0, 0, 0, 0]), 3) == 0.5


@pytest.mark.parametrize("name", PLAIN_VOCABULARIES)
def test_the_shipped_concepts_are_short_shared_and_no_class(name):
    vocabulary = shipped_vocabulary(name)
    concepts, uses = concepts_of(vocabulary), sum(map(len, vocabulary.values()))
    bare = {c.lower().removeprefix("an ").removeprefix("a ").removesuffix("s") for c in concepts}
    assert not bare & {label.lower().removesuffix("s") for label in vocabulary}
    assert max(len(concept.split()) for concept in concepts) <= 4 and uses > 1.5 * len(concepts)


@pytest.mark.parametrize("variant", ["base", "fvlc", "fvlc-plus"])
def test_a_trained_model_finds_the_square_wherever_it_is(grounded_model, variant):
    model = fvlc.load(grounded_model, variant)
    for left in (0, 64):
        wide = Image.new("RGB", (96, 32), "grey")
        wide.paste(ImageColor.getrgb("red"), (left, 0, left + 32, 16))
        [result] = model.explain([wide])
        assert result.label == "cherry" and list(result.top_concepts()) == ["red"]
        row, column = np.unravel_index(result.places["red"].argmax(), result.places["red"].shape)
        assert row < 4 and (column > 4) == bool(left)
        assert result.residual is None and "blue" not in result.places
        assert model(model.preprocess(wide)[None])[0].tolist() == pytest.approx(
            result.logits, abs=1e-4
        )
    assert not fvlc.ask(model, wide, "blue").heat.any() and fvlc.ask(model, wide, "red").score > 0.3
    assert fvlc.ask(model, wide, "darkred").heat[:16, 16:].max() == 1
    assert result.intervene({"red": 0, "blue": 1}).label == "sea"
    assert result.intervene({"red": 0}).intervene({"green": 1}).not_visible == []


def test_its_pass_has_gradients_and_survives_pickling_and_export(grounded_model, fresh_home):
    model, image = fvlc.load(grounded_model), tiny.square_photo("blue", 0)[0]
    pixels = model.preprocess(image)[None].requires_grad_()
    model(pixels)[0, 2].backward()
    assert pixels.grad.abs().sum() > 0
    imported = fvlc.load(import_model(BytesIO(export_model(grounded_model)), "copy.fvlc"))
    for other in (imported, pickle.loads(pickle.dumps(model))):
        assert other.explain([image])[0].logits == pytest.approx(model.explain([image])[0].logits)


@pytest.mark.parametrize("kind", ["wp1", "wp2", "rho", "delta", "attack", "occlusion"])
def test_every_sort_of_perturbation_reaches_it(grounded_model, kind):
    model, image = fvlc.load(grounded_model), tiny.square_photo("blue", 0)[0]
    comparison = fvlc.compare(model, image, fvlc.Perturbation(kind, 1))
    assert comparison.before.label == "sea" and np.isfinite(comparison.tcpc)
    assert comparison.tcpc > 0 or kind == "wp1"  # A colour's name may have no synonym.


def test_from_names_the_overall_look_is_one_bar_that_can_be_turned_off(tmp_path):
    model = fvlc.train(
        classes=list(tiny.CLASSES), out=tmp_path, method="grounded", concepts=SQUARE_CONCEPTS,
        encoder="tiny-squares", steps=2,
    )  # fmt: skip
    image = Image.new("RGB", (32, 32), "green")
    [result] = model.explain([image])
    look, concepts = result.residual, result.contributions.sum()
    assert result.label == "leaf" and result.look_share == pytest.approx(look / (look + concepts))
    assert 0 < result.look_share < 1 and result.residuals.sum() == pytest.approx(0, abs=0.01)
    off = result.intervene({"overall look": 0})
    assert off.logits == pytest.approx(result.weights @ result.activations, abs=1e-6)
    assert off.look_share == 0 and off.intervene({"overall look": 1}).logits == pytest.approx(
        result.logits
    )
    assert result.intervene({"green": 0}).not_visible == ["green"]
    assert model(model.preprocess(image)[None])[0].tolist() == pytest.approx(
        result.logits, abs=1e-4
    )


def test_points_teach_a_locator_of_ones_own(squares, tmp_path):
    concepts = ["a red spot", "a blue spot", "spots"]
    model = fvlc.train(
        squares / "photos", tmp_path, "grounded", concepts, points=squares / "points.csv",
        encoder="tiny-squares", steps=2,
    )  # fmt: skip
    image, (x, y) = tiny.square_photo("blue", 99)
    heat = fvlc.ask(model, image, "spots").heat
    assert (
        model.concept_layer.parts == ("spot",) and model.concept_layer.located.tolist() == [0] * 3
    )
    assert not fvlc.ask(model, Image.new("RGB", (32, 32), "grey"), "a blue spot").heat.any()
    heat = fvlc.ask(model, image, "a blue spot").heat
    assert heat[round(32 * y / image.height), round(32 * x / image.width)] > 0.8


def test_a_pass_for_patches_also_gives_the_pooled_features(squares, fresh_home, encoded):
    encoder, photos = tiny.encoder(), list(map(Photo.at, (squares / "photos").glob("leaf/*")))
    patches = encode_all(encoder, photos, reads="patches")
    assert np.array_equal(encode_all(encoder, photos), patches[:, 0]) and len(encoded) == len(
        photos
    )


def test_the_default_is_grounded_unless_only_label_free_can_do_the_job(colours, zoo, tmp_path):
    assert method_taking({}) == method_taking({"preset": "quick", "seed": 1}) == "grounded"
    assert method_taking({"encoder": "RN50"}) == method_taking({"teacher": "RN50"}) == "label-free"
    sources = [
        (zoo, None, False),
        (None, ["a", "b"], False),
        (colours, None, False),
        (None, None, True),
    ]
    shown = [shows_places(read_training_set(*source, {})) for source in sources]
    assert shown == [True, True, False, False]
    with pytest.raises(FvlcError, match="need the photos themselves"):
        fvlc.train(
            (np.eye(24).repeat(2, 0)[:40] + np.arange(40)[:, None], ["a", "b"] * 20),
            tmp_path,
            "grounded",
            tiny.CONCEPTS,
            encoder="tiny",
        )


def test_a_concept_is_read_as_what_it_adds_to_its_class():
    encoder = tiny.encoder()
    red, blue = encoder.text.encode(["red", "blue"])
    [on_sea, alone] = embed_in_context(encoder, {"red": ["sea"], "yellow": []})
    [whole] = encoder.text.encode(["a photo of a sea with red."])
    assert on_sea @ red > 0.8 and abs(on_sea @ blue) < 0.1 and whole @ blue > 0.5
    assert alone == pytest.approx(unit_rows(embed_concepts(encoder, ["yellow"]))[0], abs=1e-3)


def test_a_colour_in_the_whole_photo_does_not_vouch_for_a_listed_part():
    parts = layer(located=(0, 0), listed=True, veto_by_class=6, veto_by_words=1)
    on_the_part = {"first": (0.6, 0, 0.8, 0)}
    assert read(parts, photo(pooled=(1, 0, 0, 0), **on_the_part))[0][0] < 0.01
    assert read(parts, photo(pooled=(0, 0, 0, 1), **on_the_part))[0][0] > 0.9


def test_a_photos_temperature_is_the_length_of_its_own_activations():
    grounded, look = layer(), OverallLook(torch.zeros(2, 4), torch.zeros(4), min_temperature=0.3)
    summaries = grounded.summarise(torch.tensor(np.vstack([photo(), photo(first=(1, 0, 0, 0))])))
    assert look.temperatures(grounded, summaries).flatten().tolist() == pytest.approx(
        [0.3, 0.3 + np.tanh(3)]
    )
