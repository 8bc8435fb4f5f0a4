"""A class of thirty against the real server, on this machine. It takes about 25 minutes."""

import asyncio
import os
import random
from argparse import ArgumentParser
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic

import numpy as np
import psutil

import fvlc_core as fvlc
from benchmarks.visitor import Visitor
from fvlc_core.cli.output import print_table
from fvlc_core.concepts.vocabulary import shipped_vocabulary
from fvlc_core.config import Options
from fvlc_core.data.datasets import read_dataset
from fvlc_core.data.photos import crops, pool
from fvlc_core.jobs import queue
from fvlc_core.stability.perturbations import KINDS, SEEN
from tests.chromium import chromium, free_port, phone_photo, serve

CLASS, CROWD, PACE = 30, 300, 10  # A visitor acts every PACE seconds.
FULL = "The room is full just now."
TRAINING_CLASSES, PER_CLASS = 10, 100


@dataclass
class Classroom:
    url: str
    assets: Sequence[str]
    photos: dict[bytes, str]  # With the answer that each should get.
    rng: random.Random = field(default_factory=lambda: random.Random(0))
    visitors: list[Visitor] = field(default_factory=list)
    times: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    errors: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    memory: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    phase: str = ""

    async def timed(self, work: str, visitor: Visitor, action: Awaitable[None]) -> None:
        start = monotonic()
        try:
            await action
        except Exception as error:
            visitor.problems.append(repr(error))
        self.times[work].append(monotonic() - start)
        self.errors[work] += visitor.problems
        visitor.problems = []

    async def each(
        self,
        visitors: Sequence[Visitor],
        act: Callable[[Visitor], Awaitable[None]],
        seconds: float = PACE,
    ) -> None:
        """Each acts every PACE seconds from a random start, or as soon after as it can."""
        end = monotonic() + seconds

        async def repeat(visitor: Visitor, due: float) -> None:
            while due < end:
                await asyncio.sleep(due - monotonic())
                await act(visitor)
                due = max(due + PACE, monotonic())

        await asyncio.gather(
            *(repeat(v, monotonic() + self.rng.uniform(0, PACE)) for v in visitors)
        )

    async def join(self, visitor: Visitor) -> None:
        await self.timed(self.phase, visitor, visitor.join(self.assets))

    async def upload(self, visitor: Visitor) -> None:
        photo = next(iter(self.photos))
        self.photos[photo] = answer = self.photos.pop(photo)  # To the back of the pile.

        async def checked() -> None:
            await visitor.upload([photo])
            assert answer in visitor.headline.replace(">", ""), (
                f"{visitor.headline} is not {answer}"
            )

        await self.timed(self.phase, visitor, checked())

    async def perturb(self, visitor: Visitor) -> None:
        if self.rng.random() < 0.5:
            change = visitor.set("Perturbation", string_value=KINDS[self.rng.choice([*SEEN])].title)
        else:
            change = visitor.set(
                "Strength", double_array_value={"data": [self.rng.randrange(5, 101, 5)]}
            )
        await self.timed(self.phase, visitor, change)

    async def watch_memory(self, server: psutil.Process) -> None:
        """Of the server, its worker and its training process, with shared pages counted once."""
        while True:
            with suppress(psutil.Error):
                family = [server, *server.children(recursive=True)]
                sizes = await asyncio.to_thread(lambda: [p.memory_full_info().pss for p in family])  # noqa: B023
                self.memory[self.phase].append(sum(sizes) / 1e9)
            await asyncio.sleep(2)


async def arrive(room: Classroom) -> None:
    room.phase, room.visitors = (
        "Joining, within ten seconds",
        [Visitor(room.url) for _ in range(CLASS)],
    )
    await room.each(room.visitors, room.join)
    room.phase = "12 MP uploads, within ten seconds"
    await room.each(room.visitors, room.upload)
    room.phase = "Opening Stability"
    await room.each(room.visitors, lambda v: room.timed(room.phase, v, v.open("stability")))
    room.phase = "A new perturbation"
    await room.each(room.visitors, room.perturb, 60)


async def beside_heavy_requests(room: Classroom) -> None:
    room.phase = "The same, beside three heavy requests"
    attacker, sweeper, collector = others = [Visitor(room.url) for _ in range(3)]
    for seed, visitor in enumerate(others):
        await visitor.join([], f"seed={seed}")
        await visitor.open("" if visitor is collector else "stability")
    await sweeper.set("Show", string_array_value={"data": ["Strength sweep"]})
    album = [phone_photo(crop, (1600, 1200)) for crop in crops(pool()[:50], 200)]
    attack = KINDS["attack"].title
    heavy = asyncio.gather(
        room.timed("… a pixel attack", attacker, attacker.set("Perturbation", string_value=attack)),
        room.timed("… a sweep of it", sweeper, sweeper.set("Perturbation", string_value=attack)),
        room.timed("… 200 photos", collector, collector.upload(album)),
    )
    while not heavy.done():
        await room.each(room.visitors, room.perturb, 2 * PACE)
    told = sum(visitor.was_told_to_wait for visitor in [*room.visitors, *others])
    print(f"{told} visitors were shown that they were waiting.")
    await asyncio.gather(*(visitor.leave() for visitor in others))


