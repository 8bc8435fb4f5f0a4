"""Concepts as a user gives them, and the filters' arithmetic."""

import numpy as np
import pytest

import fvlc_core as fvlc
from fvlc_core.concepts.filters import Glimpse, not_present, not_reliable, twins
from fvlc_core.concepts.proposal import Candidate, kept_vocabulary
from fvlc_core.concepts.vocabulary import ANY_CLASS, embed_concepts, read_vocabulary
from tests import tiny


@pytest.fixture
def train(colours, tmp_path, fresh_home):
    settings = {"encoder": "tiny", "steps": 1, "most_borrowed": 0}
    return lambda concepts: fvlc.train(colours, tmp_path / "out", concepts=concepts, **settings)


def used_by(model, label):
    weights = model.head.weights[model.classes.index(label)]
    return {concept for concept, weight in zip(model.concepts, weights, strict=True) if weight}


def test_each_class_keeps_to_its_own_list_and_one_with_none_borrows(train, caplog):
    model = train({"Cherry": ["red", "purple"], "leaf": ("green", "blue")})
    assert model.concepts == ("red", "purple", "green", "blue")
    assert {"red"} <= used_by(model, "cherry") <= {"red", "purple"}
    assert {"green"} <= used_by(model, "leaf") <= {"green", "blue"}
    assert "blue" in used_by(model, "sea")
    assert "have no list, and use others' concepts: 'sea'." in caplog.text


def test_lists_are_kept_under_the_classes_own_names(caplog):
    lists = {
        "blue jay": ["a crest"],
        "017.Blue_Jay": ["A Crest", " wings"],
        3: ["fur"],
        "": ["sky"],
    }
    assert read_vocabulary(lists, ["017.Blue_Jay", "3", "cat"]) == {
        "017.Blue_Jay": ["a crest", "wings"],
        "3": ["fur"],
        ANY_CLASS: ["sky"],
    }
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("concepts", "said"),
    [
        ({"plum": ["red", "blue"]}, "no class 'plum'. Choose from: cherry, leaf, sea"),
        ({None: ["red", "blue"]}, "no class None"),
        ({"sea": "blue"}, "of 'sea' are a list"),
        ({"sea": None}, "of 'sea' are a list"),
        ({"sea": {"blue": 1, "green": 0}}, "of 'sea' are a list"),
        ({"sea": ["blue", 7]}, "not by 7"),
        ({"sea": [["blue"], ["green"]]}, "named by a string"),
        ({"sea": ["blue"], "leaf": ["Blue"]}, "2 to 20,000 concepts"),
        ({}, "2 to 20,000 concepts"),
        (7, "not int"),
    ],
)
def test_wrong_lists_are_refused_before_any_photo_is_encoded(train, encoded, concepts, said):
    with pytest.raises(fvlc.FvlcError, match=said):
        train(concepts)
    assert encoded == []


def test_the_typical_concept_is_worked_out_once(monkeypatch):
    encoder, asked = tiny.encoder(), []
    first, encode = embed_concepts(encoder, ["red"]), encoder.text.encode
    monkeypatch.setattr(encoder.text, "encode", lambda texts: asked.extend(texts) or encode(texts))
    assert (embed_concepts(encoder, ["red"]) == first).all()
    assert asked == ["red"]


def test_a_twin_counts_only_if_it_serves_the_same_classes():
    candidates = [Candidate("x", ("a", "b")), Candidate("y", ("a",)), Candidate("z", ("c",))]
    assert twins(np.ones((3, 1)), candidates, 0.9) == {1: 0}


def test_a_concept_is_absent_if_it_is_no_higher_here_than_in_any_photo():
    ordinary, photos = np.random.default_rng(0).normal(size=(2, 100, 50))
    ordinary[:, 0] += 9
    photos[:, :2] += [7, 2]
    glimpse = Glimpse(photos, ordinary, photos, photos)
    assert list(not_present(glimpse, np.eye(2, 50), np.eye(50)[2:], 0.2)) == [0]


def test_a_concept_is_unreliable_where_two_views_disagree_on_it_alone():
    plain, noise = np.random.default_rng(0).normal(size=(2, 200, 30))
    softened = np.column_stack([noise[:, 0], plain[:, 1:]])
    assert list(not_reliable(Glimpse(plain, plain, plain, softened), np.eye(30), 0.45)) == [0]
    # Where every concept suffers, the cut-off gives way.
    dropped = not_reliable(Glimpse(plain, plain, plain, plain + 1.2 * noise), np.eye(30), 0.45)
    assert len(dropped) <= 3


def test_edits_that_meet_become_one_concept():
    rows = [
        Candidate("Fur", ("cat",)),
        Candidate(" fur", ("dog",)),
        Candidate("sky"),
        Candidate("x", kept=False),
    ]
    assert kept_vocabulary(rows) == {"cat": ["Fur"], "dog": ["Fur"], ANY_CLASS: ["sky"]}
