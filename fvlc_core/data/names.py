"""Names and lists as people type and save them."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from charset_normalizer import from_bytes

from fvlc_core.errors import FvlcError, some

# White space, and the invisible characters that exports and pasting leave.
BLANKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u200b\ufeff]+")
# HAM10000's table gives only these codes.
DIAGNOSES = {
    "akiec": "actinic keratosis",
    "bcc": "basal cell carcinoma",
    "bkl": "benign keratosis",
    "df": "dermatofibroma",
    "mel": "melanoma",
    "nv": "melanocytic nevus",
    "vasc": "vascular lesion",
}


def tidy(words: str) -> str:
    if not isinstance(words, str):
        raise FvlcError(f"A class or a concept is named by a string, not by {words!r:.60}.")
    return BLANKS.sub(" ", unicodedata.normalize("NFC", words)).strip()


def distinct(lines: Iterable[str]) -> list[str]:
    """One tidy entry for each, in the letter case that it first had."""
    entries: dict[str, str] = {}
    for entry in filter(None, map(tidy, lines)):
        entries.setdefault(entry.casefold(), entry)
    return list(entries.values())


def plain_name(label: str) -> str:
    """A class as words, to embed or to match with another list's: "017.Blue_Jay" is "blue jay"."""
    plain = " ".join(re.sub(r"^\d+\.(?=\D)|_", " ", label.casefold()).split())
    return DIAGNOSES.get(plain, plain)


def english_only(texts: Iterable[str]) -> str:
    """A notice if any of these is not in Latin letters. A language in those cannot be told."""

    def is_foreign(letter: str) -> bool:
        return letter.isalpha() and "LATIN" not in unicodedata.name(letter, "")

    foreign = [text for text in texts if not text.isascii() and any(map(is_foreign, text))]
    if not foreign:
        return ""
    return f"The encoder reads only English, so it makes little or nothing of: {some(foreign)}."


def read_file(path: Path, most_megabytes: int) -> bytes:
    try:
        if path.stat().st_size > most_megabytes * 2**20:
            raise FvlcError(f"{path} is over the limit of {most_megabytes} MB.")
        return path.read_bytes()
    except OSError as error:
        raise FvlcError(f"{path} cannot be opened: {error.strerror}.") from None


def as_text(data: bytes, name: object) -> str:
    # Its first choice for UTF-8 with rare characters can be a code page.
    text = max(from_bytes(data), key=lambda m: "utf_8" in m.could_be_from_charset, default=None)
    if text is None:
        raise FvlcError(f"{name} is not plain text. Save it as text, with one entry a line.")
    return str(text)
