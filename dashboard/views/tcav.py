"""Does this class depend on this concept? A view of the Concepts page.

What is measured of public photos is shared. Those that a visitor uploads are held small, in memory.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from hashlib import sha256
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

from .. import figures, text, uploads
from ..charts.tcav import tcav_strips
from ..pictures import pool_for
from ..server.batcher import Results
from ..session import models as session_models
from ..session import photos as session_photos
from ..waiting import progress_bar

state = st.session_state

YOURS = "Your own"
MAX_PHOTOS = 100
PER_CLASS = 16
PLAIN = "ResNet-18"
# The shipped photos whose classes are offered first, for their patterns.
FIRST = ("jaguar", "giraffe", "tabby-cat", "cat")
MIN_CONFIDENCE = 0.5
MAX_CLASSES, SHOWN = 4, 6
ABOUT = f"""
A **CAV** is the direction, at one inner layer, that tells a concept's examples from random photos.
The **TCAV score** is the share of a class's photos for which a step that way raises the class's
score: 1 if the concept always helps, 0 if it always hinders. Each dot is one of {RUNS} CAVs,
against another draw of random photos.

Random directions give high and low scores too, as the grey dots show. So a result counts as
**significant** only if shuffling the examples among the random photos gives as strong an effect at
most {ALPHA:.0%} of the time. The paper's t-test is listed too, but it passes about half of all
meaningless concepts.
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
        concept, examples = _examples()
        with st.container(horizontal=True, vertical_alignment="bottom"):
            network = _choose_network(name)
            classifier = network.classifier
            if not (layers := list(classifier.layers)):
                return "This model shows no inner layer to test.", f"Choose the network {PLAIN}."
            session_photos.tray().preprocessing = _with_margin(classifier.preprocessing)
            index = layers.index(usual_layer(classifier))
            inside = Inside(classifier, st.selectbox("Layer", layers, index, width=130))
            seed = st.number_input("Seed", 0, 2**31, 0, width=110)
        with progress_bar():
            subjects = _classes(network)
    if not examples or not subjects:
        wanted = "photos of a class" if examples else "examples of your concept"
        return f"Upload {wanted}.", "They are held in memory only, and nobody else sees them."
    with right:
        with progress_bar():
            scores = _scores(inside, network, examples, subjects, seed)
        figures.show(tcav_strips(scores), "tcav", "TCAV scores and random ones")
        rows = ([label, *_cells(s), subjects[label].about] for label, s in scores.items())
        headings = ["Class", "TCAV", "Random", "p", "Paper's p", "Measured on"]
        text.table(headings, rows, wrap=True)
    with st.expander("What the numbers mean"):
        st.markdown(ABOUT)
    return summary(concept, scores, inside.layer)


def summary(concept: str, scores: Mapping[str, Scores], layer: str) -> tuple[str, str]:
    moved: dict[str, list[str]] = {}
    for label, score in scores.items():
        if score.significant:
            verb = "raises" if score.concept.mean() > 0.5 else "lowers"
            moved.setdefault(verb, []).append(f"“{label}”")
    about = f"Measured at {layer}. A score that random directions often reach proves nothing."
    if effects := [f"{verb} {text.listed(labels)}" for verb, labels in moved.items()]:
        return f"{concept} {', and '.join(effects)}, by more than chance.", about
    return f"{concept} has no effect here that chance could not explain.", about


def _examples() -> tuple[str, PictureSet | None]:
    choice = st.pills(
        "Concept",
        [*TEXTURES, YOURS],
        default="striped",
        wrap=True,
        format_func=str.capitalize,
        required=True,
        key="texture",
        persist_state="session",
    )
    if choice == YOURS:
        name, examples = "Your concept", _uploaded_set("Examples of it", "concept-examples")
    else:
        name, examples = f"“{choice.capitalize()}”", _texture(choice)
    if examples:
        shown = (picture for picture in examples.pictures if isinstance(picture, Image.Image))
        text.tiles(
            ((data_url(image.resize((96, 96))), "") for image in list(shown)[:SHOWN]), small=True
        )
        st.caption(f"{examples.about}.")
    return name, examples


def _classes(network: Network) -> dict[str, PictureSet]:
    known = network.subjects()
    chosen = st.multiselect(
        "Classes that there are photos of",
        list(known),
        list(known)[:3],
        max_selections=MAX_CLASSES,
        key=f"tested-{network.id}",
        persist_state="session",
    )
    subjects = {label: known[label]() for label in chosen}
    with st.expander("Your own photos of a class", expanded=not known):
        label = st.selectbox("Their class", network.classifier.classes, key=f"own-{network.id}")
        if own := _uploaded_set("Photos of it", "class-photos"):
            subjects[label] = own
            st.caption(f"{own.about}.")
    return subjects


def _cells(scores: Scores) -> list[str]:
    spreads = [f"{s.mean():.2f} ± {s.std(ddof=1):.2f}" for s in (scores.concept, scores.random)]
    verdict = "significant" if scores.significant else "not significant"
    return [*spreads, f"{_p(scores.p_value)}, {verdict}", _p(scores.t_test)]


def _p(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}" if value >= 0.001 else "none"


def _uploaded_set(label: str, purpose: str) -> PictureSet | None:
    """Each upload takes the place of the last."""
    key = uploads.key(purpose)
    label = f"{label}: {MIN_EXAMPLES} to {MAX_PHOTOS} photos at once"
    session_photos.uploader(label, key, lambda: _take(key, purpose))
    if problem := state.pop(f"{purpose}-problem", None):
        text.notice(problem)
    pictures: PictureSet | None = state.get(purpose)
    return pictures


def _with_margin(preprocessing: Preprocessing) -> Preprocessing:
    """For uploads, which the network crops again: only then may it trim its margin."""
    side = int(preprocessing.size / preprocessing.crop_ratio)
    return replace(preprocessing, size=side, crop_ratio=1)


def _take(key: str, purpose: str) -> None:
    photos, problems = session_photos.take(key, MAX_PHOTOS)
    # In order of content, so that the same photos give the same scores however they were picked.
    distinct = {sha256(photo.image.tobytes()).digest(): photo.image for photo in photos}
    if len(distinct) >= MIN_EXAMPLES:
        images = [distinct[digest] for digest in sorted(distinct)]
        state[purpose] = PictureSet(images, f"{len(images)} of your photos")
    elif distinct:
        problems.insert(0, f"It takes {MIN_EXAMPLES} different photos, not {len(distinct)}.")
    state[f"{purpose}-problem"] = " ".join(problems[:5])


def _choose_network(name: str) -> Network:
    about = f"{PLAIN} is a plain ImageNet classifier, with no concepts of its own."
    networks = ["This model", PLAIN]
    if st.selectbox("Network", networks, width=150, help=about, key="network") == PLAIN:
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
