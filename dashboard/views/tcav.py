"""Does this class depend on this concept? A view of the Concepts page."""

from collections.abc import Mapping

import streamlit as st
from PIL import Image

from fvlc_core.evaluation.tcav import ALPHA, RUNS, TEXTURES, Inside, Scores, usual_layer

from .. import figures, insides, text
from ..charts.photo import data_url
from ..charts.tcav import tcav_strips
from ..picture_sets import PictureSet, uploaded_set
from ..waiting import progress_bar

YOURS = "Your own"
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


def show(name: str) -> tuple[str, str]:
    left, right = st.columns([5, 7], gap="large")
    with left:
        concept, examples = _examples()
        with st.container(horizontal=True, vertical_alignment="bottom"):
            network = insides.choose_network(name)
            classifier, layers = network.classifier, list(network.classifier.layers)
            place = layers.index(usual_layer(classifier))
            inside = Inside(classifier, st.selectbox("Layer", layers, place, width=130))
            seed = st.number_input("Seed", 0, 2**31, 0, width=110)
        with progress_bar():
            subjects = _classes(network)
    if not examples or not subjects:
        wanted = "photos of a class" if examples else "examples of your concept"
        return f"Upload {wanted}.", "They are held in memory only, and nobody else sees them."
    with right:
        with progress_bar():
            scores = insides.scores(inside, network.id, examples, subjects, seed)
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
        name, examples = "Your concept", uploaded_set("Examples of it", "concept-examples")
    else:
        name, examples = f"“{choice.capitalize()}”", insides.texture(choice)
    if examples:
        shown = (picture for picture in examples.pictures if isinstance(picture, Image.Image))
        text.tiles(
            ((data_url(image.resize((96, 96))), "") for image in list(shown)[:SHOWN]), small=True
        )
        st.caption(f"{examples.about}.")
    return name, examples


def _classes(network: insides.Network) -> dict[str, PictureSet]:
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
        if own := uploaded_set("Photos of it", "class-photos"):
            subjects[label] = own
            st.caption(f"{own.about}.")
    return subjects


def _cells(scores: Scores) -> list[str]:
    spreads = [f"{s.mean():.2f} ± {s.std(ddof=1):.2f}" for s in (scores.concept, scores.random)]
    verdict = "significant" if scores.significant else "not significant"
    return [*spreads, f"{_p(scores.p_value)}, {verdict}", _p(scores.t_test)]


def _p(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}" if value >= 0.001 else "none"
