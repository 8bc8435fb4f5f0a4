"""Which models there are: finding, listing and publishing them by name."""

import logging
import os
from contextlib import suppress
from enum import IntEnum
from itertools import count
from pathlib import Path
from unicodedata import normalize

import msgspec

from fvlc_core import config, storage
from fvlc_core.errors import CheckpointError, FvlcError, unknown
from fvlc_core.models.card import CARD_FILE, Card, read_card
from fvlc_core.storage import read_whole, remove, write_json, write_lock, write_whole

# A model that was saved elsewhere is listed through a file with this suffix that holds its path.
POINTER = ".path"

log = logging.getLogger(__name__)


def list_models() -> list[str]:
    """Name the models that `load` can open.

    Returns:
        The default model, the other shipped ones, then those trained or imported on this machine.

    Example:
        >>> fvlc.list_models()[0]
        'everyday'
    """
    return list(model_folders())


def model_folders() -> dict[str, Path]:
    """By name, in the order of `list_models`."""
    shipped = sorted(
        storage.shipped_models().iterdir(), key=lambda p: (p.name != config.DEFAULT_MODEL, p)
    )
    found: dict[str, Path] = {}
    for entry in [*shipped, *sorted(storage.trained_models().glob("*"))]:
        with suppress(FileNotFoundError):  # It was deleted just now.
            name, folder = entry.name, entry
            if entry.suffix == POINTER and entry.is_file():
                name = entry.stem
                folder = storage.home() / os.fsdecode(read_whole(entry))
            if (folder / CARD_FILE).is_file() and not name.startswith("."):
                found.setdefault(name, folder)
    return found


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
    """The folder of the model that a user means by a name or a path."""
    if isinstance(model, str) and model.startswith(config.LISTED):
        return listed_model(model.removeprefix(config.LISTED))
    folder = Path(model).expanduser()
    if isinstance(model, str) and (listed := _listed(model)):
        if (folder / CARD_FILE).is_file() and not folder.samefile(listed):
            raise FvlcError(
                f"{model!r} could mean two models. Write ./{model} for the one in this folder, "
                f"or {config.LISTED}{model} for the listed one."
            )
        return listed
    if folder.is_dir():
        return folder
    raise unknown("model", os.fspath(model), model_folders())


def listed_model(name: str) -> Path:
    """The folder of the model that is listed under this name."""
    if folder := _listed(name):
        return folder
    raise unknown("model", name, model_folders())


def _listed(name: str) -> Path | None:
    known = model_folders()
    # macOS may store an accent apart from its letter, where a keyboard joins them.
    composed = {normalize("NFC", listed): folder for listed, folder in known.items()}
    return known.get(name) or composed.get(normalize("NFC", name))


def name_of(folder: Path) -> str | None:
    """What the model in this folder is listed as, if it is."""
    known = model_folders()
    return next((name for name in known if known[name].resolve() == folder.resolve()), None)


def is_shipped(folder: Path) -> bool:
    return folder.parent == storage.shipped_models()


def register(folder: Path) -> str:
    """List a newly saved model under its folder's name, numbered if that is taken."""
    folder, home = folder.resolve(), storage.home().resolve()
    # Relative, as another machine may have the home folder mounted elsewhere.
    path = folder.relative_to(home) if folder.is_relative_to(home) else folder
    with write_lock():
        if not (name := name_of(folder)):
            name = free_name(folder.name.lstrip("."))
            write_whole(pointer_file(name), os.fsencode(path))
    return name


def free_name(stem: str) -> str:
    """It stays free only while `write_lock` is held."""
    taken = set(map(_folded, model_folders()))
    numbered = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in numbered if _folded(name) not in taken)


def _folded(name: str) -> str:
    """The same for names that macOS or Windows takes for one file's."""
    return normalize("NFC", name).casefold()


def pointer_file(name: str) -> Path:
    return storage.trained_models() / f"{name}{POINTER}"


class Sharing(IntEnum):
    """How much of a model the dashboard's visitors may see."""

    PRIVATE = 0
    PUBLISHED = 1
    WITH_PHOTOS = 2


class _Consent(msgspec.Struct):
    sharing: Sharing
    # A model that is trained again under the same name is private again.
    weights_sha256: str


def share(name: str, sharing: Sharing) -> None:
    if sharing:
        write_json(
            _consent_file(name), _Consent(sharing, read_card(listed_model(name)).weights_sha256)
        )
    else:
        remove(_consent_file(name))


def sharing_of(name: str) -> Sharing:
    return _sharing(name, listed_model(name))


def published_models() -> list[str]:
    return [name for name, folder in model_folders().items() if _sharing(name, folder)]


def _sharing(name: str, folder: Path) -> Sharing:
    if is_shipped(folder):
        return Sharing.PUBLISHED
    try:
        consent = msgspec.json.decode(read_whole(_consent_file(name)), type=_Consent)
        same = consent.weights_sha256 == read_card(folder).weights_sha256
    except OSError, msgspec.DecodeError, CheckpointError:
        return Sharing.PRIVATE
    return consent.sharing if same else Sharing.PRIVATE


def _consent_file(name: str) -> Path:
    return storage.home() / "published" / f"{name}.json"
