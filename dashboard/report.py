"""One HTML file to take home: what the visitor has on Explain, Stability and Intervene."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from datetime import date
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from weakref import WeakValueDictionary

import streamlit as st
from jinja2 import Environment, StrictUndefined, Template
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from fvlc_core.data.text import tidy
from fvlc_core.errors import FvlcError
from fvlc_core.models.display import data_url, with_heat
from fvlc_core.palette import NEUTRAL, VARIANTS, title_of
from fvlc_core.stability.attribution import ConceptAttribution
from fvlc_core.stability.perturbations import KINDS

from . import figures, text
from .charts.explanation import residual_name
from .charts.photo import with_crop_marked
from .charts.stability import papers_figure, rank_changes, sweep_points
from .pictures import YOURS
from .server import access, internals
from .session.choice import Choice, current
from .session.photos import NotHereError, Square, tray
from .session.state import Visitor, visitor
from .views import album, explain, intervene, stability
from .views import stability_panels as panels
from .views.stability_panels import METRICS, Scene

PARTS = ("c", "Perturbed c", "Perturbed c̃", "Final layer")  # Of the paper's figure.

_offered: WeakValueDictionary[str, Callable[[], str]] = WeakValueDictionary()


def button() -> None:
    """The report is only made if it is asked for. Its address stands for what is on show now.

    Streamlit's own button would do that too, but other visitors' reruns can delete its file.
    """
    choice, shown = current(), deepcopy(visitor())
    squares = []
    with suppress(NotHereError):
        squares = tray().squares(shown.album, choice.preprocessing)
    shown.heard, session = 0, internals.visitor_id()
    digest = sha256(repr((session, choice.subject, shown, len(squares))).encode()).hexdigest()
    st.session_state.pop("report", None)  # Or its address would last one run more.
    _offered[digest] = st.session_state.report = partial(render, shown, choice, squares)
    address = access.signed(f"/report/{digest}", session)
    st.html(f'<a class="download" href="{address}" download>Download a report</a>')


def _send(request: Request) -> Response:
    if not (make := _offered.get(request.path_params["digest"])):
        return PlainTextResponse(access.GONE, 404)
    headers = {"Content-Disposition": "attachment; filename=fvlc-report.html"}
    try:
        return HTMLResponse(make(), headers=headers)
    except FvlcError as error:
        return PlainTextResponse(str(error), 503)


ROUTE = Route("/report/{digest}", _send)


def render(state: Visitor, choice: Choice, squares: Sequence[Square]) -> str:
    model, result, scene = choice.model, choice.result, Scene.of(state, choice)
    bars, values = result.top_concepts(state.shown, state.ranking), choice.corrections(state)
    if result.residual is not None and state.ranking == "contribution":
        bars[residual_name(result)] = result.residual
    attribution = _attribution(choice, state.concept)
    uploads = state.album[: len(squares)]
    answers = album.answers_for(uploads, squares, model)
    return _template().render(
        name=state.model_name,
        today=date.today(),
        model=model,
        look=VARIANTS[model.variant],
        photo=data_url(with_crop_marked(choice.picture.image, choice.preprocessing)),
        credit="An uploaded photo" if choice.picture.credit == YOURS else choice.picture.credit,
        answer=explain.summary(result),
        result=result,
        ranking=state.ranking,
        bars=bars,
        whole_photo=state.whole_photo and result.is_grounded and explain.whole_photo(choice),
        heat=attribution and data_url(with_heat(attribution.pixels, attribution.heat)),
        seen=attribution and explain.map_summary(attribution),
        album=list(map(album.row_for, uploads, squares, answers, strict=True)),
        album_summary=answers and album.summary(answers),
        scene=scene,
        stability=stability.summary(scene),
        moves=panels.figures_of(scene),
        swaps=stability.swaps_in(scene),
        panel=panels.TITLES[state.panel],
        table=_panel_table(state, scene),
        sweep=state.panel == "sweep" and sweep_points(scene.sweep(), scene.k),
        intervention=intervene.summary(result, values),
        values=values,
        after=result.intervene(values),
    )


def _panel_table(state: Visitor, scene: Scene) -> panels.Table | None:
    """The numbers of the panel that is open on Stability."""
    comparisons, k = scene.comparisons, scene.k
    match state.panel:
        case "properties":
            return panels.properties_of(scene, with_figures=True)
        case "ranks":
            rows = figures.numbers_of(rank_changes(comparisons, k))
        case "sweep":
            rows = sweep_points(scene.sweep(), k)
        case "figure":
            name = panels.steadier_variant(state, comparisons)
            charts = papers_figure(comparisons["base"], comparisons[name], name, k)
            columns = {title: chart.data[0].x for title, chart in zip(PARTS, charts, strict=True)}
            rows = [
                {"Concept": row["Name"]} | {title: float(x[n]) for title, x in columns.items()}
                for n, row in enumerate(figures.numbers_of(charts[0]))
            ]
        case _:
            return None
    return figures.table_of(rows)


def _attribution(choice: Choice, concept: str) -> ConceptAttribution | None:
    """Of the concept that was asked about, or else of the top reason, if it can be mapped."""
    for words in filter(None, [tidy(concept), *choice.result.top_concepts(1)]):
        try:
            attribution = choice.attributions(words)[choice.model.variant]
            return attribution if attribution.heat.size else None
        except FvlcError:
            continue
    return None


@cache
def _template() -> Template:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"percent": text.percent, "title_of": title_of}
    # Lossless, or the file's own compression would add to the perturbation on show.
    environment.filters["exactly"] = partial(data_url, lossless=True)
    environment.globals |= {
        "KINDS": KINDS,
        "METRICS": METRICS,
        "VARIANTS": VARIANTS,
        "NEUTRAL": NEUTRAL,
    }
    return environment.from_string(Path(__file__).with_suffix(".html").read_text("utf-8"))
