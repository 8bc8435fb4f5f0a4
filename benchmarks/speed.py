"""Time every feature through each interface that offers it: `make benchmark`, on an idle machine.

Name some of the parts to run only those.
"""

import logging
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.controls import time_controls
from benchmarks.features import features
from benchmarks.inputs import LARGE, SMALL, Inputs
from benchmarks.pages import time_pages
from benchmarks.stock import Stock, run, seconds
from benchmarks.targets import time_targets
from fvlc_core.cli.output import print_table
from fvlc_core.config import GROUNDED_ENCODER
from tests.chromium import FVLC

MAX_CONTROL_SECONDS = 0.2


@contextmanager
def fresh_home() -> Iterator[Path]:
    with TemporaryDirectory() as scratch:
        os.environ["FVLC_HOME"] = str(Path(scratch, "home"))
        yield Path(scratch)


def targets() -> None:
    stock = Stock(GROUNDED_ENCODER)
    with fresh_home() as scratch:
        rows = [
            [work, f"{ours:.3f}", f"{beside}: {theirs:.3f}", *_judged(ours / theirs, most)]
            for work, ours, beside, theirs, most in time_targets(stock, scratch)
        ]
    print_table(["Work", "Seconds", "Yardstick", "Ratio", "Target", ""], rows)


def controls() -> None:
    with fresh_home():
        rows = [
            [name, f"{server:.2f}", *_judged(drawn, MAX_CONTROL_SECONDS)]
            for name, (drawn, server) in time_controls().items()
        ]
    print_table(
        ["A control that needs no encoding", "Server's time", "Until drawn", "Target", ""], rows
    )


def python() -> None:
    def timed(inputs: Inputs) -> Iterator[tuple[str, float, int]]:
        return ((f.name, seconds(f.python), f.photos) for f in features(inputs) if f.python)

    _print_by_size("In Python, beside a stock pass", timed, Stock())


def commands() -> None:
    stock = Stock()

    def timed(inputs: Inputs) -> Iterator[tuple[str, float, int]]:
        return ((f.name, run([FVLC, *f.command]), f.photos) for f in features(inputs) if f.command)

    _print_by_size("By command, beside loading open_clip and a pass", timed, stock, stock.start)


def pages() -> None:
    _print_by_size("On a page, beside a stock pass", time_pages, Stock(GROUNDED_ENCODER))


def _print_by_size(
    title: str,
    timed: Callable[[Inputs], Iterator[tuple[str, float, int]]],
    stock: Stock,
    overhead: Callable[[], float] = float,
) -> None:
    """`timed` gives each feature's seconds and number of photos."""
    cells: dict[str, list[str]] = defaultdict(list)
    for count in (SMALL, LARGE):
        before = overhead(), stock.a_pass(count)
        with fresh_home() as scratch:
            rows = list(timed(Inputs.write(scratch, count)))
        start, whole = np.mean([before, (overhead(), stock.a_pass(count))], axis=0)
        for name, time, photos in rows:
            cells[name] += [f"{time:.2f}", f"{time / (start + whole * photos / count):.2f}"]
    headings = [title, "Small: seconds", "Ratio", "Large: seconds", "Ratio"]
    print_table(headings, ([name, *row] for name, row in cells.items()))


def _judged(value: float, most: float) -> list[str]:
    return [f"{value:.2f}", f"{most:.2f}", "met" if value <= most else "MISSED"]


PARTS = {part.__name__: part for part in (targets, controls, python, commands, pages)}

if __name__ == "__main__":
    logging.disable(logging.WARNING)
    for name in sys.argv[1:] or PARTS:
        PARTS[name]()
        print(flush=True)
