"""Rows as a table, JSON or CSV. Names from users stay plain text in each."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Column, Table

from fvlc_core.evaluation.tables import caption, grid, printable
from fvlc_core.models.card import Measurement

if TYPE_CHECKING:
    from fvlc_core.evaluation.report import Report


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    columns = (Column(heading, overflow="fold") for heading in headings)
    table = Table(*columns, box=SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    # Only a terminal has a width to wrap at; in a pipe, each row stays one line.
    width = None if sys.stdout.isatty() else 10_000
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


def print_measurement(measurement: Measurement) -> None:
    print(f"\n{printable(measurement.title)}. {printable(caption(measurement))}")
    print_table(*grid(measurement))


def print_report(report: "Report", format: str) -> None:
    if format == "table":
        if report.settings:
            print_table(["Setting", "Value"], ([n, str(v)] for n, v in report.settings.items()))
        if any(any(measurement.intervals.values()) for measurement in report.measurements):
            print("\nBrackets hold 95% intervals.")
        for measurement in report.measurements:
            print_measurement(measurement)
    else:
        print(getattr(report, f"to_{format}")(), end="")


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))
