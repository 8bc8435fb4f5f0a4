"""Errors that a user can cause. Each message is one line that names the cause."""

import errno
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

MAX_CHOICES_LISTED = 12
NAMES_SHOWN = 8
OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|bad_alloc|not enough memory")
DISK_FULL = "The disk is full. Free some space and try again."
OVERWRITE = "Choose another folder, or --overwrite (in Python, overwrite=True)."
SAVE_MEMORY = "Close other programs, or use fewer photos or a smaller encoder, and try again."


class FvlcError(Exception):
    """Base of every error that a user can cause."""


class ImageError(FvlcError):
    """A file that cannot be read as a photo."""


class NotAPhotoError(ImageError):
    """A file in none of the formats for photos."""


class CheckpointError(FvlcError):
    """A model folder that cannot be opened or written."""


def checked_path(what: str, given: object) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise FvlcError(f"{what} is a name or a path, not {type(given).__name__}.")
    return Path(given).expanduser()


def check_writable(folder: Path, error: type[FvlcError] = FvlcError) -> None:
    """Refuse a folder that can be neither written to nor made."""
    existing = next(path for path in (folder.resolve(), *folder.resolve().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise error(f"Cannot save to {folder}: {existing} is not a writable folder.")


@contextmanager
def plain_errors() -> Iterator[None]:
    """Say so plainly when memory or the disk runs out, whichever library notices."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # For a CPU, torch raises a RuntimeError, and only its words tell.
        if isinstance(error, RuntimeError) and not OUT_OF_MEMORY.search(str(error)):
            raise
        raise FvlcError(f"The work ran out of memory. {SAVE_MEMORY}") from error
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise FvlcError(DISK_FULL) from error


def unknown(what: str, name: object, choices: Iterable[str]) -> FvlcError:
    """The error for a name outside `choices`: it lists them, or the nearest of a long list."""
    listed = list(choices)
    lead = "Choose from"
    if len(listed) > MAX_CHOICES_LISTED:
        lead, listed = "The nearest are", get_close_matches(str(name), listed, n=5, cutoff=0)
    return FvlcError(f"There is no {what} {name!r}. {lead}: {', '.join(listed)}.")


def index_of(what: str, name: str, names: Sequence[str]) -> int:
    if name not in names:
        raise unknown(what, name, names)
    return names.index(name)


def some(names: Sequence[str]) -> str:
    """The first few, for a message."""
    return ", ".join([*names[:NAMES_SHOWN], *["..."] * (len(names) > NAMES_SHOWN)])
