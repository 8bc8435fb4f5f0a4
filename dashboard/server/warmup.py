"""The slow first things, done before any visitor waits for them."""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from fvlc_core import config
from fvlc_core.data.photos import pool
from fvlc_core.encoders.cache import fill_cache
from fvlc_core.encoders.pretrained import load_encoder, weights_of
from fvlc_core.errors import FvlcError
from fvlc_core.models.card import Card
from fvlc_core.models.registry import model_cards, published_models
from fvlc_core.progress import track
from fvlc_core.stability.attribution import ConceptAttribution
from fvlc_core.stability.perturbations import Perturbation

from .. import model_cache, pictures
from ..charts.explanation import concept_bars
from ..charts.stability import before_and_after, rank_changes
from ..lessons.catalogue import lessons
from ..session.choice import Choice
from ..session.state import Linked

log = logging.getLogger(__name__)

USUAL = Perturbation(Linked().perturbation, Linked().strength / 100)


def first_page() -> None:
    variants = model_cache.variants_of(config.DEFAULT_MODEL)
    first = pictures.shipped(variants["base"].card.gallery[0])
    concept_bars(Choice(first, variants).result, 1, "contribution", "base").to_json()


def everything() -> None:
    """For a room that arrives all at once. Other models take memory, and load in a moment."""
    cards = model_cards()
    for name in track(published_models(), "Warming up", "model"):
        with _reported():
            _photos_for(cards[name])
    with _reported():
        weights_of(config.PLAIN_CLASSIFIER)
    for lesson in lessons():
        for choice in lesson.example.choices:
            comparisons = choice.compared(lesson.example.perturbation)
    before_and_after(comparisons, 1).to_json()
    rank_changes(comparisons, 1).to_dict()
    ConceptAttribution(choice.model, choice.pixels, "new words").heat.max()
    gc.collect()


def _photos_for(card: Card) -> None:
    encoder = load_encoder(card.encoder)
    is_grounded = card.method == "grounded"
    fill_cache(encoder, pool(), "patches" if is_grounded else "pooled")
    gallery = (pictures.shipped(name).image for name in pictures.gallery_for(card))
    clean = list(map(encoder.preprocessing.pixels, gallery))
    perturbed = [USUAL.apply(pixels, encoder.preprocessing) for pixels in clean]
    encoder.encode([*clean, *perturbed], "two-view-patches" if is_grounded else "two-view")


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except FvlcError as error:
        log.warning("%s", error)
