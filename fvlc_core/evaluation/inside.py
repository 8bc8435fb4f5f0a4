"""Looking inside a classifier, at one layer."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fvlc_core.arrays import Floats
from fvlc_core.data.photos import Photo
from fvlc_core.encoders.catalogue import Classifier
from fvlc_core.encoders.devices import on_device
from fvlc_core.errors import FvlcError, place_of, unknown
from fvlc_core.models.model import Model
from fvlc_core.progress import in_batches
from fvlc_core.stability.attacks import in_torch

BATCH = 8

Pictures: TypeAlias = Sequence[Image.Image | Photo]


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
        place = place_of("class", label, self.classifier.classes)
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
