"""The lessons' live steps. Each runs the real model, and leaves the visitor's own choices be."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import streamlit as st

from fvlc_core.arrays import Floats
from fvlc_core.data.images import to_image
from fvlc_core.evaluation.editing import Editor
from fvlc_core.models.explanation import Explanation
from fvlc_core.stability.comparison import Comparison, cheated, usual_concepts

from .. import figures, model_cache, text
from ..charts.explanation import activation_bars, class_bars, concept_bars
from ..charts.weights import weight_changes
from ..components.mixer import mixer, mixer_data
from ..components.places import outlined_photo
from ..session import widgets
from ..session.choice import Choice
from ..views import explain, stability, stability_panels
from .catalogue import Example

SHOWN = 5
NOTHING = "Nothing yet"


def take_away(example: Example) -> None:
    choice = example.choice
    count = widgets.slider("Top concepts taken away", "taken_away", 0, SHOWN)
    result = without_top(choice.result, count)
    text.heading(f"The answer is {text.answer(result)}", "The photo stays as it is.", live=True)
    photo, concepts, classes = st.columns([2, 4, 3], gap="medium")
    with photo:
        _photo(choice, "1. The photo")
    with concepts:
        st.caption("2. Its concepts")
        names = list(choice.result.top_concepts(SHOWN))
        chart = activation_bars(result, names, "base")
        figures.show(chart, "lesson-concepts", "The concepts that are left")
    with classes:
        st.caption("3. The answer")
        figures.show(class_bars(result, "base"), "lesson-classes", "The top classes")


def correct(example: Example) -> None:
    choice = example.choice
    st.image(choice.picture.image, choice.picture.credit, 340, alt=choice.picture.name)
    lesson = {"untrue": example.untrue, "missed": example.missed, "label": example.label}
    mixer(mixer_data(choice, "lesson_sliders", lesson=lesson))


def wobble(example: Example) -> None:
    stability_panels.top_concepts(_scene(example, "wobble_noise"))


def four_properties(example: Example) -> None:
    stability_panels.list_properties(_scene(example, "properties_noise"))


def prune(example: Example) -> None:
    start = Editor(example.choice.model.checkpoint, model_cache.validation_of(example.model))
    weights = start.weights(example.label)
    label, options = f"Remove from “{example.label}”", [NOTHING, *weights]
    concept = widgets.select(label, "pruned", options, NOTHING, draw=st.radio, horizontal=True)
    editor = start if concept == NOTHING else pruned(example, concept)
    preview = editor.preview()
    text.heading(
        f"That fixes {len(preview.fixed)} and breaks {len(preview.broken)} of {preview.count}"
        if editor.edits
        else f"The model is right on {preview.accuracy_before:.0%} of {preview.count} photos",
        "The model never learned from them, and nothing is pasted in.",
        live=True,
    )
    left, right = st.columns([2, 1], gap="large")
    with left:
        chart = weight_changes(list(weights), weights, editor.weights(example.label))
        figures.show(chart, "lesson-weights", f"The weights of “{example.label}”")
    with right:
        _photo(example.choice, f"The nearest class: {text.answer(answer_of(example, editor))}")


def cheat(example: Example) -> None:
    shown = compared(example, widgets.toggle("Cheat", "cheating"))
    for column, choice, comparison in zip(
        st.columns(2, border=True), example.choices, shown, strict=True
    ):
        with column:
            about = f"Under noise, its TCPC is {comparison.tcpc:.2f}."
            text.heading(text.answer(comparison.before), about, live=True)
            _photo(choice, "")
            chart = concept_bars(comparison.before, SHOWN, "activation", "base")
            figures.show(
                chart, f"lesson-{choice.picture.name}", f"The {choice.picture.name}'s concepts"
            )


def ground(example: Example) -> None:
    choice = example.choice
    photo, concepts = st.columns([5, 6], gap="large")
    with photo:
        outlined_photo(choice.picture.url, choice.result, list(choice.result.top_concepts(SHOWN)))
        st.caption(choice.picture.credit)
    with concepts:
        chart = concept_bars(choice.result, SHOWN, "contribution", "base")
        figures.show(chart, "concepts", "The grounded reasons")
        explain.whole_photo_switch(choice, "lesson_whole_photo")


STEPS: dict[str, Callable[[Example], None]] = {
    step.__name__: step
    for step in (take_away, correct, wobble, four_properties, prune, cheat, ground)
}


def without_top(result: Explanation, count: int) -> Explanation:
    return result.intervene(dict.fromkeys(result.top_concepts(count), 0))


@lru_cache(maxsize=8)
def pruned(example: Example, concept: str) -> Editor:
    start = Editor(example.choice.model.checkpoint, model_cache.validation_of(example.model))
    return start.prune(example.label, concept, normalize=True)


def answer_of(example: Example, editor: Editor) -> Explanation:
    before = example.choice.result
    [after] = editor.bottleneck.explain(editor.bottleneck.read(before.features[None]))
    return after


def compared(example: Example, cheating: bool) -> list[Comparison]:
    honest = [choice.compared(example.perturbation)["base"] for choice in example.choices]
    return [cheated(one, _usual(example)) for one in honest] if cheating else honest


@lru_cache(maxsize=1)
def _usual(example: Example) -> Floats:
    photos, bottleneck = model_cache.validation_of(example.model), example.choice.model.bottleneck
    assert photos, "Every shipped model has validation photos."
    return usual_concepts(
        bottleneck.activations(photos.features), bottleneck.logits(photos.features)
    )


def _scene(example: Example, field: str) -> stability_panels.Scene:
    with st.container(horizontal=True, vertical_alignment="center", key="perturbing"):
        photos, controls = st.container(key="pair"), st.container(key="controls")
    with controls:
        strength = widgets.slider("Noise", field, 0, 100, step=10, format="%d%%")
    perturbation = replace(example.perturbation, strength=strength / 100)
    scene = stability_panels.Scene(example.choice, perturbation)
    with photos:
        stability.photos(scene)
    st.caption(example.choice.picture.credit)
    text.heading(*stability.summary(scene), live=True)
    return scene


def _photo(choice: Choice, title: str) -> None:
    if title:
        st.caption(title)
    st.image(to_image(choice.pixels), choice.picture.credit, 200, alt=choice.picture.name)
