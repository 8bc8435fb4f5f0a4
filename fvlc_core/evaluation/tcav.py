"""TCAV as users call it: a model, concepts by example and photos of classes in, a report out."""

import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import isnan
from pathlib import Path
from typing import TypeAlias, Unpack

import numpy as np
import scipy
import torch
from PIL import Image
from scipy.ndimage import zoom
from torch import Tensor

from fvlc_core.arrays import Floats, Indices, unit_rows
from fvlc_core.concepts.cav import fit_cavs, read_examples
from fvlc_core.data.datasets import log_report, read_dataset, without_unreadable
from fvlc_core.data.images import to_image
from fvlc_core.data.photos import SPLITS, Photo, pool
from fvlc_core.data.splits import sample
from fvlc_core.data.text import Choices
from fvlc_core.encoders.devices import on_device
from fvlc_core.encoders.pretrained import TIMM, Classifier, load_classifier
from fvlc_core.errors import FvlcError, index_of, unknown
from fvlc_core.evaluation.evaluate import in_classes
from fvlc_core.evaluation.report import Report
from fvlc_core.models.card import Measurement
from fvlc_core.models.model import Model, load
from fvlc_core.progress import in_batches
from fvlc_core.stability.attacks import in_torch

RUNS, MAX_RUNS, SHUFFLES, ALPHA = 20, 500, 199, 0.05
MIN_RANDOM = 10

SIDE, EXAMPLES = 224, 24

BATCH = 8

Pictures: TypeAlias = Sequence[Image.Image | Photo]

PER_CLASS = 50


@dataclass(frozen=True, eq=False)
class Scores:
    concept: Floats  # One for each draw of random photos that the examples were set against.
    random: Floats  # Likewise, with other random photos in place of the examples.
    p_value: float  # Of the permutation test.

    @property
    def significant(self) -> bool:
        return self.p_value <= ALPHA  # Never for NaN.

    @property
    def t_test(self) -> float:
        """The paper's p-value. All runs share their examples, so it is far too often small."""
        with warnings.catch_warnings(action="ignore"):  # It is NaN if all scores are alike.
            return float(scipy.stats.ttest_ind(self.concept, self.random, equal_var=False).pvalue)


def tcav_scores(gradients: Floats, cavs: Floats) -> Floats:
    """One for each CAV."""
    return np.asarray((gradients @ cavs.T > 0).mean(axis=0))


