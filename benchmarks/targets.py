"""The work that has a target, each as a share of its own yardstick."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

import fvlc_core as fvlc
from benchmarks.inputs import LARGE, SMALL, Inputs, new_image, new_phone_photo
from benchmarks.pages import time_start
from benchmarks.stock import Stock, in_turns, run, seconds
from fvlc_core.models.model import Model
from tests.chromium import FVLC


class Target(NamedTuple):
    work: str
    seconds: float
    yardstick: str
    its_seconds: float
    most: float  # As a share of those.


def time_targets(stock: Stock, scratch: Path) -> Iterator[Target]:
    for count, repeats in (1, 21), (32, 3):
        yield from _explaining(stock, count, repeats)
    yield from _decoding_and_embedding(stock)
    for count in (SMALL, LARGE):
        yield _training_again(stock, inputs := Inputs.write(scratch / str(count), count))
    yield from _starting(stock, inputs.photos[0])


def _explaining(stock: Stock, count: int, repeats: int) -> Iterator[Target]:
    def bare() -> float:
        images = torch.stack([stock.transform(new_image()) for _ in range(count)])
        return seconds(partial(stock.network.encode_image, images))

    def explain(model: Model) -> float:
        return seconds(partial(model.explain, [new_image() for _ in range(count)]))

    models = fvlc.load(variant="base"), fvlc.load()
    theirs, *ours = in_turns(repeats, bare, *(partial(explain, model) for model in models))
    for model, time, most in zip(models, ours, (1.15, 2.2), strict=True):
        yield Target(f"Explain {count}, {model.variant}", time, "a bare pass", theirs, most)


def _decoding_and_embedding(stock: Stock) -> Iterator[Target]:
    def on_a_photo(work: Callable[[list[bytes]], object]) -> float:
        return seconds(partial(work, [new_phone_photo()]))

    base = fvlc.load(variant="base")
    ours, theirs = in_turns(
        15, partial(on_a_photo, base.explain), partial(on_a_photo, stock.encode)
    )
    yield Target("A 12 MP JPEG, base", ours, "Pillow and open_clip", theirs, 1 / 2)
    embedders = base.encoder.text.encode, stock.embed
    ours, theirs = (seconds(partial(embed, base.concepts[:1000])) for embed in embedders)
    yield Target("Embed 1,000 concepts", ours, "encode_text", theirs, 1 / 4)


def _training_again(stock: Stock, inputs: Inputs) -> Target:
    train = partial(fvlc.train, inputs.data, inputs.folder / "model", overwrite=True)
    train()
    again = partial(seconds, partial(train, concepts=inputs.concepts))
    ours, theirs = in_turns(3, again, partial(stock.a_pass, inputs.count))
    return Target(f"Train again, {inputs.count} photos", ours, "a stock pass", theirs, 0.5)


def _starting(stock: Stock, photo: Path) -> Iterator[Target]:
    commands = [sys.executable, "-c", "import torch"], [FVLC, "--help"], [FVLC, "models"]
    theirs, *ours = in_turns(5, *(partial(run, command) for command in commands))
    for word, time in zip(("--help", "models"), ours, strict=True):
        yield Target(f"fvlc {word}", time, "import torch", theirs, 1 / 5)
    theirs, *ours = in_turns(5, stock.start, partial(run, [FVLC, "explain", photo]), time_start)
    for work, time in zip(
        ("explain, to its answer", "serve, to its first chart"), ours, strict=True
    ):
        yield Target(f"fvlc {work}", time, "loading open_clip", theirs, 1.5)
