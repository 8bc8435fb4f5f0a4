"""Errors that a user can cause. Each message is one line that names the cause."""

from collections.abc import Iterable
from difflib import get_close_matches

MOST_CHOICES_LISTED = 12


class FvlcError(Exception):
    """Base of every error that a user can cause."""


class ImageError(FvlcError):
    """A file that cannot be read as a photo."""


class NotAPhotoError(ImageError):
    """A file in none of the formats for photos."""


class CheckpointError(FvlcError):
    """A model folder that cannot be opened or written."""


def unknown(what: str, name: object, choices: Iterable[str]) -> FvlcError:
    """The error for a name outside `choices`: it lists them, or the nearest of a long list."""
    listed = list(choices)
    lead = "Choose from"
    if len(listed) > MOST_CHOICES_LISTED:
        lead, listed = "The nearest are", get_close_matches(str(name), listed, n=5, cutoff=0)
    return FvlcError(f"There is no {what} {name!r}. {lead}: {', '.join(listed)}.")