def score_concept(
    examples: Floats,
    random: Floats,
    gradients: Mapping[str, Floats],
    runs: int = RUNS,
    seed: int = 0,
) -> dict[str, Scores]:
    """From a layer's activations for two sets of photos, and its gradients for each class's.

    The permutation test sets the examples against all the random photos, and asks how often
    shuffling the two sets gives a CAV that the gradients follow, or oppose, as closely.
    """
    if len(random) < MIN_RANDOM or not 2 <= runs <= MAX_RUNS or seed < 0:
        raise FvlcError(
            f"TCAV takes {MIN_RANDOM} or more random photos, 2 to {MAX_RUNS} runs, and a seed "
            "of 0 or more."
        )
    rng, count, size = np.random.default_rng(seed), len(examples), len(examples) + len(random)
    drawn, own = min(count, len(random) // 2), np.arange(count)

    def sides(positive: Indices, negative: Indices) -> Floats:
        labels = np.full(size, np.nan)
        labels[positive], labels[negative] = 1, 0
        return labels

    orders = [count + rng.permutation(len(random)) for _ in range(runs)]
    whole = sides(own, np.arange(count, size))
    labels = [
        *(sides(own, order[:drawn]) for order in orders),
        *(sides(order[-drawn:], order[:drawn]) for order in orders),
        whole,
        *(rng.permutation(whole) for _ in range(SHUFFLES)),
    ]
    # A CAV lies among the photos that it is fitted on, which are far fewer than a layer's numbers.
    basis, coordinates = torch.linalg.qr(torch.tensor(np.concatenate([examples, random]).T))
    cavs = fit_cavs(coordinates.T.numpy(), np.column_stack(labels))
    real, baseline, shuffled = np.split(cavs, [runs, 2 * runs])

    def scored(rows: Floats) -> Scores:
        rows = unit_rows(rows) @ basis.numpy()
        closeness = np.abs(rows.mean(axis=0) @ shuffled.T)
        # With no gradient at all, as for a class that has no weights, there is nothing to test.
        p_value = (closeness >= closeness[0]).mean() if closeness.any() else np.nan
        return Scores(tcav_scores(rows, real), tcav_scores(rows, baseline), float(p_value))

    return {label: scored(rows) for label, rows in gradients.items()}


def _saw(values: Floats) -> Floats:
    return np.asarray(np.abs(values % 1 - 0.5))


# From places, in periods, to a pattern that is above zero where the second colour lies.
TEXTURES: dict[str, Callable[[Floats, Floats], Floats]] = {
    "striped": lambda x, y: _saw(x) - 0.25,
    "dotted": lambda x, y: 0.28 - np.hypot(_saw(x + np.floor(y) / 2), _saw(y)),
    "chequered": lambda x, y: 6 * (_saw(x / 2) - 0.25) * (_saw(y / 2) - 0.25),
    "zigzagged": lambda x, y: _saw(x + 1.5 * _saw(y / 1.5)) - 0.25,
}


def draw_texture(name: str) -> list[Image.Image]:
    """The same examples every time: in many colours, sizes and angles, and a little uneven."""
    rng = np.random.default_rng(list(name.encode()))
    return [_example(TEXTURES[name], rng) for _ in range(EXAMPLES)]


def _example(pattern: Callable[[Floats, Floats], Floats], rng: np.random.Generator) -> Image.Image:
    def swell() -> Floats:
        return np.asarray(zoom(rng.normal(size=(4, 4)), SIDE / 4, order=2))

    period, angle = rng.uniform(14, 48), rng.uniform(0, np.pi)
    rows, columns = np.mgrid[:SIDE, :SIDE]
    turned = (columns + 1j * rows + 3 * (swell() + 1j * swell())) * np.exp(1j * angle) / period
    share = (0.5 + period * pattern(turned.real, turned.imag)).clip(0, 1)[..., None]
    first, second = rng.permutation([rng.uniform(0, 0.45, 3), rng.uniform(0.55, 1, 3)])
    lit = (first + share * (second - first)) * (1 + 0.08 * swell()[..., None])
    return to_image(lit + rng.normal(0, 0.02, lit.shape))


def as_classifier(model: Model) -> Classifier:
    """Its base variant, whichever it is loaded as, since that looks at a photo once."""
    backbone, base = model.encoder, model.checkpoint.bottleneck("base")
    bottleneck = on_device(backbone.device, partial(in_torch, base, backbone.device))
    return Classifier(
        tuple(model.classes),
        lambda pixels: bottleneck.logits(backbone.differentiable(pixels, views=1)),
        backbone.layers,
        backbone.preprocessing,
        backbone.device,
    )


def usual_layer(classifier: Classifier) -> str:
    if not classifier.layers:
        raise FvlcError("This network does not show its inner layers.")
    return list(classifier.layers)[3 * len(classifier.layers) // 4]


@dataclass(frozen=True, eq=False)
class Inside:
    classifier: Classifier
    layer: str

    def __post_init__(self) -> None:
        if self.layer not in self.classifier.layers:
            raise unknown("inner layer", self.layer, self.classifier.layers)

    def activations(self, pictures: Pictures) -> Floats:
        layer, logits = self.classifier.layers[self.layer], self.classifier.logits
        return _measure_each(
            self.classifier,
            pictures,
            "Reading the layer",
            lambda pixels: layer.activations(partial(logits, pixels)),
        )

    def gradients(self, pictures: Pictures, label: str) -> Floats:
        """Of a class's logit."""
        layer, logits = self.classifier.layers[self.layer], self.classifier.logits
        place = index_of("class", label, self.classifier.classes)
        return _measure_each(
            self.classifier,
            pictures,
            "Taking gradients",
            lambda pixels: layer.gradients(lambda: logits(pixels)[:, place]),
        )


def logits_of(classifier: Classifier, pictures: Pictures) -> Floats:
    with torch.no_grad():
        return _measure_each(classifier, pictures, "Classifying", classifier.logits)


def _measure_each(
    classifier: Classifier, pictures: Pictures, task: str, measure: Callable[[Tensor], Tensor]
) -> Floats:
    def rows(pixels: Tensor) -> Floats:
        return on_device(classifier.device, lambda: measure(pixels).cpu().numpy())

    return np.concatenate([rows(pixels) for pixels in in_tensors(classifier, pictures, task)])


def in_tensors(classifier: Classifier, pictures: Pictures, task: str) -> Iterator[Tensor]:
    for batch in in_batches(pictures, BATCH, task, "photo"):
        images = (picture.read() if isinstance(picture, Photo) else picture for picture in batch)
        pixels = np.stack([classifier.preprocessing.pixels(image) for image in images])
        yield on_device(classifier.device, partial(in_torch, pixels, classifier.device))


def tcav(
    model: Model | str | os.PathLike[str],
    concepts: str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    layer: str | None = None,
    runs: int = RUNS,
    seed: int = 0,
    device: str = "auto",
    **choices: Unpack[Choices],
) -> Report:
    """One table for each concept, with a row for each class of `data`.

    `model` may be "timm:NAME", a plain ImageNet classifier. `concepts` is a folder of one
    concept's examples, or of such folders; those named "random" replace the shipped random photos.
    """
    if isinstance(model, str) and model.startswith(TIMM):
        classifier = load_classifier(model, device)
    else:
        classifier = as_classifier(model if isinstance(model, Model) else load(model, None, device))
    inside = Inside(classifier, layer or usual_layer(classifier))
    examples = read_examples(Path(concepts).expanduser(), choices.get("zip_encoding"))
    photos = _class_photos(data, classifier.classes, choices)
    gradients = {label: inside.gradients(shown, label) for label, shown in photos.items()}
    against = {name: tuple(others or pool()) for name, others in examples.negatives.items()}
    random = {others: inside.activations(others) for others in set(against.values())}
    measurements = []
    for name, shown in examples.positives.items():
        scores = score_concept(
            inside.activations(shown), random[against[name]], gradients, runs, seed
        )
        protocol = (
            f"Layer {inside.layer}, seed {seed}. {runs} CAVs of {len(shown)} examples against "
            f"draws from {len(against[name])} random photos. Spreads are standard deviations."
        )
        figures = {label: _figures(score) for label, score in scores.items()}
        count = sum(map(len, photos.values()))
        measurements.append(Measurement(f"TCAV: {name}", "Photos", count, protocol, figures))
    return Report(f"TCAV at {inside.layer}.", tuple(measurements))


def _class_photos(
    data: str | os.PathLike[str], classes: Sequence[str], choices: Choices
) -> dict[str, list[Photo]]:
    """From the last split that the data has."""
    log_report(dataset := without_unreadable(read_dataset(data, **choices)))
    if not dataset.examples:
        raise FvlcError(f"{data} needs a subfolder of photos for each class to test.")
    examples, by_class = in_classes(dataset.examples, classes), defaultdict(list)
    last = max((example.split for example in examples), key=SPLITS.index)
    for example in examples:
        if example.split == last:
            by_class[example.label].append(example.photo)
    return {label: sample(by_class[label], PER_CLASS, "tcav") for label in sorted(by_class)}


def _figures(scores: Scores) -> dict[str, float]:
    figures = {
        "tcav": scores.concept.mean(),
        "tcav_spread": scores.concept.std(ddof=1).round(9),
        "random": scores.random.mean(),
        "random_spread": scores.random.std(ddof=1).round(9),
        "p_value": scores.p_value,
        "significant": scores.significant,
        "t_test": scores.t_test,
    }
    return {name: float(f"{value:.4g}") for name, value in figures.items() if not isnan(value)}
