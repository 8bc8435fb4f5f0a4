"""Time each feature beside the stock way of doing the same work: `make benchmark`.

Run it on an idle machine. Each photo is new, so no cache helps unless a row says so.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from io import BytesIO
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import TypeVar

import open_clip
import torch
from PIL import Image

import fvlc_core as fvlc
from benchmarks.pages import time_pages, time_start
from fvlc_core import settings
from fvlc_core.cli.output import print_table
from fvlc_core.encoders.clip import as_clip
from fvlc_core.encoders.weights import Pretrained
from tests.browser import FVLC, phone_photo

Input = TypeVar("Input")
Row = tuple[str, float, str, float]

GALLERY = [fvlc.read_image(path) for path in sorted((settings.assets() / "gallery").glob("*.jpg"))]
ARCHITECTURE = "ViT-B-32-quickgelu"
SMALL, PHOTOS = (640, 480), 256
_turns = count()


def new_photos(number: int, size: tuple[int, int] = SMALL) -> list[bytes]:
    turns = [next(_turns) for _ in range(number)]
    return [phone_photo(GALLERY[turn % len(GALLERY)].rotate(turn / 50), size) for turn in turns]


def seconds(work: Callable[[Input], object], inputs: Sequence[Input]) -> float:
    times = []
    for item in inputs:
        start = perf_counter()
        work(item)
        times.append(perf_counter() - start)
    return median(times)


def run(command: Sequence[object]) -> None:
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


class Stock:
    """open_clip as its README uses it."""

    def __init__(self) -> None:
        self.weights = Pretrained.named(settings.DEFAULT_ENCODER).weights()
        network, _, self.transform = open_clip.create_model_and_transforms(
            ARCHITECTURE, self.weights
        )
        self.network = network.eval().requires_grad_(False)

    def encode(self, photos: Sequence[bytes]) -> None:
        for start in range(0, len(photos), 32):
            images = [Image.open(BytesIO(photo)) for photo in photos[start : start + 32]]
            self.network.encode_image(torch.stack([self.transform(image) for image in images]))

    def embed(self, texts: Sequence[str]) -> None:
        for batch in open_clip.tokenize(list(texts)).split(128):
            self.network.encode_text(batch)


def time_python(stock: Stock) -> Iterator[Row]:
    model = fvlc.load()
    for work, (photos, size, repeats) in {
        "one small photo": (1, SMALL, 9),
        "128 small photos": (128, SMALL, 1),
        "one 12 MP JPEG": (1, (4032, 3024), 7),
    }.items():
        batches = [new_photos(photos, size) for _ in range(repeats)]
        theirs = seconds(stock.encode, batches)
        for variant in (fvlc.load(variant="base"), model):
            batches = [new_photos(photos, size) for _ in range(repeats)]
            ours = seconds(variant.explain, batches)
            yield f"Explain {work}, {variant.variant}", ours, "Pillow, open_clip", theirs
    for number, repeats in (1, 15), (32, 3):
        sets = [[fvlc.read_image(photo) for photo in new_photos(number)] for _ in range(repeats)]
        tensors = [torch.stack([stock.transform(image) for image in images]) for images in sets]
        bare = seconds(stock.network.encode_image, tensors)
        for variant in (fvlc.load(variant="base"), model):
            sets = [[fvlc.read_image(p) for p in new_photos(number)] for _ in range(repeats)]
            work = f"Explain {number} decoded, {variant.variant}"
            yield work, seconds(variant.explain, sets), "a bare open_clip pass", bare
    texts = [model.concepts[:1000]]
    yield (
        "Embed 1,000 concepts",
        seconds(as_clip(model.encoder).encode_texts, texts),
        "open_clip",
        seconds(stock.embed, texts),
    )


def time_commands(stock: Stock, scratch: Path) -> Iterator[Row]:
    photos = new_photos(PHOTOS)
    for number, photo in enumerate(photos):
        path = scratch / "photos" / str(number % len(GALLERY)) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(photo)
    (scratch / "concepts.txt").write_text("\n".join(fvlc.load().concepts[::15]), "utf-8")
    torch_import = seconds(run, [[sys.executable, "-c", "import torch"]] * 3)
    load = f"import open_clip; open_clip.create_model({ARCHITECTURE!r}, {stock.weights!r})"
    start, one_pass = (
        seconds(run, [[sys.executable, "-c", load]] * 3),
        seconds(stock.encode, [photos]),
    )
    train = [
        FVLC,
        "train",
        scratch / "photos",
        "--out",
        scratch / "model",
        "--concepts",
        scratch / "concepts.txt",
        "--overwrite",
    ]
    evaluate = [FVLC, "evaluate", scratch / "model", scratch / "photos"]
    for word in ("--help", "models"):
        yield f"fvlc {word}", seconds(run, [[FVLC, word]] * 5), "import torch", torch_import
    yield "fvlc serve, to the first chart", time_start(), "loading open_clip", start
    yield (
        "fvlc explain, one photo",
        seconds(run, [[FVLC, "explain", path]] * 3),
        "loading open_clip",
        start,
    )
    for work, command in {
        f"fvlc explain, {PHOTOS} photos": [FVLC, "explain", scratch / "photos"],
        f"fvlc train, {PHOTOS} photos": train,
        "fvlc train again": train,
        "fvlc evaluate, on its validation photos": evaluate,
        "fvlc evaluate again": evaluate,
    }.items():
        yield work, seconds(run, [command]), "loading, one pass", start + one_pass


def main() -> None:
    stock, uploads = Stock(), new_photos(7, (4032, 3024))
    with TemporaryDirectory() as scratch:
        os.environ["FVLC_HOME"] = scratch
        rows = [*time_python(stock), *time_commands(stock, Path(scratch))]
        one_photo = seconds(stock.encode, [[photo] for photo in uploads])
        rows += [
            (work, time, "Pillow, open_clip (12 MP)", one_photo)
            for work, time in time_pages(uploads, [new_photos(20), new_photos(200)]).items()
        ]
    cells = (
        [work, f"{ours:.3f}", beside, f"{theirs:.3f}", f"{ours / theirs:.2f}"]
        for work, ours, beside, theirs in rows
    )
    print_table(["Work", "Seconds", "Beside", "Seconds", "Ratio"], cells)


if __name__ == "__main__":
    main()
