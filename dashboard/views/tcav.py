"""Does this class depend on this concept? A view of the Concepts page.

What is measured of public photos is shared. Those that a visitor uploads are held small, in memory.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from uuid import uuid4

import streamlit as st
from PIL import Image
from scipy.special import softmax

from fvlc_core import config
from fvlc_core.arrays import Floats
from fvlc_core.concepts.cav import MIN_EXAMPLES
from fvlc_core.data.images import Preprocessing
from fvlc_core.data.photos import Photo, crops, pool
from fvlc_core.encoders.pretrained import Classifier, load_classifier
from fvlc_core.evaluation.tcav import (
    ALPHA,
    RUNS,
    TEXTURES,
    Inside,
    Pictures,
    Scores,
    as_classifier,
    draw_texture,
    logits_of,
    score_concept,
    usual_layer,
)
from fvlc_core.models.display import data_url
from fvlc_core.models.model import Model

from .. import figures, text
from ..charts.tcav import effects
from ..components.uploader import ask_for, problems, uploader
from ..pictures import pool_for
from ..server.batcher import Results
from ..session import models as session_models
from ..session import widgets
from ..session.photos import NotHereError, tray
from ..session.state import MAX_SEED, OWN, Purpose, visitor
from ..waiting import progress_bar

state = st.session_state

PER_CLASS = 16
PLAIN = "ResNet-18"
# The shipped photos whose classes are offered first, for their patterns.
FIRST = ("jaguar", "giraffe", "tabby-cat", "cat")
MIN_CONFIDENCE = 0.5
MAX_CLASSES, SHOWN = 4, 6
ABOUT = f"""
A **CAV** is the direction, at one inner layer, that tells a concept's examples from random photos.
The **effect** is how closely that direction follows the one that raises a class's score, from -1
to 1. The grey band is how far it goes when the examples are shuffled among the random photos. A
result counts only if shuffling gives as strong an effect at most {ALPHA:.0%} of the time: that is
**p**. "Not proven" does not mean that there is no effect.

