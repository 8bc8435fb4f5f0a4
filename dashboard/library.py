"""What all visitors share, and none can change: the models and the gallery."""

import tomllib
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from uuid import uuid4

from PIL import Image

from fvlc_core import settings
from fvlc_core.data.images import read_image
from fvlc_core.models.card import read_card
from fvlc_core.models.model import Model, load_variants
from fvlc_core.models.registry import find_model


@dataclass(frozen=True)
class Picture:
    image: Image.Image
    credit: str
    id: str = field(default_factory=lambda: uuid4().hex)


@cache
def gallery() -> dict[str, Picture]:
    folder = settings.assets() / "gallery"
    credits = tomllib.loads((folder / "credits.toml").read_text("utf-8"))
    return {
        name: Picture(read_image(folder / f"{name}.jpg"), f"Photo: {credit}")
        for name, credit in credits.items()
    }


def variants_of(name: str) -> dict[str, Model]:
    folder = find_model(name)
    return _load(folder, read_card(folder).weights_sha256)


@lru_cache(maxsize=8)
def _load(folder: Path, digest: str) -> dict[str, Model]:
    """The digest is in the key so that a model trained again is loaded again."""
    return load_variants(folder)
