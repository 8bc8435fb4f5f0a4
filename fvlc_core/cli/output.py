"""Rows as a table, JSON or CSV. Names from users stay plain text in each."""

import csv
import json
import sys
from collections.abc import Iterable, Sequence

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Column, Table

from fvlc_core.models.card import Measurement

# A spreadsheet runs a cell that starts with one of these.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    columns = (Column(heading, overflow="fold") for heading in headings)
    table = Table(*columns, box=SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(_printable, row))
    # Only a terminal has a width to wrap at; in a pipe, each row stays one line.
    width = None if sys.stdout.isatty() else 10_000
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


def print_measurement(measurement: Measurement) -> None:
    print(f"{measurement.photos} ({measurement.count:,}). {measurement.protocol}")
    columns = measurement.figures
    names = dict.fromkeys(name for figures in columns.values() for name in figures)
    rows = (
        [
            name.replace("_", " "),
            *(f"{figures[name]:.3f}" if name in figures else "" for figures in columns.values()),
        ]
        for name in names
    )
    print_table(["", *columns], rows)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_csv(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for row in (headings, *rows):
        writer.writerow(_inert(cell) if isinstance(cell, str) else cell for cell in row)


def _inert(text: str) -> str:
    return _printable(f"'{text}" if text.lstrip(" ").startswith(FORMULA_STARTS) else text)


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
