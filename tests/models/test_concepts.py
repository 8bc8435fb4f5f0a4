"""Proposing and filtering concepts, with real CLIP."""

import numpy as np
import pytest

from fvlc_core import FvlcError
from fvlc_core.concepts import vocabulary
from fvlc_core.concepts.filters import Glimpse, check_enough, not_present, not_reliable, twins
from fvlc_core.concepts.proposal import TYPED, Candidate, kept_vocabulary, propose
from fvlc_core.concepts.vocabulary import ANY_CLASS, built_in, concepts_of
from fvlc_core.config import Options
from fvlc_core.data.datasets import read_dataset
from fvlc_core.training.pipeline import splits_of, suggest

OFFERED = [
    "whiskers",
    "grey fur",
    "gray fur",
    "Cats",
    "a kitten or a cat",
    "a coat of soft fur with faint stripes",
    "antlers",
]


@pytest.fixture(scope="module")
def judge(zoo, everyday):
    def run(source, **settings):
        options = Options.of(**settings)
        splits = splits_of(read_dataset(zoo), everyday.encoder, options)
        return suggest(splits, {source: {"cat": OFFERED}}, False, everyday.encoder, options)

    return run


def test_any_class_name_gets_concepts_of_its_own_kind(everyday):
    proposed = propose(
        ["Pug", "chanterelle", "gothic_cathedral", "001.Cat", "麻雀"], everyday.encoder
    )
    assert "a canine muzzle" in proposed["Pug"]
    assert sum("gills" in concept or "cap" in concept for concept in proposed["chanterelle"]) > 5
    assert "a vaulted nave" in proposed["gothic_cathedral"]
    assert proposed["001.Cat"] == built_in()[0]["cat"]
    assert len(proposed["麻雀"]) == 20


def test_photos_choose_the_concepts_where_names_say_nothing(everyday, zoo, tmp_path):
    for number, folder in enumerate(["cat", "=rocket"]):
        (tmp_path / str(number)).symlink_to(zoo / folder)
    splits = splits_of(read_dataset(tmp_path), everyday.encoder, Options())
    kept = kept_vocabulary(suggest(splits, {}, True, everyday.encoder, Options()))
    for label, kind in {"0": "cat", "1": "rocket"}.items():
        assert len(set(kept[label]) & set(built_in()[0][kind])) >= 6


def test_the_shipped_embeddings_are_whole_and_are_the_encoders(everyday):
    known, topics = built_in()
    typical, shipped = vocabulary._shipped(everyday.encoder.name)
    assert set(shipped) >= {*concepts_of({**known, **topics}), *known, *topics}
    assert not set(known) & set(topics)
    texts = list(shipped)[::500]
    fresh = everyday.encoder.text.encode(texts) - typical
    assert vocabulary.embed_concepts(everyday.encoder, texts) == pytest.approx(fresh, abs=1e-3)


def test_each_filter_says_what_it_dropped_and_why(judge):
    dropped = {c.text: (c.filter, c.reason) for c in judge("Language model") if not c.kept}
    assert {text: name for text, (name, _) in dropped.items()} == {
        "gray fur": "Like another concept",
        "Cats": "Like a class",
        "a kitten or a cat": "Like a class",
        "a coat of soft fur with faint stripes": "Too long",
    }
    assert "“grey fur”" in dropped["gray fur"][1]
    assert dropped["a coat of soft fur with faint stripes"][1] == "37 characters, over 30"


def test_what_the_user_typed_is_kept_with_the_objection_shown(judge):
    judged = judge(TYPED)
    assert kept_vocabulary(judged) == {"cat": OFFERED}
    assert sum(bool(candidate.reason) for candidate in judged) == 4


def test_filters_that_leave_nothing_name_the_filter_and_the_setting(judge):
    with pytest.raises(FvlcError, match="“Too long” dropped 7 of 7, with most_characters = 3"):
        check_enough(judge("ConceptNet", most_characters=3), Options.of(most_characters=3))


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
