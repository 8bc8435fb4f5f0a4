"""Which models there are, by name."""

import logging
import os
from itertools import count
from pathlib import Path

from fvlc_core import settings
from fvlc_core.errors import CheckpointError, unknown
from fvlc_core.models.card import CARD_FILE, Card, read_card

# A model that was saved elsewhere is listed through a file with this suffix that holds its path.
POINTER = ".path"

log = logging.getLogger(__name__)


def model_folders() -> dict[str, Path]:
    """The default model, the other shipped ones, then those trained on this machine."""
    shipped = sorted(
        settings.shipped_models().iterdir(), key=lambda p: (p.name != settings.DEFAULT_MODEL, p)
    )
    found: dict[str, Path] = {}
    for entry in [*shipped, *sorted(settings.trained_models().glob("*"))]:
        name, folder = entry.name, entry
        if entry.suffix == POINTER and entry.is_file():
            name, folder = entry.stem, Path(os.fsdecode(entry.read_bytes()))
        if (folder / CARD_FILE).is_file() and not name.startswith("."):
            found.setdefault(name, folder)
    return found


def list_models() -> list[str]:
    """The names of the shipped and trained models."""
    return list(model_folders())


def model_cards() -> dict[str, Card]:
    """The card of every model that has a readable one; the others are reported."""
    cards = {}
    for name, folder in model_folders().items():
        try:
            cards[name] = read_card(folder)
        except CheckpointError as error:
            log.warning("%s", error)
    return cards


def find_model(model: str | os.PathLike[str]) -> Path:
    """The folder of a model, given its name or that folder."""
    known = model_folders()
    if isinstance(model, str) and model in known:
        return known[model]
    if (folder := Path(model).expanduser()).is_dir():
        return folder
    raise unknown("model", os.fspath(model), known)


def register(folder: Path) -> str:
    """List a newly saved model under its folder's name, numbered if that is taken."""
    folder, known = folder.resolve(), model_folders()
    for name, listed in known.items():
        if listed.resolve() == folder:
            return name
    stem = folder.name.lstrip(".")
    numbered = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    name = next(name for name in numbered if name not in known)
    settings.trained_models().mkdir(parents=True, exist_ok=True)
    (settings.trained_models() / f"{name}{POINTER}").write_bytes(os.fsencode(folder))
    return name
