"""A new run, from the data to the Train button."""

from collections.abc import Callable
from dataclasses import replace
from itertools import groupby
from typing import Any

import streamlit as st

from fvlc_core.concepts.proposal import kept_vocabulary
from fvlc_core.concepts.vocabulary import concepts_of
from fvlc_core.config import (
    DEFAULT_ENCODER,
    GROUNDED_ENCODER,
    METHOD_DEFAULTS,
    PLAIN_CLASSIFIER,
    PRESETS,
    Options,
    Setting,
    Supervision,
)
from fvlc_core.data.photos import Dataset
from fvlc_core.encoders.pretrained import encoder_names, load_encoder
from fvlc_core.errors import FvlcError
from fvlc_core.jobs import queue
from fvlc_core.jobs.drafts import Draft
from fvlc_core.jobs.runs import Run
from fvlc_core.jobs.tasks import count_encodings, estimate_seconds
from fvlc_core.training.methods import all_methods, method_named
from fvlc_core.training.splits import classes_of
from fvlc_core.training.supervision import teacher_for

from .. import confirm, text
from ..waiting import progress_bar
from . import concepts, data, supervision
from .draft import OpenDraft, Read

state = st.session_state

DEVICES = ("auto", "cpu", "cuda", "mps")
# The encoders at the top of the list. Any other of timm's can be typed.
FIRST_ENCODERS = (
    GROUNDED_ENCODER,
    DEFAULT_ENCODER,
    PLAIN_CLASSIFIER,
    "timm:resnet50.a1_in1k",
    "timm:convnext_tiny.fb_in22k_ft_in1k",
)


def show(started: Callable[[Run], None]) -> None:
    text.heading(
        "1. Photos or class names", "They stay private, and so does the model until you publish it."
    )
    with st.container():
        draft = data.choose()
    if not draft:
        return
    draft.refresh()
    with st.container():
        if isinstance(draft.training_set, Dataset):
            splits = data.report(draft.training_set, draft.folder)
        classes_of(draft.training_set)
    method, taught_by = _method(draft)
    # The concepts depend on the settings, which stand below them.
    middle, bottom = st.container(), st.container()
    with bottom:
        text.heading(
            "3. Train", "You can close this page: the run goes on, and resumes if it is cut off."
        )
        with st.container(horizontal=True, vertical_alignment="bottom"):
            name = draft.saved.name or draft.title
            st.text_input("Name", width=280, **draft.widget("name", name))
            st.segmented_control(
                "Preset",
                list(PRESETS),
                format_func=str.capitalize,
                required=True,
                help="  \n".join(
                    f"**{name.capitalize()}**: {p.about}" for name, p in PRESETS.items()
                ),
                **draft.widget("preset", draft.saved.preset),
            )
        with st.expander("Every setting"):
            options = _settings(draft, method)
    queue.expect(options.encoder)
    if isinstance(draft.training_set, Dataset):
        with splits, progress_bar():
            data.report_splits(draft.assignment(draft.training_set, options), draft.folder)
    with middle, st.container(key=f"teacher-{taught_by}"):
        if taught_by == "words":
            given, ready = None, concepts.edit(draft, options)
        else:
            given = (supervision.labels if taught_by == "labels" else supervision.examples)(draft)
            ready = given is not None
    with bottom:
        offered = draft.saved.shortlist.offered()
        count = len(given.concepts) if given else sum(c.kept for c in offered)
        _outlook(_encodings(draft, options), count, options)
        # A click counts only for a draft that was on the page when it was made.
        was_seen = draft.is_shown and not draft.changed_elsewhere
        if draft.changed_elsewhere:
            text.notice("This draft was changed in another tab. Look it over before you train.")
        with st.container(horizontal=True):
            run = confirm.button(
                "Train",
                "train",
                lambda: _submit(name, draft, given, options) if was_seen else None,
                type="primary",
                icon=":material/play_arrow:",
                disabled=not ready,
            )
            data.start_again(draft.stored, draft.title)
    draft.is_shown = True
    draft.changed_elsewhere = False
    if run:
        started(run)


