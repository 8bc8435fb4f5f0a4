"""Does a GPU give the CPU's answers, and how much sooner? `python -m benchmarks.gpu`.

The encoder has ViT-B/32's shape and seeded random weights, so that nothing is downloaded. Name a
device to try another than the default: "cpu" checks the script itself.
"""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import open_clip
import torch

from fvlc_core import storage
from fvlc_core.arrays import Floats, unit_rows
from fvlc_core.cli.output import print_table
from fvlc_core.concepts.vocabulary import ANY_CLASS
from fvlc_core.config import Options
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.datasets import read_dataset
from fvlc_core.data.images import Preprocessing, read_image, to_image
from fvlc_core.data.photos import Dataset
from fvlc_core.encoders.devices import choose_device
from fvlc_core.encoders.encoder import VIEWS, Encoder, TextEncoder
from fvlc_core.encoders.towers import ClipTower
from fvlc_core.evaluation.tcav import Inside, as_classifier
from fvlc_core.models.checkpoint import read_checkpoint
from fvlc_core.models.layers import infer
from fvlc_core.models.model import Bottleneck, variants_of
from fvlc_core.stability.attacks import attack_pixels
from fvlc_core.stability.metrics import relative_change
from fvlc_core.stability.perturbations import Perturbation
from fvlc_core.training.methods.label_free import Taught, fit_projection
from fvlc_core.training.pipeline import fit, train_and_save
from fvlc_core.training.solvers import fit_probe
from fvlc_core.training.splits import splits_of

CPU = torch.device("cpu")
PREPROCESSING = Preprocessing(224, open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD)
SIZE = 512
CLASSES, PHOTOS_PER_CLASS = ("cat", "moose", "rocket", "windmill"), 64
CONCEPTS = [f"concept {number}" for number in range(100)]


class RandomTexts(TextEncoder):
    """A seeded direction for each text."""

    def encode(self, texts: Sequence[str]) -> Floats:
        rows = [np.random.default_rng(list(text.encode())).normal(size=SIZE) for text in texts]
        return unit_rows(np.array(rows, np.float32))


def random_encoder(device: torch.device) -> Encoder:
    torch.manual_seed(0)
    tower = ClipTower(open_clip.create_model("ViT-B-32").visual, SIZE)
    return Encoder("random", tower, PREPROCESSING, RandomTexts()).to(device)


def write_photos(folder: Path) -> None:
    for name in CLASSES:
        (folder / name).mkdir(parents=True)
        pixels = PREPROCESSING.pixels(read_image(storage.assets() / "gallery" / f"{name}.jpg"))
        for number in range(1, PHOTOS_PER_CLASS + 1):
            turned = Perturbation("rotation", number / PHOTOS_PER_CLASS).apply(
                pixels, PREPROCESSING
            )
            to_image(turned).save(folder / name / f"{number}.png")


def run_on(
    device: torch.device, dataset: Dataset, home: Path
) -> tuple[dict[str, float], dict[str, Floats]]:
    """The seconds that each piece of work takes, and its results."""
    # Features are cached by the weights, whichever device gave them.
    os.environ["FVLC_HOME"] = str(home)
    encoder, seconds = random_encoder(device), {}
    pixels = [PREPROCESSING.pixels(read_image(example.photo.path)) for example in dataset.examples]
    shown = [(image, view) for image in pixels for view in VIEWS["two-view"]]
    encoder.run(shown[: 2 * encoder.batch_size])  # Warms the kernels up.

    def timed[Result](name: str, work: Callable[[], Result]) -> Result:
        start = perf_counter()
        result = work()
        seconds[name] = perf_counter() - start
        return result

    results = {"Encode": timed("Encode", lambda: np.array(encoder.run(shown)))}
    splits = timed("Encode files", lambda: splits_of(dataset, encoder, Options()))
    results["Encode files"], folder = splits.train.features, home / "model"
    words = {ANY_CLASS: CONCEPTS}
    train = partial(train_and_save, dataset, words, encoder, Options(), folder, overwrite=False)
    timed("Train, then read base on the CPU", train)
    checkpoint = read_checkpoint(folder)
    for name, model in variants_of(checkpoint, encoder=random_encoder(CPU)).items():
        activations = model.bottleneck.activations(model.features(pixels))
        results[f"Train, then read {name} on the CPU"] = activations
    results["The head's logits"] = infer(checkpoint.head, activations)
    *_, model = variants_of(checkpoint, encoder=encoder).values()
    attacked = timed("Attack", lambda: attack_pixels(model, pixels[:4], 1 / 255, seed=0))
    clean, moved = (
        model.bottleneck.activations(model.features(x)) for x in (pixels[:4], list(attacked))
    )
    results["Attack"] = relative_change(clean, moved)
    taught, held_out = (
        Taught(samples.features, samples.features[:, :50])
        for samples in (splits.train, splits.validation)
    )
    start = RandomTexts().encode(CONCEPTS[:50])
    results["Projection scores"] = fit_projection(taught, held_out, start, device)[1]
    probe = fit_probe(splits.train, splits.validation, len(CLASSES))
    results["Probe"] = infer(probe, splits.validation.features)
    labels = ConceptLabels("abcd", CLASSES, np.eye(4, dtype=np.float32), by_class=True)
    for method in ("cbm-joint", "cem", "pcbm-h"):
        fitted = timed(method, partial(fit, splits, labels, Options.of(method=method)))
        results[method] = Bottleneck.of(fitted, "base").logits(splits.validation.features)
    grounded = timed("grounded", partial(fit, splits, words, Options.of("grounded")))
    *_, steadiest = variants_of(grounded, encoder=encoder).values()
    # With random weights few concepts are visible, so their evidence says more.
    results["grounded"] = steadiest.features(pixels[:32])
    inside = Inside(as_classifier(model), "block9")
    results["TCAV's gradients"] = inside.gradients(splits.validation.photos[:8], CLASSES[0])
    with little_memory(device):
        results["Encode in little memory"] = np.array(encoder.run(shown))
    print(f"In little memory, {device} ends with batches of {encoder.batch_size}.")
    return seconds, results


@contextmanager
def little_memory(device: torch.device) -> Iterator[None]:
    """Leave this process 200 MB more of a GPU than it holds."""
    if device.type != "cuda":
        yield
        return
    torch.cuda.empty_cache()
    _, total = torch.cuda.mem_get_info()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2e8) / total)
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)


def main() -> None:
    gpu = choose_device(*sys.argv[1:])
    if gpu == CPU and not sys.argv[1:]:
        raise SystemExit("This machine has no GPU.")
    with TemporaryDirectory() as scratch:
        write_photos(Path(scratch, "photos"))
        dataset = read_dataset(Path(scratch, "photos"))
        slow, expected = run_on(CPU, dataset, Path(scratch, "first"))
        fast, got = run_on(gpu, dataset, Path(scratch, "second"))
    rows = (
        [
            name,
            f"{np.linalg.norm(got[name] - values) / np.linalg.norm(values):.1e}",
            f"{fast[name] / slow[name]:.3f}" if name in slow else "",
        ]
        for name, values in expected.items()
    )
    print_table(["Work", "Relative difference from the CPU", "Time, as a share of the CPU's"], rows)


if __name__ == "__main__":
    main()
