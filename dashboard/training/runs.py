"""A run as it goes on or as it ended, runs side by side, and the workers that take them."""

from collections.abc import Sequence

import streamlit as st

from fvlc_core.config import SETTINGS
from fvlc_core.evaluation.charts import with_intervals
from fvlc_core.jobs import queue
from fvlc_core.jobs.queue import Status
from fvlc_core.jobs.runs import Progress, Run
from fvlc_core.models.card import CARD_FILE, FIGURES, caption, grid, read_card
from fvlc_core.models.registry import name_of
from fvlc_core.palette import title_of
from fvlc_core.training.methods import settings_used

from .. import confirm, figures, model_cache, review, source_bar, text
from ..charts.training import loss_curves
from ..views.models import corrections, summary

LOG_LINES = 500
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


def title(status: Status) -> str:
    request = status.run.request
    return f"{request.name} · {request.created.astimezone():%d %b %H:%M:%S}"


def headline(status: Status) -> tuple[str, str]:
    run, result = status.run, status.run.result()
    if result and (name := name_of(run.model_folder)):
        verdict, detail = summary(model_cache.checkpoint_of(name).card)
        took = f" It took {text.duration(seconds)}." if (seconds := run.seconds_worked()) else ""
        return f"“{name}” is ready, and {verdict}.", detail.strip() + took
    endings = {
        "Running": "is training",
        "Failed": "failed",
        "Cancelled": "was cancelled",
        "Finished": "finished, and its model has been deleted",
    }
    ending = endings.get(status.state, f"is {status.state.lower()}")
    return f"“{run.request.name}” {ending}.", status.reason


def actions(status: Status) -> None:
    run = status.run
    if name := status.state == "Finished" and name_of(run.model_folder):
        icon = ":material/image_search:"
        st.button("Try it", type="primary", icon=icon, on_click=source_bar.try_out, args=[name])
    elif status.state != "Finished":
        # Each keeps its place, so the second half of a double click cannot undo the first.
        if st.button("Cancel", icon=":material/stop:", disabled=not status.is_active):
            queue.cancel(run)
            st.rerun()
        if st.button("Retry", icon=":material/replay:", disabled=status.is_active):
            queue.retry(run)
            st.rerun()
    if st.button("Delete", icon=":material/delete:", disabled=status.is_active):
        confirm.ask(
            "Delete this run?",
            f"The run “{title(status)}” will be gone, with its log.",
            "Delete the run",
            lambda with_model=True: queue.delete(run, keep_model=not with_model),
            option="Delete its model too" if name else "",
        )


@st.fragment(run_every=0.5)
def live(shown: Status) -> None:
    if not any(s.run == shown.run and s.state == shown.state for s in queue.statuses()):
        st.rerun()
    progress = shown.run.progress()
    words = f"{progress.stage}: {progress.done:,} of {progress.total:,}, on {progress.worker}"
    share = min(1, progress.done / max(1, progress.total))
    st.progress(share, text.literal(words) if progress.stage else "Starting")
    if "steps" in settings_used(shown.run.request.options):
        _curves(shown.run, progress)
    _log(shown.run, expanded=True)


def ended(status: Status) -> None:
    if name := status.state == "Finished" and name_of(status.run.model_folder):
        card = model_cache.checkpoint_of(name).card
        if card.caution:
            text.notice(card.caution)
        review.show(name, card)
        corrections(card)
        if stability := card.result("stability.seen"):
            about = "TCPC: how far a perturbation moves the concepts. Lower is better."
            text.heading("Stability", about)
            chart = with_intervals(stability, ["tcpc"])
            figures.show(chart.properties(height=170), "tcpc", "TCPC by variant")
            text.table(*grid(stability), caption=caption(stability))
    if (progress := status.run.progress()).losses:
        _curves(status.run, progress)
    _log(status.run, expanded=status.state == "Failed")


def _curves(run: Run, progress: Progress) -> None:
    text.heading(
        "FVLC's four losses",
        "L1 and L2 start at zero, where the model is Base. It gives some up to lower L3 and L4.",
    )
    charts = loss_curves(progress.losses, run.request.options.steps)
    for column, (name, chart) in zip(st.columns(4), charts.items(), strict=True):
        with column:
            st.caption(name)
            figures.show(chart, f"loss-{name[:2]}", name)


def _log(run: Run, expanded: bool) -> None:
    with st.expander("Log", expanded):
        text.lines(run.log()[-LOG_LINES:])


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
