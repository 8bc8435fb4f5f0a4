"""Where things are kept, and writing them so that each appears whole or not at all."""

import os
import re
import shutil
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic, sleep
from urllib.parse import quote, unquote_to_bytes
from uuid import uuid4

import msgspec
from filelock import BaseFileLock, FileLock
from platformdirs import user_data_path

from fvlc_core.errors import FvlcError

# Left free, so that the job database and other programs can still write.
SPARE_MEGABYTES = 100
# Most file systems take 255 bytes, and a name may yet get a number, a digest or a suffix.
LONGEST_NAME, MAX_NAME_BYTES = 60, 200
JOINERS = "\u200c\u200d"  # Part of a word's spelling in Persian and Sinhala.
WINDOWS_DEVICES = re.compile("CON|PRN|AUX|NUL|(COM|LPT)[0-9¹²³]", re.IGNORECASE)
PATIENCE_SECONDS = 2.0


def home() -> Path:
    """The folder that holds everything that the product writes."""
    return Path(os.environ.get("FVLC_HOME") or user_data_path("fvlc", appauthor=False)).expanduser()


def trained_models() -> Path:
    return home() / "models"


def stored_data() -> Path:
    return home() / "datasets"


def runs() -> Path:
    return home() / "runs"


def cache_limit() -> int:
    """The most bytes of features that are kept."""
    given = os.environ.get("FVLC_CACHE_GB") or "5"
    with suppress(ValueError):
        if 0 < float(given) < 1e6:
            return round(1e9 * float(given))
    raise FvlcError(f"FVLC_CACHE_GB must be a number above 0, not {given!r}.")


def database(name: str) -> str:
    """The URL of the PostgreSQL database that several machines share, or else of a local file."""
    if not (url := os.environ.get("FVLC_DATABASE_URL")):
        home().mkdir(parents=True, exist_ok=True)
        return f"sqlite:///{home().absolute() / name}.sqlite"
    scheme, _, rest = url.partition("://")
    if scheme not in ("postgres", "postgresql", "postgresql+psycopg"):
        raise FvlcError("FVLC_DATABASE_URL must start with postgresql://")
    return f"postgresql+psycopg://{rest}"


@cache
def shipped_models() -> Path:
    return Path(str(files("fvlc_checkpoints")))


def shipped_for(encoder: str, kind: str) -> Path:
    """Where numbers of this kind lie if they ship for this encoder."""
    return assets() / kind / f"{file_name(encoder)}.safetensors"


@cache
def assets() -> Path:
    return Path(str(files("fvlc_assets")))


def patiently[Result](action: Callable[[], Result], seconds: float = PATIENCE_SECONDS) -> Result:
    """Windows refuses to replace, move or delete a file that is open, or to open one meanwhile."""
    deadline = monotonic() + seconds
    while monotonic() < deadline:
        with suppress(PermissionError):
            return action()
        sleep(0.01)
    return action()


def read_whole(path: Path) -> bytes:
    """For a file that another process may be replacing."""
    return patiently(path.read_bytes)


def write_whole(path: Path, data: bytes, patience: float = PATIENCE_SECONDS) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        patiently(lambda: partial.replace(path), patience)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: object, patience: float = PATIENCE_SECONDS) -> None:
    write_whole(path, msgspec.json.encode(value), patience)


def remove(path: Path) -> None:
    patiently(lambda: path.unlink(missing_ok=True))


def write_lock() -> BaseFileLock:
    """Held from finding a name free until it is taken, against other threads and processes."""
    return FileLock(home() / "write.lock", is_singleton=True)


@contextmanager
def whole_folder(folder: Path) -> Iterator[Path]:
    """Yield an empty folder, which takes the place of `folder` once it is filled."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent) as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        new.mkdir()
        yield new
        try:
            if folder.exists():
                folder.rename(old)
            patiently(lambda: new.rename(folder))
        finally:
            if old.exists() and not folder.exists():
                old.rename(folder)


def check_room(needed: int = 0) -> None:
    """Stop before `needed` more bytes in the home folder would fill its disk."""
    home().mkdir(parents=True, exist_ok=True)
    free, wanted = shutil.disk_usage(home()).free >> 20, (needed >> 20) + SPARE_MEGABYTES
    if free < wanted:
        raise FvlcError(
            f"The disk is full: {home()} has {free:,} MB free, and this needs "
            f"{wanted:,} MB. Free some space and try again."
        )


def file_name(words: str) -> str:
    """A user's words as a name that every file system takes."""
    name = ""
    for character in unicodedata.normalize("NFC", words):
        in_word = name[-1:] not in ("", "-")
        is_mark = unicodedata.category(character).startswith("M") or character in JOINERS
        if character.isalnum() or character == "_" or (is_mark and in_word):
            name += character
        elif in_word:
            name += "-"
    name = name[:LONGEST_NAME].encode()[:MAX_NAME_BYTES].decode(errors="ignore").strip("-")
    return f"{name}_" if WINDOWS_DEVICES.fullmatch(name) else name or "unnamed"


def portable(path: Path) -> str:
    """For a record: relative to the home folder if inside it, as that may be mounted elsewhere."""
    path, root = path.absolute(), home().absolute()
    inside = path.relative_to(root) if path.is_relative_to(root) else path
    # Quoted, since JSON cannot hold a file name that is not text.
    return quote(os.fsencode(inside.as_posix()))


def located(recorded: str) -> Path:
    return home() / os.fsdecode(unquote_to_bytes(recorded))
