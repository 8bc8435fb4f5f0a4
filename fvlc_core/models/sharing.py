"""Which trained models their owner has published, and whether with their photos."""

from enum import IntEnum
from pathlib import Path

import msgspec

from fvlc_core import settings
from fvlc_core.errors import CheckpointError
from fvlc_core.models.card import read_card
from fvlc_core.models.registry import is_shipped, listed_model, model_folders
from fvlc_core.storage import read_whole, remove, write_json


class Sharing(IntEnum):
    PRIVATE = 0
    PUBLISHED = 1
    WITH_PHOTOS = 2


class _Consent(msgspec.Struct):
    sharing: Sharing
    # A model that is trained again under the same name is private again.
    weights_sha256: str


def sharing_of(name: str) -> Sharing:
    return _sharing(name, listed_model(name))


def _sharing(name: str, folder: Path) -> Sharing:
    if is_shipped(folder):
        return Sharing.PUBLISHED
    try:
        consent = msgspec.json.decode(read_whole(_file(name)), type=_Consent)
        same = consent.weights_sha256 == read_card(folder).weights_sha256
    except (OSError, msgspec.DecodeError, CheckpointError):
        return Sharing.PRIVATE
    return consent.sharing if same else Sharing.PRIVATE


def share(name: str, sharing: Sharing) -> None:
    if sharing:
        write_json(_file(name), _Consent(sharing, read_card(listed_model(name)).weights_sha256))
    else:
        remove(_file(name))


def published_models() -> list[str]:
    return [name for name, folder in model_folders().items() if _sharing(name, folder)]


def _file(name: str) -> Path:
    return settings.home() / "published" / f"{name}.json"
