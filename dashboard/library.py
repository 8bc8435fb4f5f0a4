"""What all visitors share, and none can change: the models and the gallery."""

import tomllib
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from fvlc_core import config, storage
from fvlc_core.data.photos import Photo, pool
from fvlc_core.encoders.encoder import Encoder
from fvlc_core.encoders.samples import Samples
from fvlc_core.models.card import Card, read_card
from fvlc_core.models.model import Model, load_variants
from fvlc_core.models.records import Validation, read_validation
from fvlc_core.models.registry import find_model

from .picture import Picture
from .waiting import Results

SHARED_RESULTS = 12


@cache
def credits(folder: str = "gallery") -> dict[str, str]:
    return tomllib.loads((storage.assets() / folder / "credits.toml").read_text("utf-8"))


def credit_for(photo: Photo) -> str:
    """Empty unless it is a shipped one."""
    return credits(photo.path.parent.name)[photo.path.stem] if photo in pool() else ""


@cache
def pool_for(backbone: Encoder) -> Samples:
    return Samples(backbone, pool(), np.zeros(len(pool()), int))


@cache
def picture(name: str) -> Picture:
    """Any shipped photo. All visitors share what is worked out about it."""
    photo = next(photo for photo in pool() if photo.path.stem == name)
    return Picture(photo.read(), f"Photo: {credit_for(photo)}", name, Results(SHARED_RESULTS))


def gallery_for(card: Card) -> list[str]:
    """The photos that suit a model, or else the default model's."""
    suited = [name for name in card.gallery if name in credits()]
    return suited or list(read_card(find_model(config.DEFAULT_MODEL)).gallery)


def variants_of(name: str) -> dict[str, Model]:
    folder = find_model(name)
    return _load(folder, read_card(folder).weights_sha256)


def validation_of(name: str) -> Validation | None:
    return _validation(variants_of(name)["base"])


@lru_cache(maxsize=8)
def _validation(model: Model) -> Validation | None:
    return read_validation(model.card)


@lru_cache(maxsize=12)
def _load(folder: Path, digest: str) -> dict[str, Model]:
    """The digest is in the key so that a model trained again is loaded again."""
    return load_variants(folder)
