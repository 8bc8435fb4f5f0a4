"""A run's folder: what was asked for, how far it has come, and its result."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from secrets import token_hex
from time import monotonic

import msgspec
import numpy as np
import safetensors.numpy

from fvlc_core import storage
from fvlc_core.arrays import to_bytes
from fvlc_core.concepts.cav import ConceptExamples
from fvlc_core.config import Options
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.photos import ClassNames, Dataset, Demo, Example, Photo, Split, TrainingSet
from fvlc_core.data.splits import capped
from fvlc_core.errors import FvlcError
from fvlc_core.models.records import Shown
from fvlc_core.progress import Watcher, watched_by
from fvlc_core.storage import (
    check_room,
    file_name,
    located,
    portable,
    read_whole,
    whole_folder,
    write_json,
    write_whole,
)

# With None, they are proposed.
type RunConcepts = dict[str, list[str]] | ConceptLabels | ConceptExamples | None

FORMAT_VERSION = 1
PHOTOS = "photos.json"
LABELS = "concept-labels.safetensors"
EXAMPLES = "concept-examples.json"

# The photos that one worker encodes before it asks for more.
SHARD = 512
FITTING = "fitting"  # The part of a run that follows its shards.
REPORT_SECONDS = 0.25
MAX_POINTS = 400  # In the chart of losses.

log = logging.getLogger(__name__)


class Request(msgspec.Struct, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    name: str
    created: datetime
    options: Options
    vocabulary: dict[str, list[str]] | None  # Without one, or labels or examples, it is proposed.
    photos: int = 0
    classes: tuple[str, ...] = ()  # With no photos either, it is the demonstration.


class Progress(msgspec.Struct):
    worker: str = ""
    stage: str = ""
    done: int = 0
    total: int = 0
    losses: list[tuple[int, float, float, float, float]] = []  # A step, then L1 to L4.
    seconds: float = 0  # For which the worker has been at it.


class Result(msgspec.Struct, frozen=True):
    finished: datetime


@dataclass(frozen=True)
class Run:
    id: str

    @classmethod
    def create(
        cls,
        name: str,
        data: TrainingSet,
        concepts: RunConcepts,
        options: Options,
    ) -> Run:
        """The photos are listed now, so files that are added later do not change the run."""
        check_room()
        examples = data.examples if isinstance(data, Dataset) else ()
        rows = [
            (portable(e.photo.path), e.photo.digest, e.label, e.split, e.group)
            for e in capped(examples, options.most_photos, options.most_measured)
        ]
        request = Request(
            name=file_name(name),
            created=datetime.now(UTC),
            options=options,
            vocabulary=concepts if isinstance(concepts, dict) else None,
            photos=len(rows),
            classes=data.names if isinstance(data, ClassNames) else (),
        )
        run = cls(f"{request.created:%Y%m%d-%H%M%S}-{token_hex(3)}")
        with whole_folder(run.folder) as new:
            write_json(new / "request.json", request)
            write_json(new / PHOTOS, rows)
            write_concepts(concepts, new)
        return run

    @property
    def folder(self) -> Path:
        return storage.runs() / self.id

    @property
    def model_folder(self) -> Path:
        return self.folder / "model" / self.request.name

    @property
    def shards(self) -> int:
        """A small data set is encoded by the worker that fits it."""
        return -(-self.request.photos // SHARD) if self.request.photos > SHARD else 0

    @cached_property
    def request(self) -> Request:
        if self._read("request.json", dict).get("format_version", 0) > FORMAT_VERSION:
            raise FvlcError(f"The run in {self.folder} has a newer format: upgrade FVLC Studio.")
        return self._read("request.json", Request)

    def training_set(self) -> TrainingSet:
        if rows := self._read(PHOTOS, list[tuple[str, str, str, Split, str]]):
            return Dataset([Example(Photo(located(row[0]), row[1]), *row[2:]) for row in rows])
        return ClassNames(self.request.classes) if self.request.classes else Demo()

    def concepts(self) -> RunConcepts:
        return self.request.vocabulary or read_concepts(self.folder)

    def result(self) -> Result | None:
        with suppress(FvlcError):
            return self._read("result.json", Result)
        return None

    def finish(self) -> None:
        write_json(self.folder / "result.json", Result(datetime.now(UTC)))

    def report(self, part: str, progress: Progress) -> None:
        """A report that cannot be written soon is dropped: the run matters more."""
        with suppress(OSError):
            write_json(self.folder / "progress" / f"{part}.json", progress, patience=0.1)

    def progress(self) -> Progress:
        """The fitting's, or until that starts, that of all the shards together."""
        with suppress(FvlcError):
            return self._read(f"progress/{FITTING}.json", Progress)
        shards = self._parts()
        workers = ", ".join(sorted({shard.worker for shard in shards}))
        done = sum(shard.done for shard in shards if shard.stage == "Encoding photos")
        return Progress(workers, "Encoding photos" if shards else "", done, self.request.photos)

    def seconds_worked(self) -> float:
        """Without any wait in the queue. Workers that share a run work side by side."""
        by_worker: defaultdict[str, float] = defaultdict(float)
        for part in self._parts():
            by_worker[part.worker] += part.seconds
        return max(by_worker.values(), default=0)

    def _parts(self) -> list[Progress]:
        parts = []
        for file in self.folder.glob("progress/[!.]*.json"):
            with suppress(FvlcError):
                parts.append(self._read(f"progress/{file.name}", Progress))
        return parts

    def log_file(self, part: str) -> Path:
        """One a part, since two machines cannot safely append to one file."""
        return self.folder / f"{part}.log"

    def log(self) -> list[str]:
        texts = (file.read_text("utf-8", "replace") for file in self.folder.glob("*.log"))
        lines = [line for text in texts for line in text.splitlines()]
        return sorted(lines, key=lambda line: line[: len("2000-01-01 00:00:00")])

    def _read[Record](self, file: str, kind: type[Record]) -> Record:
        try:
            return msgspec.json.decode(read_whole(self.folder / file), type=kind)
        except (OSError, msgspec.DecodeError) as error:
            raise FvlcError(f"{self.folder / file} is missing or damaged.") from error


