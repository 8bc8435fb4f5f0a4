"""Make a model from my photos or my class names, and watch the runs."""

from collections import Counter

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from fvlc_core import config
from fvlc_core.config import Options
from fvlc_core.data.photos import Demo
from fvlc_core.jobs import queue
from fvlc_core.jobs.queue import Status
from fvlc_core.jobs.runs import Run

from .. import confirm, text
from ..server import access
from ..training import data, form, runs

state = st.session_state

NEW, RUNS, COMPARE, WORKERS = VIEWS = "New run", "Runs", "Compare", "Workers"


def show() -> None:
    if not access.is_owner():
        _for_visitors()
        return
    statuses = {status.run.id: status for status in queue.statuses()}
    if started := state.pop("started", None):
        state["train-view"], state.run = RUNS, started
    if "train-view" not in state:
        state["train-view"] = NEW if data.resume() or not statuses else RUNS
    top = st.container()
    with st.container(horizontal=True, gap="medium", vertical_alignment="center"):
        view = st.segmented_control(
            "View",
            VIEWS,
            required=True,
            key="train-view",
            label_visibility="collapsed",
            persist_state="session",
        )
        demo = confirm.button(
            "Run the demonstration",
            "demonstration",
            lambda: queue.submit("demo", Demo(), None, Options()),
            help="Ten CIFAR-10 classes, from shipped features.",
        )
    if demo:
        _watch(demo)
    # A container of its own for each, so that one's charts never linger in another's place.
    with st.container(key=f"view-{VIEWS.index(view)}"):
        if view == RUNS and statuses:
            _run(statuses, top)
            return
        with top:
            text.lead(
                "Train a model on your own photos, or on class names alone.", _tally(statuses)
            )
        if view == COMPARE:
            runs.compare(list(statuses.values()))
        elif view == WORKERS:
            runs.workers()
        else:
            if not queue.expected(within=queue.WARM_SECONDS / 2):
                queue.expect(config.GROUNDED_ENCODER)
            form.show(started=_watch)


def _watch(run: Run) -> None:
    state.started = run.id
    st.rerun()


def _run(statuses: dict[str, Status], top: DeltaGenerator) -> None:
    if state.get("run") not in statuses:
        state.run = next((id for id in statuses if statuses[id].is_active), next(iter(statuses)))
    with st.container(horizontal=True, vertical_alignment="center"):
        chosen = st.selectbox(
            "Run",
            list(statuses),
            format_func=lambda id: runs.title(statuses[id]),
            key="run",
            label_visibility="collapsed",
            width=340,
            persist_state="session",
        )
        runs.actions(status := statuses[chosen])
    with top:
        text.lead(*runs.headline(status))
    with st.container(key=f"run-{status.is_active}"):
        (runs.live if status.is_active else runs.ended)(status)


def _tally(statuses: dict[str, Status]) -> str:
    counts = Counter(status.state.lower() for status in statuses.values())
    tally = text.listed([f"{count} {name}" for name, count in counts.items()])
    return f"Your runs: {tally}." if counts else "It needs no key and no account."


def _for_visitors() -> None:
    text.lead(
        "Only this server's owner can train.",
        "The models that they publish appear under Model, on every other page.",
    )
    st.markdown(
        "**If this is your server**, open the owner's link that `fvlc serve` printed when it "
        "started. On a hosted copy, add `?token=` and your `FVLC_TOKEN` to the address.\n\n"
        "**To train your own**, install FVLC Studio on your computer. It learns from a zip of "
        "photos, or from class names alone, and then the model works on every page."
    )
