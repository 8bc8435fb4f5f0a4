"""Where things are kept, and the defaults that several modules share."""

import os
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path

from platformdirs import user_data_path

from fvlc_core.errors import FvlcError

LOOPBACK = ("localhost", "127.0.0.1", "::1")
DEFAULT_MODEL = "everyday"
# Before a model's name, it means the listed model, whatever the current folder holds.
LISTED = "listed:"
DEFAULT_METHOD = "label-free"
DEFAULT_ENCODER = "ViT-B-32:openai"
# A network with no concepts, which the Concepts page offers for TCAV.
PLAIN_CLASSIFIER = "timm:resnet18.a1_in1k"


def home() -> Path:
    """The folder that holds everything that the product writes."""
    return Path(os.environ.get("FVLC_HOME") or user_data_path("fvlc", appauthor=False)).expanduser()


def trained_models() -> Path:
    return home() / "models"


def stored_data() -> Path:
    return home() / "datasets"


def runs() -> Path:
    return home() / "runs"


def cache_limit() -> int:
    """The most bytes of features that are kept."""
    given = os.environ.get("FVLC_CACHE_GB") or "5"
    with suppress(ValueError):
        if 0 < float(given) < 1e6:
            return round(1e9 * float(given))
    raise FvlcError(f"FVLC_CACHE_GB must be a number above 0, not {given!r}.")


def database(name: str) -> str:
    """The URL of the PostgreSQL database that several machines share, or else of a local file."""
    if not (url := os.environ.get("FVLC_DATABASE_URL")):
        home().mkdir(parents=True, exist_ok=True)
        return f"sqlite:///{home().absolute() / name}.sqlite"
    scheme, _, rest = url.partition("://")
    if scheme not in ("postgres", "postgresql", "postgresql+psycopg"):
        raise FvlcError("FVLC_DATABASE_URL must start with postgresql://")
    return f"postgresql+psycopg://{rest}"


@cache
def shipped_models() -> Path:
    return Path(str(files("fvlc_checkpoints")))


def shipped_for(encoder: str, kind: str) -> Path:
    """Where numbers of this kind lie if they ship for this encoder."""
    return assets() / kind / f"{encoder.replace(':', '-')}.safetensors"


@cache
def assets() -> Path:
    return Path(str(files("fvlc_assets")))
