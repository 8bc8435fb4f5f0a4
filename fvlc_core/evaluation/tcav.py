"""TCAV (Kim et al., ICML 2018): whether a class depends on a concept that is shown by example."""

import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import isnan
from numbers import Integral
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import scipy
import torch
from PIL import Image
from scipy.ndimage import zoom
from torch import Tensor

from fvlc_core.arrays import Floats, Indices, unit_rows
from fvlc_core.concepts.cav import fit_cavs, read_examples
from fvlc_core.data.datasets import log_report, without_unreadable
from fvlc_core.data.images import to_image
from fvlc_core.data.inputs import as_dataset
from fvlc_core.data.photos import SPLITS, Dataset, Photo, pool
from fvlc_core.data.splits import sample
from fvlc_core.data.text import Choices
from fvlc_core.encoders.devices import on_device
from fvlc_core.encoders.pretrained import TIMM, Classifier, load_classifier
from fvlc_core.errors import FvlcError, index_of, unknown
from fvlc_core.evaluation.evaluate import AnyModel, in_classes, opened
from fvlc_core.evaluation.report import Report
from fvlc_core.models.card import Measurement, rounded
from fvlc_core.models.model import Model, variants_of
from fvlc_core.progress import in_batches

RUNS, MAX_RUNS = 20, 500
SHUFFLES, ALPHA = 199, 0.05  # Of the permutation test.
MIN_RANDOM = 10
PER_CLASS = 50  # Photos whose gradients are taken.
BATCH = 8
SIDE, EXAMPLES = 224, 24  # Of each generated texture.

type Pictures = Sequence[Image.Image | Photo]


def tcav(
    model: AnyModel,
    concepts: str | os.PathLike[str],
    data: Any,
    *,
    layer: str | None = None,
    runs: int = RUNS,
    seed: int = 0,
    device: str = "auto",
    **choices: Unpack[Choices],
) -> Report:
    """Test how far each class depends on concepts that are shown by example (Kim et al. 2018).

    A concept's CAV v parts its examples from random photos in a layer's activations a(x). A class's
    score is the share of its photos x for which (d logit / d a(x)) . v > 0.

    Args:
        model: A name, a folder or a `Model`, whose base variant is used. "timm:NAME" is a plain
            ImageNet classifier.
        concepts: A folder of one concept's examples, or of such folders. Those named "random"
            take the place of the random photos that ship.
        data: Labelled photos of the classes to test, in any form that `train` takes.
        layer: An inner layer's name. By default, the one three quarters of the way up.
        runs: How many CAVs to fit, each against another draw of the random photos.
        seed: Makes those draws.
        device: "cpu", "cuda" or "mps". By default, a GPU if there is one.
        **choices: How to read the data, as for `train`.

    Returns:
        A table for each concept, under the key "tcav.NAME", with a row for each class.

    Example:
        >>> report = fvlc.tcav("everyday", "textures/", "photos/")
        >>> score = report["tcav.striped"].figures["cat"]["tcav"]
    """
    _check_runs(runs, seed)
    if not isinstance(concepts, str | os.PathLike):
        raise FvlcError(f"TCAV's concepts are a folder of photos, not {type(concepts).__name__}.")
    if isinstance(model, str) and model.startswith(TIMM):
        classifier = load_classifier(model, device)
    else:
        checkpoint, encoder = opened(model)
        classifier = as_classifier(variants_of(checkpoint, device, encoder)["base"])
    inside = Inside(classifier, layer or usual_layer(classifier))
    examples = read_examples(Path(concepts).expanduser(), choices.get("zip_encoding"))
    photos = _class_photos(as_dataset(data, **choices), classifier.classes)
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
        table = Measurement(f"TCAV: {name}", "Photos", count, protocol, figures, key=f"tcav.{name}")
        measurements.append(table)
    return Report(f"TCAV at {inside.layer}.", tuple(measurements))


def _check_runs(runs: int, seed: int) -> None:
    are_whole = isinstance(runs, Integral) and isinstance(seed, Integral)
    if not (are_whole and 2 <= runs <= MAX_RUNS and seed >= 0):
        raise FvlcError(f"TCAV takes 2 to {MAX_RUNS} runs, and a seed of 0 or more.")


