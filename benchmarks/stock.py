"""The yardsticks: open_clip as its README uses it, and a clock."""

import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from io import BytesIO
from statistics import median
from time import perf_counter

import open_clip
import torch
from PIL import Image

from benchmarks.inputs import new_photo
from fvlc_core import config
from fvlc_core.encoders.pretrained import weights_of

ARCHITECTURES = {
    config.DEFAULT_ENCODER: "ViT-B-32-quickgelu",
    config.GROUNDED_ENCODER: "ViT-B-16-SigLIP",
}
# A shipped model on the encoder that every method but the grounded one uses.
LABEL_FREE_MODEL = "cifar100"


def seconds(work: Callable[[], object]) -> float:
    start = perf_counter()
    work()
    return perf_counter() - start


def usual_seconds(work: Callable[..., object], inputs: Iterable[object]) -> float:
    return median(seconds(partial(work, item)) for item in inputs)


def in_turns(repeats: int, *timers: Callable[[], float]) -> list[float]:
    """Each one's median. They take turns, as a shared machine's speed drifts."""
    rounds = [[timer() for timer in timers] for _ in range(repeats)]
    return [median(times) for times in zip(*rounds, strict=True)]


def run(command: Sequence[object]) -> float:
    return seconds(
        partial(subprocess.run, list(map(str, command)), check=True, capture_output=True)
    )


class Stock:
    def __init__(self, encoder: str = config.DEFAULT_ENCODER) -> None:
        self.architecture, self.weights = ARCHITECTURES[encoder], weights_of(encoder)
        network, _, self.transform = open_clip.create_model_and_transforms(
            self.architecture, self.weights
        )
        self.network = network.eval().requires_grad_(False)

    def encode(self, photos: Sequence[bytes]) -> None:
        for start in range(0, len(photos), 32):
            images = [Image.open(BytesIO(photo)) for photo in photos[start : start + 32]]
            self.network.encode_image(torch.stack([self.transform(image) for image in images]))

    def embed(self, texts: Sequence[str]) -> None:
        for batch in open_clip.get_tokenizer(self.architecture)(list(texts)).split(128):
            self.network.encode_text(batch)

    def a_pass(self, count: int) -> float:
        """Seconds to decode and encode so many small photos, timed now on at most 96."""
        photos = [new_photo() for _ in range(min(count, 96))]
        return seconds(partial(self.encode, photos)) * count / len(photos)

    def start(self) -> float:
        """Seconds to import open_clip and load its weights."""
        program = f"import open_clip; open_clip.create_model{self.architecture, self.weights}"
        return run([sys.executable, "-c", program])
