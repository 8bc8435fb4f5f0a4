"""Measurements and answers as rows of text. Names from users stay plain text in each format."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from io import StringIO
from textwrap import wrap

from fvlc_core.models.card import Measurement, caption, grid
from fvlc_core.storage import file_name
lazy from fvlc_core.models.explanation import Explanation

# A spreadsheet may run a cell that starts like this.
FORMULA = re.compile(r"\s*[-=+@\t\r]")
# Surrogates, which UTF-8 cannot hold, and control characters other than white space.
UNFIT_FOR_CSV = re.compile(r"[\ud800-\udfff\x00-\x08\x0e-\x1f\x7f-\x9f]")
# Those, and whatever else breaks a line or turns its direction.
UNFIT_FOR_TERMINAL = re.compile(r"[\ud800-\udfff\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}"}
)
HEADING_WIDTH, MAX_COLUMNS = 12, 5


def as_csv(measurements: Iterable[Measurement]) -> str:
    headings = ["table", "subject", "figure", "value", "low", "high", "count", "photos", "protocol"]
    rows = (
        [m.title, subject, name, value, *interval, m.count, m.photos, m.protocol]
        for m in measurements
        for subject, figures in m.figures.items()
        for name, value in figures.items()
        for interval in [m.intervals.get(subject, {}).get(name, ("", ""))]
    )
    return csv_text(headings, rows)


def as_latex(measurement: Measurement) -> str:
    """A table for the booktabs and adjustbox packages."""
    headings, rows = grid(measurement)
    # Wrapped, stacked and cut into blocks, or a wide table would shrink past reading.
    cells = [
        [_stacked(wrap(heading, HEADING_WIDTH, break_long_words=False)) for heading in headings]
    ]
    cells += [[name.translate(LATEX), *map(_over_its_interval, values)] for name, *values in rows]
    blocks = []
    for start in range(1, len(headings), MAX_COLUMNS):
        first, *others = (
            " & ".join([row[0], *row[start : start + MAX_COLUMNS]]) + r" \\" for row in cells
        )
        blocks += [r"\toprule", first, r"\midrule", *others]
    about = f"{measurement.title}. {caption(measurement)} Brackets hold 95% intervals."
    lines = [
        r"\begin{table}[htbp]\centering",
        rf"\caption{{{about.translate(LATEX)}}}",
        rf"\label{{tab:{file_name(measurement.title.lower())}}}",
        r"\begin{adjustbox}{max width=\linewidth}",
        rf"\begin{{tabular}}{{l{'r' * min(MAX_COLUMNS, len(headings) - 1)}}}",
        *blocks,
        r"\bottomrule",
        r"\end{tabular}\end{adjustbox}\end{table}",
    ]
    return "\n".join(lines) + "\n"


def csv_text(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "".join(map(_csv_line, (headings, *rows)))


def inert_path(path: str) -> str:
    """The same file, spelled so that a CSV need not mark it as text."""
    return f"./{path}" if FORMULA.match(path) else path


def printable(text: str) -> str:
    return UNFIT_FOR_TERMINAL.sub(_escaped, text)


def _stacked(lines: Sequence[str]) -> str:
    return r"\shortstack[r]{" + r"\\".join(line.translate(LATEX) for line in lines) + "}"


def _over_its_interval(cell: str) -> str:
    value, _, interval = cell.partition(" ")
    if not interval:
        return value
    return (
        rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{value}\\[-3pt]\scriptsize {interval}\end{{tabular}}"
    )


def _csv_line(row: Sequence[object]) -> str:
    line = StringIO()
    # Some Pythons quote a cell that holds "\r" only if lines end with one, as by default.
    csv.writer(line).writerow(_inert(cell) if isinstance(cell, str) else cell for cell in row)
    return line.getvalue().removesuffix("\r\n") + "\n"


def _inert(text: str) -> str:
    return UNFIT_FOR_CSV.sub(_escaped, f"'{text}" if FORMULA.match(text) else text)


def _escaped(character: re.Match[str]) -> str:
    return ascii(character[0])[1:-1]


@dataclass(frozen=True)
class Reason:
    concept: str
    activation: float
    contribution: float


@dataclass(frozen=True)
class Answer:
    image: str
    label: str
    probability: float
    fits: bool
    classes: dict[str, float]
    concepts: list[Reason]
    residual: float | None  # What the overall look, CEM or PCBM-h adds beside the concepts.
    look_share: float | None  # The overall look's share of the evidence, if the model has one.
    not_visible: list[str]  # What the class often shows, and a grounded model did not find.

    @classmethod
    def of(cls, image: str, result: Explanation, top: int) -> Answer:
        names, contributions = result.concepts, result.contributions
        reasons = [
            Reason(names[i], float(result.activations[i]), float(contributions[i]))
            for i in result.ranked(top)
        ]
        classes = result.top_classes()
        answer = result.label, classes[result.label], result.fits
        share = None if result.look is None else result.look_share
        return cls(image, *answer, classes, reasons, result.residual, share, result.not_visible)


def answers_csv(answers: Sequence[Answer]) -> str:
    longest = max(len(answer.concepts) for answer in answers)
    headings = ["image", "label", "probability", "fits"]
    if has_residual := answers[0].residual is not None:
        headings.append("residual")
    headings += [
        f"{part}_{rank + 1}" for rank in range(longest) for part in ("concept", "contribution")
    ]
    rows = []
    for answer in answers:
        reasons = [
            cell for reason in answer.concepts for cell in (reason.concept, reason.contribution)
        ]
        row: list[object] = [answer.image, answer.label, answer.probability, answer.fits]
        if has_residual:
            row.append(answer.residual)
        row += reasons
        rows.append(row + [""] * (len(headings) - len(row)))
    return csv_text(headings, rows)
