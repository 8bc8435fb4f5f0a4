"""One run as it goes on, or as it ended."""

import streamlit as st

from fvlc_core.evaluation.charts import with_intervals
from fvlc_core.evaluation.tables import caption, grid
from fvlc_core.jobs import queue
from fvlc_core.jobs.queue import Status
from fvlc_core.jobs.runs import Progress, Run
from fvlc_core.models.registry import name_of
from fvlc_core.training.methods import settings_used

from .. import confirm, figures, library, review, text, visitor
from ..charts.training import loss_curves
from ..views.models import corrections, summary

LOG_LINES = 500


def title(status: Status) -> str:
    request = status.run.request
    return f"{request.name} · {request.created.astimezone():%d %b %H:%M:%S}"


def headline(status: Status) -> tuple[str, str]:
    run, result = status.run, status.run.result()
    if result and (name := name_of(run.model_folder)):
        *_, model = library.variants_of(name).values()
        verdict, detail = summary(model.card)
        took = text.duration((result.finished - run.request.created).total_seconds())
        return f"“{name}” is ready, and {verdict}.", f"It took {took}. {detail}"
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
        if st.button("Try it", type="primary", icon=":material/image_search:"):
            visitor.try_out(name)
            st.switch_page(st.session_state.home_page)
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
        *_, model = library.variants_of(name).values()
        if model.card.caution:
            text.notice(model.card.caution)
        review.show(name, model)
        corrections(model.card)
        stability = next(m for m in model.card.results if "tcpc" in m.figures.get("base", {}))
        text.heading(
            "Stability", "TCPC: how far a perturbation moves the concepts. Lower is better."
        )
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
