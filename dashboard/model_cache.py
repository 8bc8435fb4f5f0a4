"""The models that all visitors share, and none can change.

A checkpoint opens in a moment. Variants need their encoder, which may first have to be downloaded,
so only a page that reads photos asks for them.
"""

from functools import lru_cache
from pathlib import Path

from fvlc_core.models import model
from fvlc_core.models.card import read_card
from fvlc_core.models.checkpoint import Checkpoint, read_checkpoint
from fvlc_core.models.model import Model
from fvlc_core.models.records import Validation, read_validation
from fvlc_core.models.registry import listed_model

MAX_MODELS = 12


def checkpoint_of(name: str) -> Checkpoint:
    folder = listed_model(name)
    return _checkpoint(folder, read_card(folder).weights_sha256)


def variants_of(name: str) -> dict[str, Model]:
    return _variants(checkpoint_of(name))


def validation_of(name: str) -> Validation | None:
    return _validation(checkpoint_of(name))


@lru_cache(maxsize=MAX_MODELS)
def _checkpoint(folder: Path, digest: str) -> Checkpoint:
    """The digest is in the key so that a model trained again is loaded again."""
    return read_checkpoint(folder)


@lru_cache(maxsize=MAX_MODELS)
def _variants(checkpoint: Checkpoint) -> dict[str, Model]:
    return model.variants_of(checkpoint)


@lru_cache(maxsize=8)
def _validation(checkpoint: Checkpoint) -> Validation | None:
    return read_validation(checkpoint.card)
