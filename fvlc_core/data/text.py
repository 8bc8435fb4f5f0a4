"""From a file's bytes to text. An encoding that cannot be told is asked for, never guessed."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import chardet

from fvlc_core.data.choices import ChoiceError, Choices
from fvlc_core.errors import FvlcError

# Unicode scores 0.8 or more. A table in a code page scores under 0.2, right or wrong.
MIN_CONFIDENCE = 0.75
# What Excel and Notepad write, around the world.
LIKELY_ENCODINGS = (
    *("cp1252", "gbk", "cp932", "cp949", "big5", "cp1250", "cp1251", "mac_roman"),
    *("cp1254", "cp1253", "cp1256", "cp1255", "cp874"),
)
NON_ASCII_WORD = re.compile(r"\w{0,12}[^\x00-\x7f][^\s,;\"]{0,24}")


def read_file(path: Path, max_megabytes: int) -> bytes:
    try:
        if path.stat().st_size > max_megabytes * 2**20:
            raise FvlcError(f"{path} is over the limit of {max_megabytes} MB.")
        return path.read_bytes()
    except OSError as error:
        raise FvlcError(f"{path} cannot be opened: {error.strerror}.") from None


def as_text(data: bytes, name: object, encoding: str | None = None) -> str:
    """`encoding` is for a file that is not Unicode, so one choice serves a mix of files."""
    if not data:
        return ""
    found = chardet.detect(data, max_bytes=len(data))
    if not found["encoding"]:
        raise FvlcError(f"{name} is not plain text. Save it as text, with one entry a line.")
    if found["confidence"] >= MIN_CONFIDENCE:
        encoding = found["encoding"]
    if encoding and (text := decoded(data, encoding)) is not None:
        return text
    options = {
        f"{sample!r} in {likely}": Choices(encoding=likely)
        for likely, sample in readings(data, LIKELY_ENCODINGS).items()
    }
    if not options:
        raise FvlcError(f"{name} is in an unknown encoding. Save it as UTF-8.")
    raise ChoiceError(f"{name} is not saved as UTF-8. Which encoding reads right?", options)


def decoded(data: bytes, encoding: str) -> str | None:
    try:
        with suppress(UnicodeError):
            return data.decode(encoding)
    except LookupError:
        raise FvlcError(f"There is no encoding {encoding!r}. Try cp1252, gbk or cp932.") from None
    return None


def readings(data: bytes, encodings: Sequence[str]) -> dict[str, str]:
    """For each encoding that gives a text of its own, a few words to judge it by."""
    samples, seen = {}, set()
    for encoding in encodings:
        if (text := decoded(data, encoding)) and hash(text) not in seen:
            seen.add(hash(text))
            samples[encoding] = " ".join(list(dict.fromkeys(NON_ASCII_WORD.findall(text)))[:3])
    return samples
