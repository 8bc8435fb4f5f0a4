"""The networks and photos that TCAV is offered on. What is measured of public photos is shared."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache, partial

import streamlit as st
from scipy.special import softmax

from fvlc_core import config
from fvlc_core.arrays import Floats
from fvlc_core.data.photos import Photo, crops, pool
from fvlc_core.encoders.pretrained import Classifier, load_classifier
from fvlc_core.evaluation.tcav import (
    Inside,
    Scores,
    as_classifier,
    draw_texture,
    logits_of,
    score_concept,
)
from fvlc_core.models.model import Model

from . import library, shelf, text
from .picture_sets import PictureSet

PER_CLASS = 16
PLAIN = "ResNet-18"
# The shipped photos whose classes are offered first, for their patterns.
FIRST = ("jaguar", "giraffe", "tabby-cat", "cat")
SURE = 0.5


@dataclass(frozen=True)
class Network:
    id: str
    classifier: Classifier
    # By class, how to get its photos. It takes a pass over the shipped ones to know.
    subjects: Callable[[], dict[str, Callable[[], PictureSet]]]


def choose_network(name: str) -> Network:
    about = f"{PLAIN} is a plain ImageNet classifier, with no concepts of its own."
    networks = ["This model", PLAIN]
    if st.selectbox("Network", networks, width=150, help=about, key="network") == PLAIN:
        classifier = load_classifier(config.PLAIN_CLASSIFIER)
        return Network(PLAIN, classifier, partial(_seen_by_plain, classifier))
    model = shelf.variants_of(name)["base"]
    return Network(model.card.weights_sha256, _classifier(model), partial(_seen_by, model, name))


@cache
def texture(name: str) -> PictureSet:
    examples = draw_texture(name)
    return PictureSet(examples, f"{len(examples)} generated examples")


def scores(
    inside: Inside,
    network: str,
    examples: PictureSet,
    subjects: Mapping[str, PictureSet],
    seed: int,
) -> dict[str, Scores]:
    def score() -> dict[str, Scores]:
        # The random photos are the shipped ones, less those that stand for the classes.
        used = {photo for pictures in subjects.values() for photo in pictures.sources}
        random = _activations(inside, _pool())[[photo not in used for photo in pool()]]
        gradients = {label: _gradients(inside, s, label, network) for label, s in subjects.items()}
        return score_concept(_activations(inside, examples), random, gradients, seed=seed)

    tested = tuple((label, pictures.id) for label, pictures in subjects.items())
    return examples.scores.get((network, inside.layer, tested, seed), score)


def _activations(inside: Inside, pictures: PictureSet) -> Floats:
    # Models that share an encoder share its layers.
    layer = inside.classifier.layers[inside.layer]
    return pictures.measured.get(layer, lambda: inside.activations(pictures.pictures))


def _gradients(inside: Inside, pictures: PictureSet, label: str, network: str) -> Floats:
    key = network, inside.layer, label
    return pictures.measured.get(key, lambda: inside.gradients(pictures.pictures, label))


@cache
def _pool() -> PictureSet:
    return PictureSet(pool(), "")


@lru_cache(maxsize=4)
def _classifier(model: Model) -> Classifier:
    return as_classifier(model)


def _seen_by(model: Model, name: str) -> dict[str, Callable[[], PictureSet]]:
    """Its validation photos if they are on show, or else the shipped ones that it is sure of."""
    own, photos = shelf.validation_of(name), defaultdict(list)
    if own and shelf.may_see_photos(name):
        for photo, label in zip(own.photos, own.labels, strict=True):
            if photo.path.is_file():
                photos[model.classes[label]].append(photo)
    if not photos:
        return _sure_of(model)
    return {label: partial(_standing_for, *photos[label][:PER_CLASS]) for label in sorted(photos)}


@lru_cache(maxsize=4)
def _sure_of(model: Model) -> dict[str, Callable[[], PictureSet]]:
    reading = model.bottleneck.read(library.pool_for(model.encoder).features)
    results = (model.result(*row) for row in zip(*reading, strict=True))
    return _by_class(r.label if r.fits and r.probabilities.max() > SURE else "" for r in results)


@cache
def _seen_by_plain(classifier: Classifier) -> dict[str, Callable[[], PictureSet]]:
    chances = softmax(logits_of(classifier, pool()), axis=1)
    return _by_class(classifier.classes[row.argmax()] * bool(row.max() > SURE) for row in chances)


def _by_class(answers: Iterable[str]) -> dict[str, Callable[[], PictureSet]]:
    def place(pair: tuple[Photo, str]) -> tuple[int, str]:
        return [*FIRST, pair[0].path.stem].index(pair[0].path.stem), pair[1].casefold()

    photos = defaultdict(list)
    for photo, label in sorted(zip(pool(), answers, strict=True), key=place):
        photos[label].append(photo)
    return {label: partial(_standing_for, *photos[label]) for label in photos if label}


@lru_cache(maxsize=16)
def _standing_for(*photos: Photo) -> PictureSet:
    if len(photos) >= PER_CLASS:
        return PictureSet(photos, f"{len(photos)} photos", photos)
    about = f"{PER_CLASS} crops of {text.count(len(photos), 'photo')}"
    return PictureSet(crops(photos, PER_CLASS), about, photos)