def _method(draft: OpenDraft) -> tuple[str, Supervision]:
    photos, saved = isinstance(draft.training_set, Dataset), draft.saved
    offered = [name for name, method in all_methods().items() if photos or not method.needs_photos]
    name = saved.method if saved.method in offered else draft.default_method
    ways = method_named(name).learns_from
    taught_by = saved.teacher if saved.teacher in ways else ways[0]
    text.heading("2. Method and concepts", method_named(name).about)
    with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
        st.selectbox(
            "Method",
            offered,
            format_func=lambda name: method_named(name).title,
            width=280,
            **draft.widget("method", name),
        )
        if len(ways) > 1:
            st.segmented_control(
                "Concepts from",
                ways,
                format_func=str.capitalize,
                required=True,
                **draft.widget("teacher", taught_by),
            )
    return name, taught_by


def _settings(draft: OpenDraft, method: str) -> Options:
    preset = draft.saved.preset
    defaults, chosen = Options.of(method, preset), {}
    offered = method_named(method).settings
    if not isinstance(draft.training_set, Dataset):  # Only the default encoder's features ship.
        offered = [setting for setting in offered if setting.name not in ("encoder", "teacher")]
    for group, settings in groupby(offered, lambda setting: setting.group):
        text.heading(
            group, "These apply when concepts are next proposed." if group == "Filters" else ""
        )
        with st.container(horizontal=True, vertical_alignment="bottom"):
            for setting in settings:
                # What a preset decides is set anew with each preset.
                varies = any(setting.name in other.changes for other in PRESETS.values())
                key = f"{preset}.{setting.name}" if varies else setting.name
                if setting.name in METHOD_DEFAULTS.get(method, ()):
                    key = f"{method}.{key}"
                chosen[setting.name] = _widget(draft, setting, getattr(defaults, setting.name), key)
    return Options.of(method, preset, **chosen)


def _widget(draft: OpenDraft, setting: Setting, default: Any, key: str) -> object:
    def edit(now: Draft, value: Any) -> Draft:
        return replace(now, settings=now.settings | {key: default if value is None else value})

    value = draft.saved.settings.get(key, default)
    shared = {"width": 270, **draft.widget(f"setting-{key}", value, edit)}
    if setting.name == "encoder":
        about = "Pick one, or type any other: hf-hub:REPO for open_clip, or timm:NAME."
        names = dict.fromkeys([*FIRST_ENCODERS, *encoder_names(), value])
        st.selectbox("Encoder", list(names), help=about, accept_new_options=True, **shared)
    elif setting.name == "teacher":
        about = (
            "It scores the photos for each concept, and the encoder learns from that. Automatic "
            "means the encoder itself if it reads text, and otherwise CLIP."
        )
        st.selectbox(
            "Teacher",
            list(dict.fromkeys([default, DEFAULT_ENCODER, *encoder_names()])),
            format_func=lambda name: name or "Automatic",
            help=about,
            **shared,
        )
    elif isinstance(default, str):
        st.selectbox(setting.about, setting.choices or DEVICES, **shared)
    else:
        if isinstance(default, float):
            shared |= {"format": "%g", "step": default / 10}
        st.number_input(setting.about, *map(type(default), (setting.low, setting.high)), **shared)
    return value


def _encodings(draft: OpenDraft, options: Options) -> int:
    if state.get("encodings", [None])[0] != (draft.id, options):
        encoder = load_encoder(options.encoder)
        state.encodings = (draft.id, options), count_encodings(draft.training_set, encoder, options)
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


def _submit(name: str, draft: OpenDraft, given: Read | None, options: Options) -> Run:
    taught = given or kept_vocabulary(draft.saved.shortlist.offered())
    if isinstance(taught, dict):
        teacher_for(load_encoder(options.encoder), options).text.check(concepts_of(taught))
    state.pop("encodings", None)
    return queue.submit(name, draft.training_set, taught, options)
