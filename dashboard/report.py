"""One HTML file to take home: a photo, its explanation, its stability and the interventions."""

from collections.abc import Callable, Mapping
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
from fvlc_core.stability.metrics import TOP_K
from fvlc_core.stability.perturbations import KINDS, Perturbation

from . import text
from .charts.explanation import residual_name
from .charts.photo import with_crop_marked
from .components.mixer import edits_of
from .server import access, internals
from .session.state import Choice, chosen, current, model_name, perturbation_for
from .views import explain, intervene, stability
from .views.stability_panels import METRICS

state = st.session_state


_offered: WeakValueDictionary[str, Callable[[], str]] = WeakValueDictionary()


def button() -> None:
    """The report is only made if it is asked for. Its address stands for what is on show now.

    Streamlit's own button would do that too, but other visitors' reruns can delete its file.
    """
    name, choice, k = model_name(), current(), state.get("stability-k", TOP_K)
    settings = perturbation_for(choice.model), k, edits_of(choice.subject), chosen()["concept"]
    visitor = internals.visitor_id()
    content = visitor, name, choice.subject, choice.model.variant, settings
    digest = sha256(repr(content).encode()).hexdigest()
    _offered[digest] = state.report = partial(render, name, choice, *settings)
    address = access.signed(f"/report/{digest}", visitor)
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


def render(
    name: str,
    choice: Choice,
    perturbation: Perturbation,
    k: int,
    values: Mapping[str, float],
    concept: str | None,
) -> str:
    model, result, k = choice.model, choice.result, min(k, len(choice.model.concepts))
    comparisons, after = choice.compared(perturbation), result.intervene(values)
    reasons = result.top_concepts(10)
    if result.residual is not None:
        reasons[residual_name(result)] = result.residual
    attribution = _attribution(choice, concept)
    return _template().render(
        name=name,
        today=date.today(),
        model=model,
        look=VARIANTS[model.variant],
        photo=data_url(with_crop_marked(choice.picture.image, choice.preprocessing)),
        credit=choice.picture.credit if choice.picture.name else "An uploaded photo",
        answer=explain.summary(result),
        result=result,
        reasons=reasons,
        heat=attribution and data_url(with_heat(attribution.pixels, attribution.heat)),
        seen=attribution and explain.map_summary(attribution),
        stability=stability.summary(comparisons, perturbation, k),
        perturbation=perturbation,
        comparisons=comparisons,
        k=k,
        intervention=intervene.summary(result, after, len(values)),
        values=values,
        after=after,
    )


def _attribution(choice: Choice, concept: str | None) -> ConceptAttribution | None:
    """Of the concept that was asked about, or else of the top reason, if it can be mapped."""
    for words in filter(None, [tidy(concept or ""), *choice.result.top_concepts(1)]):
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
