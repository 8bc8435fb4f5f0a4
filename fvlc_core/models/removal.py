"""Deleting a trained model, with all that is kept about it."""

import shutil
from contextlib import suppress

from fvlc_core import settings
from fvlc_core.errors import CheckpointError, FvlcError
from fvlc_core.models.card import read_card
from fvlc_core.models.registry import find_model, is_shipped, model_cards, pointer_file
from fvlc_core.models.review import review_file
from fvlc_core.models.sharing import Sharing, share
from fvlc_core.models.validation import validation_file


def delete_model(name: str) -> None:
    """A model that was saved to a folder of the user's choice is only taken off the list."""
    if is_shipped(folder := find_model(name)):
        raise FvlcError(f"{name!r} ships with FVLC Studio, and cannot be deleted.")
    with suppress(CheckpointError):
        card = read_card(folder)
        if [c.weights_sha256 for c in model_cards().values()].count(card.weights_sha256) == 1:
            review_file(card).unlink(missing_ok=True)
            validation_file(card).unlink(missing_ok=True)
    share(name, Sharing.PRIVATE)
    pointer_file(name).unlink(missing_ok=True)
    managed = (settings.trained_models(), settings.runs())
    if any(folder.resolve().is_relative_to(place.resolve()) for place in managed):
        shutil.rmtree(folder)
    elif folder.is_symlink():
        folder.unlink()
