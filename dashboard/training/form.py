"""A new run, from the data to the Train button."""

from collections.abc import Callable
from itertools import groupby
from typing import Any

import streamlit as st

from fvlc_core.concepts.candidates import kept_vocabulary
from fvlc_core.concepts.lists import concepts_of
from fvlc_core.data.examples import Dataset
from fvlc_core.encoders.catalogue import load_backbone
from fvlc_core.encoders.clip import as_clip
from fvlc_core.encoders.weights import encoder_names
from fvlc_core.errors import FvlcError
from fvlc_core.jobs import queue, roster
from fvlc_core.jobs.estimate import count_encodings, estimate_seconds
from fvlc_core.jobs.records import Run
from fvlc_core.options import PRESETS, Options, Setting, Teacher
from fvlc_core.settings import PLAIN_CLASSIFIER
from fvlc_core.training.material import classes_of
from fvlc_core.training.methods import all_methods, method_named

from .. import text
from . import concepts, data, report, teachers
from .draft import Draft, Read

state = st.session_state


def show(started: Callable[[Run], None]) -> None:
    text.heading(
        "1. Photos or class names", "They stay private, and so does the model until you publish it."
    )
    with st.container():
        draft = data.choose()
    if not draft:
        return
    with st.container():
        if isinstance(draft.material, Dataset):
            report.show(draft.material, draft.folder)
        classes_of(draft.material)
    method, teacher = _method(draft)
    # The concepts depend on the settings, which stand below them.
    middle, bottom = st.container(), st.container()
    with bottom:
        text.heading(
            "3. Train", "You can close this page: the run goes on, and resumes if it is cut off."
        )
        with st.container(horizontal=True, vertical_alignment="bottom"):
            name = st.text_input(
                "Name", draft.name, key=f"name-{draft.id}", width=280, persist_state="session"
            )
            preset = st.segmented_control(
                "Preset",
                list(PRESETS),
                default="standard",
                format_func=str.capitalize,
                required=True,
                key="preset",
                help="  \n".join(
                    f"**{name.capitalize()}**: {p.about}" for name, p in PRESETS.items()
                ),
                persist_state="session",
            )
        with st.expander("Every setting"):
            options = _settings(preset, method)
    roster.expect(options.encoder)
    with middle, st.container(key=f"teacher-{teacher}"):
        if teacher == "words":
            given, ready = None, concepts.edit(draft, options)
        else:
            given = (teachers.labels if teacher == "labels" else teachers.examples)(draft)
            ready = given is not None
    with bottom:
        count = len(given.concepts) if given else sum(c.kept for c in draft.candidates)
        _outlook(_encodings(draft, options), count, options)
        if st.button(
            "Train", type="primary", icon=":material/play_arrow:", key="train", disabled=not ready
        ):
            started(_submit(name, draft, given, options))


def _method(draft: Draft) -> tuple[str, Teacher]:
    photos = isinstance(draft.material, Dataset)
    heading = st.empty()
    with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
        name = st.selectbox(
            "Method",
            [name for name, method in all_methods().items() if photos or not method.needs_photos],
            format_func=lambda name: method_named(name).title,
            key=f"method-{photos}",
            width=280,
            persist_state="session",
        )
        teacher, *others = ways = method_named(name).learns_from
        if others:
            teacher = st.segmented_control(
                "Concepts from",
                ways,
                default=teacher,
                format_func=str.capitalize,
                required=True,
                key="teacher",
                persist_state="session",
            )
    with heading:
        text.heading("2. Method and concepts", method_named(name).about)
    return name, teacher


def _settings(preset: str, method: str) -> Options:
    defaults, chosen = Options.of(method, preset), {}
    for group, settings in groupby(method_named(method).settings, lambda setting: setting.group):
        text.heading(group, "These apply when concepts are next proposed." * (group == "Filters"))
        with st.container(horizontal=True, vertical_alignment="bottom"):
            for setting in settings:
                # What a preset decides is set anew with each preset.
                varies = any(setting.name in other.changes for other in PRESETS.values())
                key = f"setting-{setting.name}-{preset * varies}"
                chosen[setting.name] = _widget(setting, getattr(defaults, setting.name), key)
    return Options.of(method, preset, **chosen)


def _widget(setting: Setting, default: Any, key: str) -> object:
    shared: dict[str, Any] = {"key": key, "width": 270, "persist_state": "session"}
    if isinstance(default, str):
        devices = ["auto", "cpu", "cuda", "mps"]
        choices = setting.choices or devices
        if setting.name == "encoder":
            choices, shared["accept_new_options"] = [*encoder_names(), PLAIN_CLASSIFIER], True
        return st.selectbox(setting.about, choices, choices.index(default), **shared)
    low, high = map(type(default), (setting.low, setting.high))
    if isinstance(default, float):
        shared |= {"format": "%g", "step": default / 10}
    return st.number_input(setting.about, low, high, default, **shared)


def _encodings(draft: Draft, options: Options) -> int:
    if state.get("encodings", [None])[0] != (draft.id, options):
        encoder = load_backbone(options.encoder)
        state.encodings = (draft.id, options), count_encodings(draft.material, encoder, options)
    return int(state.encodings[1])


@st.fragment(run_every=2)
def _outlook(encodings: int, concepts: int, options: Options) -> None:
    try:
        worker = queue.worker_for(options.device)
    except FvlcError as error:
        text.notice(str(error))
        return
    if not worker:
        text.hint("No worker is running yet, so the run will wait for one.")
    elif options.device == "cpu" and worker.kind != "cpu":
        text.hint("It will run on a worker's CPU.")
    elif speed := worker.speeds.get(options.encoder):
        seconds = estimate_seconds(encodings, speed, concepts, options)
        text.hint(f"About {text.duration(seconds)} on {worker.hardware} ({worker.name}).")
    else:
        text.hint(f"It will run on {worker.hardware} ({worker.name}), which is being timed.")


def _submit(name: str, draft: Draft, given: Read | None, options: Options) -> Run:
    taught = given or kept_vocabulary(draft.candidates)
    if isinstance(taught, dict):
        as_clip(load_backbone(options.encoder)).check_texts(concepts_of(taught))
    state.pop("encodings")
    draft.submitted = True
    return queue.submit(name, draft.material, taught, options)
