"""The time and accuracy of a Label-free CBM from class names, up to the most that it takes.

    python -m benchmarks.class_names [COUNT...]

The names are ImageNet's, and each is tested on its one photo in the ImageNet sample.
"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import fvlc_core as fvlc
from benchmarks.stock import seconds
from fvlc_core.cli.output import print_table
from fvlc_core.concepts.vocabulary import embed_classes
from fvlc_core.data.photos import Photo
from fvlc_core.encoders.cache import encode_all
from recipes.sources import IMAGENET
from tests.chromium import FVLC

COUNTS = (30, 100, 300, 600, 1000)


def named_photos() -> dict[str, Path]:
    photos: dict[str, Path] = {}
    for path in IMAGENET.files():
        name = path.stem.partition("_")[2].replace("_", " ").lower()
        photos[f"{name} 2" if name in photos else name] = path  # There are two cranes.
    return photos


def measure(count: int, photos: dict[str, Path], out: Path) -> list[str]:
    names = np.random.default_rng(0).permutation(list(photos))[:count].tolist()
    command = [str(FVLC), "train", "--method", "label-free", "--out", str(out), "--classes", *names]
    time = seconds(lambda: subprocess.run(command, stdout=sys.stderr, check=True))
    model = fvlc.load(out, variant="base")
    features = encode_all(model.encoder, [Photo.at(photos[name]) for name in names])
    zero_shot = features @ embed_classes(model.encoder, names).T
    accuracies = (
        f"{np.mean(logits.argmax(axis=1) == np.arange(count)):.1%}"
        for logits in (model.bottleneck.logits(features), zero_shot)
    )
    return [f"{count:,}", f"{len(model.concepts):,}", f"{time:.0f}", *accuracies]


if __name__ == "__main__":
    counts, photos = list(map(int, sys.argv[1:])) or COUNTS, named_photos()
    with TemporaryDirectory() as scratch:
        os.environ["FVLC_HOME"] = scratch
        rows = [measure(count, photos, Path(scratch, f"names-{count}")) for count in counts]
    print_table(["Names", "Concepts", "Seconds", "Base's accuracy", "Zero-shot CLIP's"], rows)