def all_runs() -> list[Run]:
    """Newest first. One that cannot be read is reported, and hides no other."""
    runs = []
    for file in storage.runs().glob("[!.]*/request.json"):
        try:
            runs.append(((run := Run(file.parent.name)).request.created, run))
        except FvlcError as error:
            log.warning("%s", error)
    return [run for _, run in sorted(runs, key=lambda entry: entry[0], reverse=True)]


def write_concepts(concepts: RunConcepts, folder: Path) -> None:
    def listed(side: Mapping[str, Sequence[Photo]]) -> dict[str, list[Shown]]:
        return {name: list(map(Shown.of, photos)) for name, photos in side.items()}

    if isinstance(concepts, ConceptLabels):
        names = msgspec.json.encode([concepts.concepts, concepts.keys, concepts.by_class])
        tensors = {"values": concepts.values, "names": np.frombuffer(names, np.uint8)}
        write_whole(folder / LABELS, to_bytes(tensors))
    elif isinstance(concepts, ConceptExamples):
        write_json(folder / EXAMPLES, [listed(concepts.positives), listed(concepts.negatives)])


def read_concepts(folder: Path) -> RunConcepts:
    try:
        if (folder / LABELS).exists():
            tensors = safetensors.numpy.load_file(folder / LABELS)
            concepts, keys, by_class = msgspec.json.decode(tensors["names"].tobytes())
            return ConceptLabels(concepts, keys, tensors["values"], by_class)
        if (folder / EXAMPLES).exists():
            kind = list[dict[str, list[Shown]]]
            sides = msgspec.json.decode((folder / EXAMPLES).read_bytes(), type=kind)
            return ConceptExamples(
                *({name: [s.photo for s in side[name]] for name in side} for side in sides)
            )
    except (OSError, safetensors.SafetensorError, msgspec.DecodeError) as error:
        raise FvlcError(f"The concepts in {folder} are damaged.") from error
    return None


class Reporter(Watcher):
    """Writes one part's progress to the run's folder, where the dashboard reads it."""

    def __init__(self, run: Run, part: str, worker: str) -> None:
        self.progress = Progress(worker)
        self._run = run
        self._part = part
        self._started = self._written = monotonic()
        self._stride = -(-run.request.options.steps // MAX_POINTS)

    def advance(self, task: str, done: int, total: int) -> None:
        # What is over sooner, such as a read from the cache, is never shown.
        if monotonic() - self._written > REPORT_SECONDS:
            if task != self.progress.stage:
                log.info("%s.", task)
            self.progress.stage, self.progress.done, self.progress.total = task, done, total
            self.write()

    def plot(self, step: int, losses: Sequence[float]) -> None:
        if step % self._stride == 0:
            first, second, third, fourth = losses
            self.progress.losses.append((step, first, second, third, fourth))

    def write(self) -> None:
        check_room()  # Stops while the job database still has room to record why.
        self.progress.seconds = monotonic() - self._started
        self._run.report(self._part, self.progress)
        self._written = monotonic()


@contextmanager
def reporting(run: Run, part: str, worker: str) -> Iterator[Reporter]:
    """Sends the progress, and all that the package logs, to the run's folder."""
    reporter = Reporter(run, part, worker)
    reporter.write()
    file = logging.FileHandler(run.log_file(part), encoding="utf-8", errors="replace")
    with closing(file):
        file.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        core = logging.getLogger("fvlc_core")
        level, propagate = core.level, core.propagate
        core.setLevel(logging.INFO)
        core.addHandler(file)
        core.propagate = False
        try:
            with watched_by(reporter):
                yield reporter
            reporter.progress.done = reporter.progress.total
            reporter.write()
        finally:
            core.removeHandler(file)
            core.setLevel(level)
            core.propagate = propagate