async def during_training(room: Classroom, photos: Path) -> None:
    room.phase = "The same, during a training run"
    lists = map(list, shipped_vocabulary("everyday").values())
    concepts = dict(zip(map(str, range(TRAINING_CLASSES)), lists, strict=False))
    run = await asyncio.to_thread(queue.submit, "busy", read_dataset(photos), concepts, Options())
    start = monotonic()
    while (status := await asyncio.to_thread(queue.status_of, run)).is_active:
        await room.each(room.visitors, room.perturb, 2 * PACE)
    room.times["… the run"].append(monotonic() - start)
    room.errors["… the run"] += [status.state] * (status.state != "Finished")


async def for_a_lesson(room: Classroom, minutes: float) -> None:
    """Every minute, three visitors upload another photo, and two leave for two new ones."""
    for minute in range(round(minutes)):
        room.phase = f"Minutes {minute // 5 * 5} to {minute // 5 * 5 + 5}"

        async def act(visitor: Visitor) -> None:
            if not visitor.headline:
                await room.join(visitor)
            elif not visitor.page:
                await room.upload(visitor)
                await visitor.open("stability")
            else:
                await room.perturb(visitor)

        for visitor in room.visitors[:2]:
            await visitor.leave()
        room.visitors = [*room.visitors[2:], Visitor(room.url), Visitor(room.url)]
        for visitor in room.visitors[10:13]:
            await visitor.open("")
        await room.each(room.visitors, act, 60)


async def with_a_crowd(room: Classroom) -> None:
    room.phase = f"{CROWD} visitors: joining"
    crowd = [Visitor(room.url) for _ in range(CROWD - CLASS)]

    async def act(visitor: Visitor) -> None:
        if visitor.retry and visitor.headline == FULL:
            await room.timed("… asking for a seat", visitor, visitor.run(visitor.retry[1]))
        elif not visitor.page:
            await room.timed(room.phase, visitor, visitor.open("stability"))
        else:
            await room.perturb(visitor)

    await room.each(crowd, room.join)
    print(f"{sum(v.headline == FULL for v in crowd)} of {CROWD} were asked to wait for a seat.")
    room.phase = f"{CROWD} visitors: a new perturbation"
    await room.each([*room.visitors, *crowd], act, 60)
    await asyncio.gather(*(visitor.leave() for visitor in crowd))
    room.phase = "After they leave"
    await room.each(room.visitors, room.perturb, 30)


def first_visit(url: str) -> list[str]:
    """The scripts, styles and fonts that a real browser fetches."""
    with chromium() as browser:
        page, fetched = browser.new_page(), []
        page.on("request", lambda request: fetched.append(request.url.removeprefix(url)))
        page.goto(url)
        page.locator(".ytick").first.wait_for()
    return [path for path in fetched if path.startswith("/static")]


def training_photos(folder: Path) -> Path:
    for label, photo in enumerate(pool()[:TRAINING_CLASSES]):
        (folder / str(label)).mkdir(parents=True)
        for number, crop in enumerate(crops([photo], PER_CLASS)):
            crop.save(folder / str(label) / f"{number}.jpg")
    return folder


async def teach(room: Classroom, parts: Sequence[str], minutes: float, scratch: Path) -> None:
    [server] = (child for child in psutil.Process().children() if "serve" in child.cmdline())
    watching = asyncio.create_task(room.watch_memory(server))
    await arrive(room)
    if "heavy" in parts:
        await beside_heavy_requests(room)
    await for_a_lesson(room, minutes)
    if "training" in parts:
        await during_training(room, training_photos(scratch / "photos"))
    if "crowd" in parts:
        await with_a_crowd(room)
    watching.cancel()


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", default=["heavy", "training", "crowd"])
    parser.add_argument("--minutes", type=float, default=15, help="of the long lesson")
    options = parser.parse_args()
    # Enough that none comes round again while the server remembers it.
    files = [
        phone_photo(photo.read())
        for photo in islice(cycle(pool()[21:]), CLASS + round(5 * options.minutes))
    ]
    photos = {
        file: f"“{result.label}” ({min(result.probabilities.max(), 0.99):.0%})"
        for file, result in zip(files, fvlc.load().explain(files), strict=True)
    }
    with TemporaryDirectory() as scratch:
        os.environ["FVLC_HOME"] = scratch
        # It warms up as it does for a network, but listens on loopback.
        with serve(flags=["--public-url", f"http://127.0.0.1:{free_port()}"]) as url:
            room = Classroom(url, first_visit(url), photos)
            asyncio.run(teach(room, options.parts, options.minutes, Path(scratch)))
    rows = [
        [work, str(len(times)), *(f"{t:.2f}" for t in np.percentile(times, [50, 95, 100]))]
        + [str(len(room.errors[work]))]
        + [f"{f(room.memory[work]):.2f}" if room.memory[work] else "" for f in (np.median, max)]
        for work, times in room.times.items()
    ]
    print_table(["", "Times", "Median, s", "95%", "Worst", "Errors", "Median GB", "Peak GB"], rows)
    print(*{error for errors in room.errors.values() for error in errors}, sep="\n")


if __name__ == "__main__":
    main()
