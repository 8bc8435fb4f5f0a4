"""Where things are kept, and the defaults that several modules share."""

import os
from importlib.resources import files
from pathlib import Path

from platformdirs import user_data_path

DEFAULT_MODEL = "everyday"
DEFAULT_ENCODER = "ViT-B-32:openai"


def home() -> Path:
    """The folder that holds everything that the product writes."""
    return Path(os.environ.get("FVLC_HOME") or user_data_path("fvlc", appauthor=False)).expanduser()


def trained_models() -> Path:
    return home() / "models"


def shipped_models() -> Path:
    return Path(str(files("fvlc_checkpoints")))


def assets() -> Path:
    return Path(str(files("fvlc_assets")))
