"""A checkpoint's JSON file: everything about a model but its weights. Quick to import."""

from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import msgspec

from fvlc_core.errors import CheckpointError
from fvlc_core.options import Teacher

FORMAT_VERSION = 1
CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"


class Measurement(msgspec.Struct, frozen=True):
    """Figures by variant or baseline and by name, with the photos and protocol that gave them."""

    title: str
    photos: str
    count: int
    protocol: str
    figures: dict[str, dict[str, float]]
    intervals: dict[str, dict[str, tuple[float, float]]] = {}  # 95%, where a figure has one.


class Card(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    description: str
    expects: str = ""  # The kind of photo that it is for, if that is not plain.
    caution: str = ""  # Shown beside every answer.
    gallery: tuple[str, ...] = ()  # The gallery's photos that suit it.
    method: str
    taught_by: Teacher = "words"  # Its concepts, that is.
    support: Literal["concepts", "lead"] = "concepts"  # What says whether a class fits.
    encoder: str
    preprocessing: dict[str, Any]
    variants: tuple[str, ...]  # From the least stable to the most.
    seed: int
    settings: dict[str, Any]
    edits: tuple[str, ...] = ()  # What was done to its head after training.
    credit: tuple[str, ...] = ()
    terms: str = ""
    results: tuple[Measurement, ...] = ()
    weights_sha256: str = ""
    classes: tuple[str, ...]
    concepts: tuple[str, ...]


class _Versioned(msgspec.Struct):
    format_version: int


def read_card(folder: Path) -> Card:
    try:
        return _decoded((folder / CARD_FILE).read_bytes(), folder)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise damaged(folder, CARD_FILE) from error


@lru_cache(maxsize=32)  # A page asks for the same cards at every click.
def _decoded(text: bytes, folder: Path) -> Card:
    if (version := msgspec.json.decode(text, type=_Versioned).format_version) > FORMAT_VERSION:
        raise CheckpointError(
            f"The model in {folder} has the newer format {version}: upgrade FVLC Studio."
        )
    return msgspec.json.decode(text, type=Card)


def damaged(folder: Path, file: str) -> CheckpointError:
    return CheckpointError(f"The model in {folder} cannot be opened: {file} is missing or damaged.")
