"""Rows as a table, JSON or CSV. Names from users stay plain text in each."""

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Column, Table

from fvlc_core.evaluation.tables import Answer, answers_csv, inert_path, printable
from fvlc_core.models.card import Measurement, caption, grid
lazy from fvlc_core.evaluation.report import Report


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


def print_report(report: Report, format: str) -> None:
    if format == "table":
        if report.settings:
            print_table(["Setting", "Value"], ([n, str(v)] for n, v in report.settings.items()))
        if any(any(measurement.intervals.values()) for measurement in report.measurements):
            print("\nBrackets hold 95% intervals.")
        for measurement in report.measurements:
            print_measurement(measurement)
    else:
        print(getattr(report, f"to_{format}")(), end="")


def print_answers(answers: Sequence[Answer], format: str) -> None:
    if format == "json":
        print(json.dumps([asdict(answer) for answer in answers], indent=2))
    elif format == "csv":
        inert = [replace(answer, image=inert_path(answer.image)) for answer in answers]
        print(answers_csv(inert), end="")
    else:
        headings = ["Photo", "Answer", "Probability", "Concepts and their contributions"]
        print_table(headings, map(_answer_row, answers))


def _answer_row(answer: Answer) -> list[str]:
    label = answer.label if answer.fits else f"{answer.label} (no class fits well)"
    reasons = ", ".join(f"{r.concept} {r.contribution:+.1f}" for r in answer.concepts)
    if answer.residual is not None:
        name = "by no concept" if answer.look_share is None else "overall look"
        reasons = f"{reasons}; {name} {answer.residual:+.1f}".removeprefix("; ")
    return [answer.image, label, f"{answer.probability:.0%}", reasons]
