"""The slow first things, done before any visitor waits for them."""

import logging

from fvlc_core import settings
from fvlc_core.encoders.catalogue import load_classifier
from fvlc_core.errors import FvlcError
from fvlc_core.models.sharing import published_models
from fvlc_core.progress import track
from fvlc_core.stability.perturbations import Perturbation

from . import insides, library
from .charts.curves import rank_changes
from .charts.explanation import concept_bars
from .charts.stability import before_and_after
from .choice import DEFAULTS, Choice
from .lessons.catalogue import lessons

log = logging.getLogger(__name__)

USUAL = Perturbation(DEFAULTS["perturbation"], DEFAULTS["strength"] / 100)


def first_page() -> None:
    variants = library.variants_of(settings.DEFAULT_MODEL)
    gallery = [Choice(library.picture(name), variants) for name in variants["base"].card.gallery]
    results = gallery[0].model.explain_pixels([choice.pixels for choice in gallery])
    concept_bars(results[0], 1, "contribution", "base").to_json()


def everything() -> None:
    """For a room that arrives all at once."""
    for name in track(published_models()[: library.MOST_LOADED], "Warming up", "model"):
        try:
            _model(name)
        except FvlcError as error:
            log.warning("%s is not ready: %s", name, error)
    for lesson in lessons():
        comparisons = lesson.example.choice.compared(lesson.example.perturbation)
    before_and_after(comparisons, 1)["base"].to_json()
    rank_changes(comparisons, 1)["base"].to_dict()
    try:
        insides.seen_by_plain(load_classifier(settings.PLAIN_CLASSIFIER))
    except FvlcError as error:
        log.warning("TCAV's plain classifier is not ready: %s", error)


def _model(name: str) -> None:
    variants = library.variants_of(name)
    library.pool_for(variants["base"].encoder).read(views=1)
    for photo in library.gallery_for(variants["base"].card):
        Choice(library.picture(photo), variants).compared(USUAL)
