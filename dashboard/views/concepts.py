"""Does this concept mean its name, and does this class depend on it?"""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import streamlit as st

from fvlc_core.arrays import Floats, top_indices
from fvlc_core.data.photos import Photo, pool
from fvlc_core.data.text import english_only, tidy
from fvlc_core.encoders.cache import encode_all
from fvlc_core.models.layers import infer
from fvlc_core.models.model import Model
from fvlc_core.models.records import Validation
from fvlc_core.stability.attribution import classes_using, highest_in, known_as, one_concept

from .. import figures, pictures, review, source_bar, text
from ..charts.explanation import activation_axis
from ..charts.layout import signed_bars
from ..session import models as session_models
from ..session import widgets
from ..session.state import visitor
from ..waiting import progress_bar
from . import tcav

VIEWS = {"look": "Look at a concept", "tcav": "Test with TCAV"}
AMONG = {"own": "Its validation photos", "pool": "Photos of all sorts"}
PHOTOS_SHOWN, CLASSES_SHOWN = 6, 10
FIRST = ("green leaves", "feathers", "primary color: black")


def show() -> None:
    top = st.container()
    with st.container(horizontal=True, vertical_alignment="center"):
        name = source_bar.choose_model()
        view = widgets.buttons("View", "concepts_view", VIEWS, label_visibility="collapsed")
    with st.container(key=f"concepts-{view}"):
        lead = _look(name) if view == "look" else tcav.show(name)
    with top:
        text.lead(*lead)


def _look(name: str) -> tuple[str, str]:
    model = session_models.variants_of(name)["base"]
    validation = session_models.validation_of(name)
    reads_text = model.encoder.reads_text
    heaviest = model.concepts[int(model.head.weights.sum(axis=0).argmax())]
    first = next((concept for concept in FIRST if concept in model.concepts), heaviest)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        typed = tidy(visitor().lookup) if reads_text or visitor().lookup in model.concepts else ""
        concept = known_as(model, typed or first)
        widgets.pick(
            "Pick a concept" + (", or type any other" if reads_text else ""),
            "lookup",
            list(dict.fromkeys([*model.concepts, concept])),
            concept,
            accept_new_options=reads_text,
            width=380,
        )
        own = _own_photos(validation if session_models.may_see_photos(name) else None)
    if not reads_text:
        st.caption(text.OWN_CONCEPTS_ONLY)
    is_words = concept not in model.concepts or model.card.taught_by == "words"
    if is_words and (unread := english_only([concept])):
        text.notice(unread)
    photos, scores = _scored(model, concept, own)
    weights = classes_using(model, concept)
    left, right = st.columns([7, 5], gap="large")
    with left.container(key="ranked"):
        for title, about, sign in (
            ("Highest", "If these do not show it, the concept does not mean its name.", 1),
            ("Lowest", "", -1),
        ):
            text.heading(title, about)
            review.photos(
                (photos[i], f"{scores[i]:+.2f}\n{pictures.credit_for(photos[i])}")
                for i in top_indices(sign * scores, PHOTOS_SHOWN)
            )
    with right:
        if weights:
            text.heading(
                "Classes that use it",
                "Grey speaks against a class." if min(weights.values()) < 0 else "",
            )
            _bars(weights, "Weight", "users")
        elif highest := validation and highest_in(model, concept, validation):
            text.heading("Classes that show it most", "Its mean over their validation photos.")
            _bars(highest, activation_axis(model.bottleneck), "highest")
    return summary(model, concept, weights, len(photos))


def summary(
    model: Model, concept: str, weights: Mapping[str, float], count: int
) -> tuple[str, str]:
    scale = "where an average photo has 0"
    unit = "from 0, surely absent, to 1" if model.bottleneck.gives_probabilities else scale
    if model.bottleneck.is_grounded:
        scale = unit = "from 0, not visible, to 1"
    if concept not in model.concepts:
        about = f"The encoder scores {count:,} photos against it anyway, {scale}."
        return f"“{concept}” is not one of this model's concepts.", about
    about = f"Below are the highest and lowest of {count:,} photos, with scores {unit}."
    if not (users := [f"“{label}”" for label, weight in weights.items() if weight > 0]):
        return f"No class counts “{concept}” in its favour.", about
    which = (
        f", most of all {text.listed(users[:3])}" if len(users) > 3 else f": {text.listed(users)}"
    )
    return f"“{concept}” speaks for {text.count(len(users), 'class')}{which}.", about


def _own_photos(own: Validation | None) -> Validation | None:
    if not (own and own.photos[0].path.is_file()):
        return None
    return own if widgets.buttons("Among", "among", AMONG) == "own" else None


def _scored(model: Model, concept: str, own: Validation | None) -> tuple[Sequence[Photo], Floats]:
    # What is kept of a photo's patches is only about the model's own concepts.
    is_kept = concept in model.concepts or not model.bottleneck.is_grounded
    if own and is_kept:
        return own.photos, _scores(model, concept, own)
    if model.card.expects and not own:
        text.hint(f"This model expects {model.card.expects}, so its scores here can mislead.")
    with progress_bar():
        if is_kept:
            return pool(), _scores(model, concept, None)
        scorer = one_concept(model, concept)
        photos, layer = own.photos if own else pool(), scorer.layer
        rows = encode_all(model.encoder, photos, None, layer.reads, layer.summaries)
        return photos, infer(scorer, rows)


def _scores(model: Model, concept: str, own: Validation | None) -> Floats:
    if concept in model.concepts and not own:
        return _pool_activations(model)[:, model.concepts.index(concept)]
    features = own.features if own else pictures.pool_for(model.encoder).features_for(model)
    return infer(one_concept(model, concept), features)


@lru_cache(maxsize=4)
def _pool_activations(model: Model) -> Floats:
    return model.bottleneck.activations(pictures.pool_for(model.encoder).features_for(model))


def _bars(values: Mapping[str, float], axis: str, key: str) -> None:
    kept = np.sort(top_indices(np.abs(list(values.values())), CLASSES_SHOWN))
    items = list(values.items())
    chart = signed_bars(dict(items[index] for index in kept), axis, "base")
    figures.show(chart, key, f"{axis} by class")
