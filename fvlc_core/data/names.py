"""Names and lists as people type and save them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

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


def loosely(name: str) -> str:
    """A name less what typing, uploading and spreadsheets change. They turn 007 into 7 or 7.0."""
    return re.sub(r"^0*(\d+)(\.0+)?$", r"\1", tidy(name.replace("_", " ")).casefold())


def words_of(name: str) -> list[str]:
    """In lower case: "TrainSet_2017" has "train", "set" and "2017"."""
    spaced = re.sub("(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", name))
    return re.findall(r"[^\W\d_]+|\d+", spaced.casefold())


def spelling(label: str) -> str:
    """The same for one class that is typed in several ways. "A" and "a" may be two letters."""
    if len(label := tidy(label)) == 1 and label.isalpha():
        return label
    plain = loosely(unicodedata.normalize("NFKC", label).rstrip("."))
    return re.sub(r"(?<=[^\W\d])[ -](?=[^\W\d])|(?<=\D) | (?=\D)", "", plain)


def usual_spellings(labels: Iterable[str]) -> dict[str, str]:
    """For each label, the commonest spelling of its class."""
    usual: dict[str, str] = {}
    commonest_first = (label for label, _ in Counter(labels).most_common())
    return {label: usual.setdefault(spelling(label), tidy(label)) for label in commonest_first}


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
