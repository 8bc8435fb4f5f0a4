"""What a user can say about how to read their data, and how they are asked."""

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias, TypedDict, cast

from fvlc_core.errors import FvlcError

MAX_OPTIONS_LISTED = 12

File: TypeAlias = str | os.PathLike[str]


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