def _class_photos(dataset: Dataset, classes: Sequence[str]) -> dict[str, list[Photo]]:
    """From the last split that the data has."""
    if dataset.features is not None:
        raise FvlcError("TCAV reads an inner layer, so it takes photos and not their features.")
    log_report(dataset := without_unreadable(dataset))
    if not dataset.examples:
        raise FvlcError("The data needs a subfolder of photos for each class to test.")
    examples, by_class = in_classes(dataset.examples, classes), defaultdict(list)
    last = max((example.split for example in examples), key=SPLITS.index)
    for example in examples:
        if example.split == last:
            by_class[example.label].append(example.photo)
    return {label: sample(by_class[label], PER_CLASS, "tcav") for label in sorted(by_class)}


def _figures(scores: Scores) -> dict[str, float]:
    figures: dict[str, Any] = {
        "tcav": scores.concept.mean(),
        "tcav_spread": scores.concept.std(ddof=1).round(9),
        "random": scores.random.mean(),
        "random_spread": scores.random.std(ddof=1).round(9),
        "p_value": scores.p_value,
        "significant": scores.significant,
        "t_test": scores.t_test,
    }
    return {name: rounded(value) for name, value in figures.items() if not isnan(value)}


@dataclass(frozen=True, eq=False)
class Scores:
    concept: Floats  # One for each draw of random photos that the examples were set against.
    random: Floats  # Likewise, with other random photos in place of the examples.
    p_value: float  # Of the permutation test.
    effect: float  # What that tests: the mean cosine of the gradients with a CAV of all the photos.
    chance: float  # The size that an effect must pass to be significant.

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
    _check_runs(runs, seed)
    if len(random) < MIN_RANDOM:
        raise FvlcError(f"TCAV takes {MIN_RANDOM} or more random photos, not {len(random)}.")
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
        closeness = np.abs(effects := rows.mean(axis=0) @ shuffled.T)
        chance = np.sort(closeness[1:])[-int(ALPHA * len(closeness))]
        # With no gradient at all, as for a class that has no weights, there is nothing to test.
        p_value = (closeness >= closeness[0]).mean() if closeness.any() else np.nan
        scores = tcav_scores(rows, real), tcav_scores(rows, baseline)
        return Scores(*scores, float(p_value), float(effects[0]), float(chance))

    return {label: scored(rows) for label, rows in gradients.items()}


def as_classifier(model: Model) -> Classifier:
    """The forward pass of its base variant, whichever it is loaded as."""
    if model.variant != "base":
        model = Model(model.to_checkpoint(), "base", model.encoder)
    encoder = model.encoder
    return Classifier(
        tuple(model.classes), model, encoder.layers, encoder.preprocessing, encoder.device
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
        index = index_of("class", label, self.classifier.classes)
        return _measure_each(
            self.classifier,
            pictures,
            "Taking gradients",
            lambda pixels: layer.gradients(lambda: logits(pixels)[:, index]),
        )


def logits_of(classifier: Classifier, pictures: Pictures) -> Floats:
    return _measure_each(classifier, pictures, "Classifying", torch.no_grad()(classifier.logits))


def _measure_each(
    classifier: Classifier, pictures: Pictures, task: str, measure: Callable[[Tensor], Tensor]
) -> Floats:
    def rows(pixels: Tensor) -> Floats:
        # A model that reads two views passes the plain ones first.
        return on_device(
            classifier.device, lambda: measure(pixels)[: len(pixels)].float().cpu().numpy()
        )

    return np.concatenate([rows(pixels) for pixels in in_tensors(classifier, pictures, task)])


def in_tensors(classifier: Classifier, pictures: Pictures, task: str) -> Iterator[Tensor]:
    for batch in in_batches(pictures, BATCH, task, "photo"):
        images = (picture.read() if isinstance(picture, Photo) else picture for picture in batch)
        pixels = np.stack([classifier.preprocessing.pixels(image) for image in images])
        channels_first = torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous()
        yield on_device(classifier.device, partial(channels_first.to, classifier.device))


def _saw(values: Floats) -> Floats:
    return np.asarray(np.abs(values % 1 - 0.5))


# From coordinates, in periods, to a pattern that is above zero where the second colour lies.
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
