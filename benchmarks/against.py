"""Is this tree slower than another checkout? `python -m benchmarks.against FOLDER [ROW...]`.

Both get the same new photos, and take turns at each row, as a shared machine's speed drifts. Each
ROW is part of the names of the rows to run. Run it on an idle machine.
"""

import json
import os
import subprocess
import sys
import tomllib
from argparse import ArgumentParser
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import IO, NamedTuple

from benchmarks import workloads
from benchmarks.inputs import SMALL, Inputs, new_phone_photo
from benchmarks.workloads import FEW, FVLC, TIMED, WEIGHED, Given
from fvlc_core.cli.output import print_table
from fvlc_core.progress import track
from recipes.sources import ROOT

MAX_RATIO = 1.1


class Cost(NamedTuple):
    seconds: float
    processor: float  # Its seconds in user and system mode.
    megabytes: float = 0  # At the peak, for a command.


@dataclass(frozen=True)
class Revision:
    scratch: Path
    environment: dict[str, str]
    worker: subprocess.Popen[str]
    log: IO[str]

    def cost(self, row: str, given: Given) -> Cost:
        assert self.worker.stdin and self.worker.stdout
        (out := self.scratch / given.out).mkdir(exist_ok=True)
        request = row, asdict(replace(given, out=str(out)))
        print(json.dumps(request), file=self.worker.stdin, flush=True)
        if not (line := self.worker.stdout.readline()):
            raise self._failure(row)
        reply = json.loads(line)
        return self._run(row, reply["command"]) if "command" in reply else Cost(**reply)

    def _run(self, row: str, arguments: Sequence[str]) -> Cost:
        """From here, since a command's peak memory starts at that of the process that runs it."""
        start = perf_counter()
        process = subprocess.Popen(
            [FVLC, *arguments], env=self.environment, stdout=self.log, stderr=self.log
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise self._failure(row)
        return Cost(perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)

    def _failure(self, row: str) -> SystemExit:
        output = Path(self.log.name).read_text("utf-8")[-3000:]
        return SystemExit(f"{output}\n{row!r} failed in {self.scratch.name} tree.")


@contextmanager
def revision(checkout: Path, scratch: Path) -> Iterator[Revision]:
    """Its packages come before the installed ones, and it has a home of its own."""
    (packages := scratch / "packages").mkdir(parents=True)
    project = tomllib.loads((checkout / "pyproject.toml").read_text("utf-8"))
    for name, folder in project["tool"]["setuptools"]["package-dir"].items():
        (packages / name).symlink_to(checkout.resolve() / folder)
    environment = os.environ | {"PYTHONPATH": str(packages), "FVLC_HOME": str(scratch / "home")}
    with (
        (scratch / "log").open("w") as log,
        subprocess.Popen(
            [sys.executable, "-P", workloads.__file__],
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as worker,
    ):
        yield Revision(scratch, environment, worker, log)


def new_inputs(folder: Path) -> Given:
    inputs, large = Inputs.write(folder, SMALL), [folder / f"{n}.jpg" for n in range(FEW)]
    for path in large:
        path.write_bytes(new_phone_photo())
    return Given(
        str(inputs.data),
        str(inputs.examples),
        str(inputs.table),
        list(map(str, large)),
        inputs.names,
        inputs.concepts,
        out=folder.name,
    )


def measure(other: Path, rows: Sequence[str], rounds: int, scratch: Path) -> Iterator[list[str]]:
    costs: dict[tuple[str, int], list[Cost]] = defaultdict(list)
    with revision(other, scratch / "the other") as theirs, revision(ROOT, scratch / "this") as ours:
        sides = list(enumerate([theirs, ours]))
        for number in range(rounds):
            given = new_inputs(scratch / f"round-{number}")
            for row in track([row for row in rows if row in TIMED], f"Round {number + 1}", "row"):
                for side, tree in sides:
                    costs[row, side].append(tree.cost(row, given))
            sides.reverse()
        given = new_inputs(scratch / "memory")
        for row in track([row for row in rows if row in WEIGHED], "Memory", "row"):
            for side, tree in sides:
                costs[row, side].append(tree.cost(row, given))
    for row in rows:
        before, after = (Cost(*map(median, zip(*costs[row, s], strict=True))) for s in (0, 1))
        yield [row, *compared(before, after, by_memory=row in WEIGHED)]


def compared(before: Cost, after: Cost, by_memory: bool) -> list[str]:
    if by_memory:
        ratio, processor = after.megabytes / before.megabytes, ""
        cells = [f"{cost.megabytes:,.0f} MB" for cost in (before, after)]
    else:
        ratio = after.seconds / before.seconds
        processor = f"{after.processor / before.processor:.2f}"
        cells = [f"{cost.seconds:.3f} s" for cost in (before, after)]
    return [*cells, f"{ratio:.2f}", processor, "WORSE" if ratio > MAX_RATIO else ""]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="The other checkout")
    parser.add_argument("rows", nargs="*", help="Such as: explain tcav memory")
    parser.add_argument("--rounds", type=int, default=3, help="Each time is the median of so many")
    arguments = parser.parse_intermixed_args()
    names, words = [*TIMED, *WEIGHED], [word.casefold() for word in arguments.rows or [""]]
    if not (rows := [name for name in names if any(word in name.casefold() for word in words)]):
        parser.error(f"No such row. The rows are: {'; '.join(names)}.")
    if arguments.rounds < 1 or not (arguments.folder / "pyproject.toml").is_file():
        parser.error("It takes the folder of a checkout, and one round or more.")
    with TemporaryDirectory() as scratch:
        table = list(measure(arguments.folder, rows, arguments.rounds, Path(scratch)))
    print_table(["Work", "The other", "This tree", "Ratio", "Of processor time", ""], table)


if __name__ == "__main__":
    main()