The paper's **TCAV score** is the share of a class's photos that a step along the CAV helps. It is
the mean over {RUNS} CAVs. Random directions give high and low scores too, so it proves nothing
alone. The paper's t-test passes about half of all meaningless concepts.
"""


@dataclass(frozen=True, eq=False)
class PictureSet:
    pictures: Pictures
    about: str
    sources: Sequence[Photo] = ()  # The shipped photos that it was cut from.
    # What was measured of them goes when they do.
    measured: Results[Floats] = field(default_factory=lambda: Results(3))
    scores: Results[dict[str, Scores]] = field(default_factory=lambda: Results(8))
    id: str = field(default_factory=lambda: uuid4().hex)


@dataclass(frozen=True)
class Network:
    id: str
    encoder_id: str  # Networks that share it have the same inner layers.
    classifier: Classifier
    # By class, how to get its photos. It takes a pass over the shipped ones to know.
    subjects: Callable[[], dict[str, Callable[[], PictureSet]]]


def show(name: str) -> tuple[str, str]:
    left, right = st.columns([5, 7], gap="large")
    with left:
        concept_place = st.container()
        with st.container(horizontal=True, vertical_alignment="bottom"):
            network = _choose_network(name)
            classifier = network.classifier
            if not (layers := list(classifier.layers)):
                return "This model shows no inner layer to test.", f"Choose the network {PLAIN}."
            layer = widgets.select("Layer", "layer", layers, usual_layer(classifier), width=130)
            widgets.number("Seed", "seed", 0, MAX_SEED, visitor().seed, width=110)
        crop = _with_margin(classifier.preprocessing)
        with concept_place:
            concept, examples = _examples(crop)
        with progress_bar():
            subjects = _classes(network, crop)
    if not examples or not subjects:
        wanted = "photos of a class" if examples else "examples of your concept"
        return f"Upload {wanted}.", f"It takes {MIN_EXAMPLES} or more. Nobody else sees them."
    with right:
        with progress_bar():
            scores = _scores(Inside(classifier, layer), network, examples, subjects, visitor().seed)
        figures.show(effects(scores), "tcav", "Each effect, among those of chance")
        rows = (
            [label, verdict(score).capitalize(), subjects[label].about, _p(score.p_value)]
            for label, score in scores.items()
        )
        text.table(["Class", "The concept", "Measured on", "p"], rows, wrap=True)
    with st.expander("What the numbers mean"):
        st.markdown(ABOUT)
        rows = ([label, *_cells(score)] for label, score in scores.items())
        text.table(["Class", "TCAV score", "Random directions", "Paper's p"], rows, wrap=True)
    return summary(concept, scores, layer)


def verdict(scores: Scores) -> str:
    if not scores.significant:
        return "not proven"
    return "raises it" if scores.effect > 0 else "lowers it"


def summary(concept: str, scores: Mapping[str, Scores], layer: str) -> tuple[str, str]:
    moved = defaultdict(list)
    for label, score in scores.items():
        moved[verdict(score)].append(f"“{label}”")
    unproven, about = text.listed(moved.pop("not proven", [])), f"Measured at {layer}."
    if not moved:
        return f"{concept} has no proven effect on {unproven}.", f"It may still have one. {about}"
    found = [f"{verb.removesuffix(' it')} {text.listed(labels)}" for verb, labels in moved.items()]
    rest = f"An effect on {unproven} is not proven. " if unproven else ""
    return f"{concept} {', and '.join(found)}, by more than chance.", rest + about


def _examples(crop: Preprocessing) -> tuple[str, PictureSet | None]:
    titles = {name: name.capitalize() for name in TEXTURES} | {OWN: "Your own"}
    choice = widgets.buttons("Concept", "texture", titles, draw=st.pills, wrap=True)
    if choice == OWN:
        return "Your concept", _uploaded_set("Examples of your concept", "examples", crop)
    examples = _texture(choice)
    shown = [picture for picture in examples.pictures if isinstance(picture, Image.Image)][:SHOWN]
    text.tiles(((data_url(image.resize((96, 96))), "") for image in shown), small=True)
    st.caption(f"{examples.about}.")
    return f"“{titles[choice]}”", examples


def _classes(network: Network, crop: Preprocessing) -> dict[str, PictureSet]:
    known, classes, named = network.subjects(), network.classifier.classes, visitor().own_class
    label = "Classes that there are photos of"
    chosen = widgets.several(label, "tested", list(known), list(known)[:3], MAX_CLASSES)
    subjects = {name: known[name]() for name in chosen}
    with st.container(border=True):
        text.heading("Your own photos of a class", "")
        own = _uploaded_set("Photos of a class", "class_photos", crop)
        name = widgets.select("Their class", "own_class", classes, placeholder="Name their class")
        if own and name:
            subjects[name] = own
        elif own and named:
            text.notice(f"This network has no class “{named}”. Name one that it has.")
        elif own:
            text.hint("Name their class, and they will be tested.")
    return subjects


def _cells(scores: Scores) -> list[str]:
    spreads = [f"{s.mean():.2f} ± {s.std(ddof=1):.2f}" for s in (scores.concept, scores.random)]
    return [*spreads, _p(scores.t_test)]


def _p(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}" if value >= 0.001 else "none"


def _uploaded_set(label: str, purpose: Purpose, crop: Preprocessing) -> PictureSet | None:
    """None until there are enough different photos."""
    squares = []
    try:
        squares = tray().squares(getattr(visitor(), purpose), crop)
    except NotHereError as error:
        ask_for(error, f"wanted-{purpose}")
    uploader(label, purpose, crop, squares)
    problems(purpose)
    distinct = {square.digest: square.image for square in squares}
    if distinct:
        more = f" It takes {MIN_EXAMPLES}." if len(distinct) < MIN_EXAMPLES else ""
        st.caption(f"{text.count(len(distinct), 'different photo')}.{more} Touch one to remove it.")
    if len(distinct) < MIN_EXAMPLES:
        state.pop(f"set-{purpose}", None)
        return None
    # In order of content, so that the same photos give the same scores however they were picked.
    digests = sorted(distinct)
    if state.get(f"set-{purpose}", (None,))[0] != digests:
        images = [distinct[digest] for digest in digests]
        state[f"set-{purpose}"] = digests, PictureSet(images, f"{len(images)} of your photos")
    pictures: PictureSet = state[f"set-{purpose}"][1]
    return pictures


def _with_margin(preprocessing: Preprocessing) -> Preprocessing:
    """For uploads, which the network crops again: only then may it trim its margin."""
    side = int(preprocessing.size / preprocessing.crop_ratio)
    return replace(preprocessing, size=side, crop_ratio=1)


def _choose_network(name: str) -> Network:
    about = f"{PLAIN} is a plain ImageNet classifier, with no concepts of its own."
    networks = {"model": "This model", "plain": PLAIN}
    if widgets.select("Network", "network", networks, width=150, help=about) == "plain":
        classifier = load_classifier(config.PLAIN_CLASSIFIER)
        return Network(PLAIN, PLAIN, classifier, partial(_seen_by_plain, classifier))
    model = session_models.variants_of(name)["base"]
    return Network(
        model.card.weights_sha256,
        model.encoder.fingerprint,
        _classifier(model),
        partial(_seen_by, model, name),
    )


@cache
def _texture(name: str) -> PictureSet:
    examples = draw_texture(name)
    return PictureSet(examples, f"{len(examples)} generated examples")


def _scores(
    inside: Inside,
    network: Network,
    examples: PictureSet,
    subjects: Mapping[str, PictureSet],
    seed: int,
) -> dict[str, Scores]:
    def score() -> dict[str, Scores]:
        # The random photos are the shipped ones, less those that stand for the classes.
        used = {photo for pictures in subjects.values() for photo in pictures.sources}
        random = _activations(inside, _pool(), network)[[photo not in used for photo in pool()]]
        gradients = {label: _gradients(inside, s, label, network) for label, s in subjects.items()}
        return score_concept(_activations(inside, examples, network), random, gradients, seed=seed)

    tested = tuple((label, pictures.id) for label, pictures in subjects.items())
    return examples.scores.get((network.id, inside.layer, tested, seed), score)


def _activations(inside: Inside, pictures: PictureSet, network: Network) -> Floats:
    key = network.encoder_id, inside.layer
    return pictures.measured.get(key, lambda: inside.activations(pictures.pictures))


def _gradients(inside: Inside, pictures: PictureSet, label: str, network: Network) -> Floats:
    key = network.id, inside.layer, label
    return pictures.measured.get(key, lambda: inside.gradients(pictures.pictures, label))


@cache
def _pool() -> PictureSet:
    return PictureSet(pool(), "")


@lru_cache(maxsize=4)
def _classifier(model: Model) -> Classifier:
    return as_classifier(model)


def _seen_by(model: Model, name: str) -> dict[str, Callable[[], PictureSet]]:
    """Its validation photos if they are on show, or else the shipped ones that it is sure of."""
    own, photos = session_models.validation_of(name), defaultdict(list)
    if own and session_models.may_see_photos(name):
        for photo, label in zip(own.photos, own.labels, strict=True):
            if photo.path.is_file():
                photos[model.classes[label]].append(photo)
    if not photos:
        return _sure_of(model)
    return {label: partial(_standing_for, *photos[label][:PER_CLASS]) for label in sorted(photos)}


@lru_cache(maxsize=4)
def _sure_of(model: Model) -> dict[str, Callable[[], PictureSet]]:
    reading = model.bottleneck.read(pool_for(model.encoder).features_for(model))
    results = model.bottleneck.explain(reading)
    return _by_class(
        r.label if r.fits and r.probabilities.max() > MIN_CONFIDENCE else "" for r in results
    )


@cache
def _seen_by_plain(classifier: Classifier) -> dict[str, Callable[[], PictureSet]]:
    probabilities = softmax(logits_of(classifier, pool()), axis=1)
    return _by_class(
        classifier.classes[row.argmax()] if row.max() > MIN_CONFIDENCE else ""
        for row in probabilities
    )


def _by_class(answers: Iterable[str]) -> dict[str, Callable[[], PictureSet]]:
    def rank(pair: tuple[Photo, str]) -> tuple[int, str]:
        return [*FIRST, pair[0].path.stem].index(pair[0].path.stem), pair[1].casefold()

    photos = defaultdict(list)
    for photo, label in sorted(zip(pool(), answers, strict=True), key=rank):
        photos[label].append(photo)
    return {label: partial(_standing_for, *photos[label]) for label in photos if label}


@lru_cache(maxsize=16)
def _standing_for(*photos: Photo) -> PictureSet:
    if len(photos) >= PER_CLASS:
        return PictureSet(photos, f"{len(photos)} photos", photos)
    about = f"{PER_CLASS} crops of {text.count(len(photos), 'photo')}"
    return PictureSet(crops(photos, PER_CLASS), about, photos)
