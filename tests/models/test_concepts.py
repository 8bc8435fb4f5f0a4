"""Proposing and filtering concepts, with real CLIP and a real language model."""

import pytest

from fvlc_core import FvlcError, load
from fvlc_core.concepts import vocabulary
from fvlc_core.concepts.filters import check_enough
from fvlc_core.concepts.llm import ask_for_concepts
from fvlc_core.concepts.proposal import TYPED, kept_vocabulary, propose
from fvlc_core.concepts.vocabulary import Endpoint, built_in, concepts_of
from fvlc_core.config import Options
from fvlc_core.data.datasets import read_dataset
from fvlc_core.training.splits import splits_of
from fvlc_core.training.supervision import suggest
from tests.language_server import real_server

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
def judge(zoo, cifar100):
    def run(source, **settings):
        options = Options.of(**settings)
        splits = splits_of(read_dataset(zoo), cifar100.encoder, options)
        return suggest(splits, {source: {"cat": OFFERED}}, False, options)

    return run


def test_any_class_name_gets_concepts_of_its_own_kind(cifar100):
    proposed = propose(
        ["Pug", "chanterelle", "gothic_cathedral", "001.Cat", "麻雀"], cifar100.encoder
    )
    assert "a canine muzzle" in proposed["Pug"]
    assert sum("gills" in concept or "cap" in concept for concept in proposed["chanterelle"]) > 5
    assert "pointed arches" in proposed["gothic_cathedral"]
    assert proposed["001.Cat"] == built_in()[0]["cat"]
    assert len(proposed["麻雀"]) == 20


def test_photos_choose_the_concepts_where_names_say_nothing(cifar100, zoo, tmp_path):
    for number, folder in enumerate(["cat", "=rocket"]):
        (tmp_path / str(number)).symlink_to(zoo / folder)
    splits = splits_of(read_dataset(tmp_path), cifar100.encoder, Options())
    kept = kept_vocabulary(suggest(splits, {}, True, Options()))
    for label, kind in {"0": "cat", "1": "rocket"}.items():
        assert len(set(kept[label]) & set(built_in()[0][kind])) >= 6


@pytest.mark.parametrize(("name", "plain"), [("cifar100", False), ("everyday", True)])
def test_the_shipped_embeddings_are_whole_and_are_the_encoders(name, plain):
    encoder, (known, topics) = load(name).encoder, built_in(plain)
    typical, shipped = vocabulary._shipped(encoder.name)
    assert set(shipped) >= {*concepts_of({**known, **topics}), *known, *topics}
    assert not set(known) & set(topics)
    texts = list(shipped)[::500]
    fresh = encoder.text.encode(texts) - typical
    assert vocabulary.embed_concepts(encoder, texts) == pytest.approx(fresh, abs=3e-3)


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


def test_a_real_language_model_gives_concepts(tmp_path):
    with real_server(tmp_path) as (url, model):
        found = ask_for_concepts(Endpoint(url, model), ["Tabby_Cat"])
        with pytest.raises(FvlcError, match="should end in /v1"):
            ask_for_concepts(Endpoint(url.removesuffix("/v1"), model), ["cat"])
    concepts = found.pop("Tabby_Cat")
    assert found == {} and len(concepts) >= 2
    assert len({concept.casefold() for concept in concepts}) == len(concepts)
    assert all(concept == " ".join(concept.split()) != "" for concept in concepts)
