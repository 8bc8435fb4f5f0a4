"""Columns of a table as numbers from 0 (absent) to 1 (present), however people typed them."""

import re
from collections.abc import Mapping, Sequence
from math import nan
from unicodedata import normalize

import numpy as np

from fvlc_core.arrays import Floats
from fvlc_core.errors import FvlcError, some

PRESENT = ("yes", "y", "true", "t", "present", "x", "✓", "✔", "+", "wahr", "vrai", "ja", "是", "有")
ABSENT = ("no", "n", "false", "f", "absent", "none", "✗", "✘", "falsch", "faux", "nein", "否", "无")
UNKNOWN = ("", "?", "na", "n/a", "#n/a", "nan", "null", "unknown", "-", "\u2013", "—", ".")
WORDS = dict.fromkeys(PRESENT, 1.0) | dict.fromkeys(ABSENT, 0.0) | dict.fromkeys(UNKNOWN, nan)
LEAST_CODE = 9  # Statistics programs mark an unknown value with 9, 99 or a negative number.
NUMBER = re.compile(r"([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d{1,2})?) ?(%?)")


def read_grades(
    columns: Mapping[str, Sequence[str]], rows: Sequence[str], table: str
) -> tuple[dict[str, Floats], list[str]]:
    """The columns that hold a concept, and a sentence for each thing that was assumed."""
    read = {name: _column(name, cells, rows, table) for name, cells in columns.items()}
    grades = {name: values for name, values in read.items() if not np.isnan(values).all()}
    notices = []
    if not any((values <= 0).any() or np.nanmax(values) != 1 for values in grades.values()):
        notices.append("The table only ticks what is present, so an empty cell means absent.")
        for name, values in grades.items():
            values[[not cell for cell in columns[name]]] = 0
    scaled = []
    for name, values in grades.items():
        low, high = np.nanmin(values), np.nanmax(values)
        if low < 0 or high > 1:
            grades[name] = (values - low) / (high - low) if low < high else values.clip(0, 1)
            scaled.append(f"{name!r} ({low:g} to {high:g})")
    if scaled:
        notices.append(f"The lowest grade means absent, and the highest present: {some(scaled)}.")
    return grades, notices


def as_boolean(cell: str) -> bool | None:
    value = _value(cell)
    return bool(value) if value in (0, 1) else None


def _column(name: str, cells: Sequence[str], rows: Sequence[str], table: str) -> Floats:
    """All NaN for a column of other text, such as notes."""
    meanings = {cell: _value(cell) for cell in set(cells)}
    odd = [place for place, cell in enumerate(cells) if meanings[cell] is None]
    values = np.array([meanings[cell] for cell in cells], float)
    known = values[~np.isnan(values)]
    if len(odd) > len(known):
        return np.full(len(cells), nan)
    if odd:
        raise FvlcError(
            f"In {table}, {name!r} is {cells[odd[0]]!r} for {rows[odd[0]]!r}. Give a number, yes "
            "or no, or leave the cell empty."
        )
    codes = [code for code in set(known) if code < 0 or code >= LEAST_CODE]
    if len(codes) == 1 and set(known) == {0, 1, *codes}:
        raise FvlcError(
            f"In {table}, {name!r} holds 0, 1 and {codes[0]:g}, which could be a grade or mean "
            "unknown. Use 0 for absent and 1 for present, and leave an unknown cell empty."
        )
    return values


def _value(cell: str) -> float | None:
    plain = normalize("NFKC", cell).casefold().lstrip("'").replace("\u2212", "-")
    if number := NUMBER.fullmatch(plain):
        return float(number[1].replace(",", ".")) / (100 if number[2] else 1)
    return WORDS.get(plain)
