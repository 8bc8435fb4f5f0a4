"""Training's costs, each beside a yardstick from the same run: `python -m benchmarks.training`.

Name some of the parts to run only those. All of them take about an hour on two idle cores, and
need the data sets of `recipes/`.
"""

import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import torch
from glm_saga.elasticnet import IndexedTensorDataset, glm_saga
from torch.utils.data import DataLoader

import fvlc_core as fvlc
from benchmarks.stock import LABEL_FREE_MODEL, Stock, seconds
from fvlc_core import storage
from fvlc_core.arrays import Floats
from fvlc_core.cli.output import print_table
from fvlc_core.concepts.vocabulary import embed_concepts, read_concepts
from fvlc_core.data.photos import Example, Photo
from fvlc_core.data.splits import sample_classes
from fvlc_core.encoders.cache import encode_all
from fvlc_core.encoders.samples import Samples
from fvlc_core.models.layers import FeatureStatistics, Head, Projection, as_array, infer
from fvlc_core.stability.metrics import relative_change
from fvlc_core.training.solvers import ElasticNet, activations_of, fit_head, targets_for
from recipes.sources import CALTECH, CIFAR100, INTEL, LABEL_FREE, Source
from tests.chromium import FVLC

Row = tuple[str, str]

SAGA_EPOCHS = 1000


def drawn(source: Source, inside: str, count: int, classes: int | None = None) -> list[Example]:
    paths = source.files(inside)
    names = sorted({path.parent.name for path in paths})[-(classes or 0) :]
    examples = [
        Example(Photo.at(p), p.parent.name, "train") for p in paths if p.parent.name in names
    ]
    return sample_classes(examples, count)


def head(_: Path) -> Iterator[Row]:
    """Label-free CBM's own problem and solver settings: signed weights, and its 892 concepts."""
    encoder, net = fvlc.load(LABEL_FREE_MODEL).encoder, ElasticNet(non_negative=False)
    examples = drawn(CIFAR100, "train", 5000)
    train = Samples.of(encoder, examples, sorted({example.label for example in examples}))
    concepts = read_concepts(LABEL_FREE.folder("data/concept_sets/cifar100_filtered.txt"))
    statistics = FeatureStatistics.of(train.features)
    projection = Projection.along(embed_concepts(encoder, concepts), statistics)
    activations = torch.tensor(infer(projection, train.features), dtype=torch.float32)
    labels, allowed = torch.tensor(train.labels), np.ones((100, len(concepts)), bool)

    def objective(fitted: Head) -> float:
        logits = torch.tensor(infer(fitted, activations.numpy()))
        loss = torch.nn.functional.cross_entropy(logits, labels)
        return float(loss) + net.penalty(torch.tensor(fitted.weights))

    start = perf_counter()
    targets = targets_for(train.labels, 100)
    ours = fit_head(
        activations_of(projection, train.features), targets, allowed, net, encoder.device
    )
    our_time, layer = perf_counter() - start, torch.nn.Linear(len(concepts), 100)
    for parameter in layer.parameters():
        parameter.data.zero_()
    torch.manual_seed(0)
    loader = DataLoader(IndexedTensorDataset(activations, labels), 256, shuffle=True)
    start = perf_counter()
    with redirect_stdout(sys.stderr):
        [theirs] = glm_saga(
            *(layer, loader, 0.1, SAGA_EPOCHS, net.l1_ratio),
            k=1,
            epsilon=1,
            do_zero=False,
            metadata={"max_reg": {"nongrouped": net.strength}},
            n_ex=len(labels),
            n_classes=100,
        )["path"]
    their_time = perf_counter() - start
    saga = Head(theirs["weight"].numpy(), theirs["bias"].numpy())
    yield (
        f"Head, {len(concepts)} concepts: seconds, ours and glm_saga's",
        f"{our_time:.1f}, {their_time:.0f}",
    )
    yield "Head: times faster", f"{their_time / our_time:.0f}"
    yield "Head: objective, ours and glm_saga's", f"{objective(ours):.4f}, {objective(saga):.4f}"


def photos_to_variants(scratch: Path, examples: Sequence[Example]) -> Iterator[Row]:
    folder, photos = scratch / "photos", [example.photo for example in examples]
    for number, example in enumerate(examples):
        (folder / example.label).mkdir(parents=True, exist_ok=True)
        (folder / example.label / str(number)).symlink_to(example.photo.path)
    encoder, stock = fvlc.load(LABEL_FREE_MODEL).encoder, Stock()
    # Both bare passes are timed on at most 1,000 of the photos, and scaled.
    some = photos[:: max(1, len(photos) // 1000)]
    scale = len(photos) / len(some)
    theirs = scale * seconds(lambda: stock.encode([photo.path.read_bytes() for photo in some]))
    ours = scale * seconds(lambda: encode_all(encoder, some))
    (scratch / "features.sqlite").unlink()
    new = fvlc.load("cifar10").concepts
    times = {
        "train": seconds(lambda: fvlc.train(folder, scratch / "first", "label-free")),
        "again with new concepts": seconds(
            lambda: fvlc.train(folder, scratch / "again", "label-free", new)
        ),
    }
    for work, time in times.items():
        ratios = f"{time:.0f} s: {time / theirs:.2f} of open_clip's pass, {time / ours:.2f} of ours"
        yield f"{len(photos):,} photos, {work}", ratios


def small(scratch: Path) -> Iterator[Row]:
    return photos_to_variants(scratch, drawn(CALTECH, "101_ObjectCategories", 500, classes=20))


def large(scratch: Path) -> Iterator[Row]:
    return photos_to_variants(scratch, drawn(INTEL, "datasets/seg_train", 10_000))


def memory(scratch: Path) -> Iterator[Row]:
    command = [FVLC, "train", CIFAR100.folder(), "--out", scratch / "model"]
    process = subprocess.Popen(list(map(str, command)), stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("Training failed.")
    yield "All of CIFAR-100: peak memory", f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB"


def precision(_: Path) -> Iterator[Row]:
    """What half precision would do to the real encoder's activations, tried on the CPU."""
    model = fvlc.load(LABEL_FREE_MODEL, "base")
    pixels = torch.stack(list(map(model.preprocess, storage.assets().glob("gallery/*.jpg"))))

    def activations(kind: torch.dtype | None = None) -> Floats:
        with torch.autocast("cpu", kind, enabled=kind is not None):
            features = model.encode(pixels)
        return model.bottleneck.activations(as_array(features))

    exact = activations()
    for kind in (torch.float16, torch.bfloat16):
        rounded = activations(kind)
        tcpc, worst = relative_change(exact, rounded).mean(), np.abs(rounded - exact).max()
        yield f"{kind}: TCPC, and the largest change", f"{tcpc:.4f}, {worst:.3f}"


PARTS = {part.__name__: part for part in (precision, head, small, large, memory)}


def main() -> None:
    for name in sys.argv[1:] or PARTS:
        with TemporaryDirectory() as scratch:
            os.environ["FVLC_HOME"] = scratch
            print_table([name.capitalize(), ""], list(PARTS[name](Path(scratch))))


if __name__ == "__main__":
    main()
