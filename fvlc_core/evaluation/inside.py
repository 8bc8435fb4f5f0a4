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
from fvlc_core.encoders.devices import fast_kernels
from fvlc_core.encoders.turns import LINE
from fvlc_core.errors import FvlcError, place_of, unknown
from fvlc_core.models.model import Model
from fvlc_core.progress import in_batches
from fvlc_core.stability.attacks import in_torch

BATCH = 8

Pictures: TypeAlias = Sequence[Image.Image | Photo]


def as_classifier(model: Model) -> Classifier:
    """Its base variant, whichever it is loaded as, since that looks at a photo once."""
    backbone = model.encoder
    bottleneck = in_torch(model.checkpoint.bottleneck("base"), backbone.device)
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
        with fast_kernels(self.classifier.device):
            return self._each(
                pictures, "Reading the layer", lambda x: layer.activations(partial(logits, x))
            )

    def gradients(self, pictures: Pictures, label: str) -> Floats:
        """Of a class's logit."""
        layer, logits = self.classifier.layers[self.layer], self.classifier.logits
        place = place_of("class", label, self.classifier.classes)
        return self._each(
            pictures, "Taking gradients", lambda x: layer.gradients(lambda: logits(x)[:, place])
        )

    def _each(self, pictures: Pictures, task: str, measure: Callable[[Tensor], Tensor]) -> Floats:
        batches = in_tensors(self.classifier, pictures, task)
        return np.concatenate([measure(pixels).cpu().numpy() for pixels in batches])


def logits_of(classifier: Classifier, pictures: Pictures) -> Floats:
    with torch.no_grad(), fast_kernels(classifier.device):
        batches = in_tensors(classifier, pictures, "Classifying")
        logits = [LINE.call(partial(classifier.logits, pixels)) for pixels in batches]
        return np.asarray(torch.cat(logits).cpu())


def in_tensors(classifier: Classifier, pictures: Pictures, task: str) -> Iterator[Tensor]:
    for batch in in_batches(pictures, BATCH, task, "photo"):
        images = (picture.read() if isinstance(picture, Photo) else picture for picture in batch)
        pixels = np.stack([classifier.preprocessing.pixels(image) for image in images])
        yield torch.tensor(pixels, device=classifier.device)
