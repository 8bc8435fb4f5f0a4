"""Runs side by side, and the workers that take them."""

from collections.abc import Sequence

import streamlit as st

from fvlc_core.config import SETTINGS
from fvlc_core.evaluation.tables import FIGURES
from fvlc_core.jobs import queue
from fvlc_core.jobs.queue import Status
from fvlc_core.jobs.runs import Run
from fvlc_core.models.card import CARD_FILE, read_card
from fvlc_core.palette import title_of

from .. import text
from .runs import title

COMPARED = (
    "accuracy",
    "balanced_accuracy",
    "mean_recall",
    "concept_accuracy",
    "concepts_per_class",
    "tcpc",
    "top10_overlap_with_base",
    "detail",
)


def compare(statuses: Sequence[Status]) -> None:
    titles = {s.run: title(s) for s in statuses if (s.run.model_folder / CARD_FILE).is_file()}
    if len(titles) < 2:
        text.hint("Once two runs have finished, they can be compared here.")
        return
    runs = st.multiselect("Runs", list(titles), list(titles)[:2], format_func=titles.__getitem__)
    columns = [_facts(run) for run in runs]
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [[name, *(column.get(name, "") for column in columns)] for name in names]
    for setting in SETTINGS:
        if len(set(values := [str(getattr(r.request.options, setting.name)) for r in runs])) > 1:
            rows.append([setting.about, *values])
    about = "Figures compare only if they are from the same photos. Settings that differ come last."
    text.table(["", *(titles[run] for run in runs)], rows, about, wrap=True)


def _facts(run: Run) -> dict[str, str]:
    card = read_card(run.model_folder)
    facts = {
        "Model": card.description,
        "Method": card.method,
        "Concepts": f"{len(card.concepts):,}",
    }
    facts["Variants"] = ", ".join(map(title_of, card.variants))
    for figure in COMPARED:
        if found := next((m for m in card.results if figure in m.figures.get("base", {})), None):
            facts.setdefault("Measured on", f"{found.photos} ({found.count:,})")
            values = (f"{found.figures[variant][figure]:#.3g}" for variant in card.variants)
            facts[FIGURES[figure]] = ", ".join(values)
    return facts


@st.fragment(run_every=2)
def workers() -> None:
    rows = [
        [
            worker.name,
            f"{worker.device}: {worker.hardware}",
            ", ".join(f"{speed:,.0f} with {name}" for name, speed in worker.speeds.items()),
            "Ready" if worker.alive else f"Silent for {text.duration(worker.silence)}",
        ]
        for worker in queue.workers()
        if worker.silence < queue.LISTED_SECONDS
    ]
    if rows:
        text.table(["Worker", "Device", "Images a second", "State"], rows, wrap=True)
    else:
        text.hint("No worker has started yet.")
