"""Text as people type and save it, and the choices that they are asked to make about it."""

import os
import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypedDict, cast

import chardet

from fvlc_core.errors import FvlcError, some, unknown

MAX_OPTIONS_LISTED = 12

type File = str | os.PathLike[str]

# White space, and the invisible characters that exports and pasting leave.
BLANKS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u200b\ufeff]+")
COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")  # What a terminal's output leaves.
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

# Unicode scores 0.8 or more. A table in a code page scores under 0.2, right or wrong.
MIN_CONFIDENCE = 0.75
# What Excel and Notepad write, around the world.
LIKELY_ENCODINGS = (
    *("cp1252", "gbk", "cp932", "cp949", "big5", "cp1250", "cp1251", "mac_roman"),
    *("cp1254", "cp1253", "cp1256", "cp1255", "cp874"),
)
NON_ASCII_WORD = re.compile(r"\w{0,12}[^\x00-\x7f][^\s,;\"]{0,24}")


class Choices(TypedDict, total=False):
    """Each is a keyword in Python, and with hyphens a flag."""

    labels: File | Sequence[File] | None  # Tables, or "folders", "subfolders", "both" or "names".
    label_column: str | None
    several_labels: str | None  # For a photo that has them: "first", "skip" or "combine".
    splits: str | None  # A source's name, or "none".
    groups: str | None  # A column's heading, "folders" or "none".
    skip: str | Sequence[str] | None  # Folders to leave out, by name.
    encoding: str | None  # Of tables and lists that are not Unicode.
    zip_encoding: str | None  # Of the names in an archive.


class ChoiceError(FvlcError):
    """Data that can be read in several ways. A command lists them, and a page offers them."""

    def __init__(self, question: str, options: Mapping[str, Choices]) -> None:
        listed = [f"{_flags(answer)} ({gives})" for gives, answer in options.items()]
        if len(listed) > MAX_OPTIONS_LISTED:
            listed[MAX_OPTIONS_LISTED:] = ["and so on"]
        super().__init__(f"{question} Choose with {'; '.join(listed)}.")
        self.question = question
        self.options = options  # By what each would give.


def taken_from(settings: dict[str, Any]) -> Choices:
    """The choices among some keywords, which are removed from them."""
    names = Choices.__annotations__.keys() & settings.keys()
    return cast(Choices, {name: settings.pop(name) for name in names})


def check_choices(choices: Choices) -> None:
    for name in choices.keys() - Choices.__annotations__.keys():
        raise unknown("setting", name, Choices.__annotations__)


def as_list(given: File | Sequence[File] | None) -> list[str]:
    if isinstance(given, str | os.PathLike):
        given = [given]
    return [os.fspath(entry) for entry in given or ()]


def _flags(answer: Mapping[str, object]) -> str:
    return " ".join(
        f"--{name.replace('_', '-')} {shlex.quote(str(value))}"
        for name, values in answer.items()
        for value in (values if isinstance(values, list) else [values])
    )


# Names.


def tidy(words: str) -> str:
    """One line, with single spaces and nothing invisible."""
    if not isinstance(words, str):
        raise FvlcError(f"A class or a concept is named by a string, not by {words!r:.60}.")
    return BLANKS.sub(" ", COLOUR_CODE.sub("", unicodedata.normalize("NFC", words))).strip()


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


# Text files.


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
