"""Deleting a trained model, with all that is kept about it."""

import shutil
from contextlib import suppress

from fvlc_core import settings
from fvlc_core.errors import CheckpointError, FvlcError
from fvlc_core.models.card import read_card
from fvlc_core.models.registry import is_shipped, listed_model, model_cards, pointer_file
from fvlc_core.models.review import review_file
from fvlc_core.models.sharing import Sharing, share
from fvlc_core.storage import patiently, remove


def delete_model(name: str) -> None:
    """A model that was saved to a folder of the user's choice is only taken off the list."""
    if is_shipped(folder := listed_model(name)):
        raise FvlcError(f"{name!r} ships with FVLC Studio, and cannot be deleted.")
    with suppress(CheckpointError):
        card = read_card(folder)
        if [c.weights_sha256 for c in model_cards().values()].count(card.weights_sha256) == 1:
            for file in review_file(card).parent.glob(f"{review_file(card).stem}.*"):
                remove(file)
    share(name, Sharing.PRIVATE)
    remove(pointer_file(name))
    managed = (settings.trained_models(), settings.runs())
    if any(folder.resolve().is_relative_to(place.resolve()) for place in managed):
        patiently(lambda: shutil.rmtree(folder))
    elif folder.is_symlink():
        folder.unlink()
