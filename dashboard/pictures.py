"""The photos on show: a visitor's own, and the shipped ones that all visitors share."""

import tomllib
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from fvlc_core import config, storage
from fvlc_core.data.photos import Photo, pool
from fvlc_core.encoders.encoder import Encoder
from fvlc_core.encoders.samples import Samples
from fvlc_core.models.card import Card, read_card
from fvlc_core.models.display import data_url
from fvlc_core.models.registry import listed_model

from .server.batcher import Results

# How many results a picture keeps. A sweep takes seven.
QUICK_RESULTS, SLOW_RESULTS, SHARED_RESULTS = 12, 8, 24
SHOWN_SIDE = 720
YOURS = "Your photo. The server holds it in memory only"


@dataclass(frozen=True, eq=False)
class Picture:
    """A photo, with what has been worked out about it. That goes when the photo does."""

    image: Image.Image
    id: str
    credit: str = YOURS
    name: str = ""  # Only a shipped one has a name, and so can be linked to.
    results: Results[Any] = field(default_factory=lambda: Results(QUICK_RESULTS))
    # Apart, so that quick work never pushes them out.
    slow_results: Results[Any] = field(default_factory=lambda: Results(SLOW_RESULTS))

    @cached_property
    def url(self) -> str:
        """For a component to show."""
        return data_url(ImageOps.contain(self.image, (SHOWN_SIDE, SHOWN_SIDE)))

    def recall[Value](self, key: Hashable, make: Callable[[], Value], slow: bool = False) -> Value:
        value: Value = (self.slow_results if slow else self.results).get(key, make)
        return value


@cache
def credits(folder: str = "gallery") -> dict[str, str]:
    return tomllib.loads((storage.assets() / folder / "credits.toml").read_text("utf-8"))


def credit_for(photo: Photo) -> str:
    """Empty unless it is a shipped one."""
    return credits(photo.path.parent.name)[photo.path.stem] if photo in pool() else ""


@lru_cache(maxsize=4)
def pool_for(encoder: Encoder) -> Samples:
    return Samples(encoder, pool(), np.zeros(len(pool()), int))


@cache
def shipped(name: str) -> Picture:
    """Any shipped photo. All visitors share what is worked out about it."""
    photo = next(photo for photo in pool() if photo.path.stem == name)
    credit = f"Photo: {credit_for(photo)}"
    return Picture(photo.read(), name, credit, name, Results(SHARED_RESULTS))


def gallery_for(card: Card) -> list[str]:
    """The photos that suit a model, or else the default model's."""
    suited = [name for name in card.gallery if name in credits()]
    return suited or list(read_card(listed_model(config.DEFAULT_MODEL)).gallery)
