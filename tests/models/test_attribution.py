"""Any concept's score, map and stability, with real CLIP."""

import numpy as np
import pytest
from PIL import Image, ImageOps

import fvlc_core as fvlc
from fvlc_core.concepts.vocabulary import embed_concepts
from fvlc_core.config import PLAIN_CLASSIFIER
from fvlc_core.encoders.pretrained import load_encoder
from fvlc_core.models.layers import infer
from tests.conftest import GALLERY

CAT = GALLERY / "cat.jpg"


@pytest.fixture(scope="module")
def pair():
    """A goldfish at the top left, and a sunflower at the bottom right."""
    photo = Image.new("RGB", (224, 224), "grey")
    for name, place in {"goldfish": 0, "sunflower": 112}.items():
        photo.paste(ImageOps.fit(Image.open(GALLERY / f"{name}.jpg"), (112, 112)), (place, place))
    return photo


@pytest.mark.parametrize("name", ["everyday", "cifar100"])
@pytest.mark.parametrize("variant", ["base", "fvlc-plus"])
def test_each_concepts_map_is_hottest_on_its_own_thing(pair, name, variant):
    model = fvlc.load(name, variant)
    for concept, corner in {"fins": 0, "big yellow petals": 1}.items():
        heat = fvlc.ask(model, pair, concept).heat
        assert heat.shape == (224, 224) and (heat.min(), heat.max()) == (0, 1)
        quarters = heat.reshape(2, 112, 2, 112).mean(axis=(1, 3))
        assert quarters[corner, corner] == quarters.max()


def test_a_concept_with_no_place_has_no_score_and_a_blank_map(everyday):
    for concept in ("antlers", "a striped woolly scarf"):
        seen = fvlc.ask(everyday, CAT, concept)
        assert seen.score == 0 and not seen.heat.any()


def test_typed_words_are_read_as_the_variant_reads_its_own(cifar100):
    [result], layer = cifar100.explain([CAT]), cifar100.concept_layer
    words = embed_concepts(cifar100.encoder, ["whiskers"])
    typed = layer.for_directions(words, cifar100.checkpoint.statistics)
    [activations] = infer(typed, result.features[None])
    assert activations == pytest.approx(result.activations_of(["whiskers"]), abs=0.05)


@pytest.mark.parametrize("name", ["birds-cbm", "birds-cem", "birds-pcbm-h"])
def test_every_family_has_maps_that_find_what_raises_a_concept(name):
    model, parrot = fvlc.load(name), ImageOps.fit(Image.open(GALLERY / "parrot.jpg"), (112, 112))
    grey = Image.new("RGB", (224, 224), "grey")
    for row, column in [(0, 1), (1, 0)]:
        photo = grey.copy()
        photo.paste(parrot, (112 * column, 112 * row))
        without, shown = model.explain([grey, photo])
        # Three together, since Grad-CAM can be flat for a single one.
        raised = [
            model.concepts[i] for i in np.argsort(without.activations - shown.activations)[:3]
        ]
        for concepts in (raised, ["a colourful parrot"]):
            heat = np.mean([fvlc.ask(model, photo, concept).heat for concept in concepts], axis=0)
            quarters = heat.reshape(2, 112, 2, 112).mean(axis=(1, 3))
            assert quarters[row, column] > 1.1 * np.sort(quarters, axis=None)[-2]


def test_both_default_encoders_name_their_layers_alike(everyday, cifar100):
    assert list(everyday.encoder.layers) == list(cifar100.encoder.layers)


def test_a_convolutional_layer_is_a_map_too(everyday):
    encoder, photo = load_encoder(PLAIN_CLASSIFIER), everyday.preprocess(CAT)[None]
    held, gradient = encoder.layers["layer3"].maps(lambda: encoder.read(photo, "pooled"))
    assert held.shape == gradient.shape == (1, 256, 14, 14) and gradient.any()


@pytest.mark.parametrize(("words", "cause"), [(" ", "Name a concept"), ("a b " * 50, "62 tokens")])
def test_unusable_words_are_refused(everyday, words, cause):
    with pytest.raises(fvlc.FvlcError, match=cause):
        _ = fvlc.ask(everyday, CAT, words).score
