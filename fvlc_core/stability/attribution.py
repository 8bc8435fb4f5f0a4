"""One concept, the model's own or any other words: how much it shows, where, how steadily."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from fvlc_core.arrays import Floats
from fvlc_core.concepts.vocabulary import embed_concepts
from fvlc_core.data.images import Source, to_image
from fvlc_core.data.text import tidy
from fvlc_core.encoders.devices import on_device
from fvlc_core.errors import FvlcError
from fvlc_core.models import display
from fvlc_core.models.layers import ConceptLayer, Projection, as_tensor, infer
from fvlc_core.models.model import Model
from fvlc_core.models.records import Validation
from fvlc_core.stability.perturbations import Perturbation

Result = TypeVar("Result")

# Three kinds that FVLC+ is fitted on, and three that it is not.
TRIED = [Perturbation(k) for k in ("noise", "blur", "brightness", "pixelation", "motion", "zoom")]


def ask(model: Model, image: Source, concept: str) -> "ConceptAttribution":
    """Look for a concept in a photo.

    Args:
        model: From `load` or `train`.
        image: Anything that `model.preprocess` takes.
        concept: One of the model's, or any other words if its encoder reads text.

    Returns:
        Its `score`, a `heat` map (Grad-CAM, Selvaraju et al. 2017), and its `perturbed` scores.

    Example:
        >>> fvlc.ask(fvlc.load(), "assets/gallery/cat.jpg", "pointed ears").heat.shape
        (224, 224)
    """
    if not isinstance(model, Model):
        raise FvlcError("ask takes a model, a photo and a concept.")
    if not (words := tidy(concept)):
        raise FvlcError("Name a concept to look for.")
    return ConceptAttribution(model, model.pixels(image), known_as(model, words))


def known_as(model: Model, words: str) -> str:
    """The model's spelling, if it has this concept."""
    return next((name for name in model.concepts if name.casefold() == words.casefold()), words)


class waited_for(cached_property[Result]):
    """A cached property whose value takes a turn at the encoder.

    Python 3.11's has one lock for all instances, which would keep other threads from their turns.
    """

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        super().__init__(compute)
        self.lock = nullcontext()


@dataclass(frozen=True, eq=False, repr=False)
class ConceptAttribution:
    """One concept in one photo. Each part is computed when it is first read."""

    model: Model
    pixels: Floats
    concept: str

    def __repr__(self) -> str:
        return f"ConceptAttribution({self.concept!r}, score={self.score:.2f})"

    def _repr_html_(self) -> str:
        pictures = [display.picture(to_image(self.pixels), "What the model saw")]
        if not self.model.encoder.layers:
            about = "This encoder does not show its inner layers, so it gives no map."
        elif not self.heat.any():
            about = "No part of the photo stands out."
        else:
            about = "Brighter parts raise the score more. The line is round the hottest fifth."
            pictures.append(display.picture(display.with_heat(self.pixels, self.heat), "Grad-CAM"))
        return display.panel(f"{self.concept}: {self.score:z.2f}", about, *pictures)

    @waited_for
    def scorer(self) -> "OneConcept":
        return one_concept(self.model, self.concept)

    @waited_for
    def score(self) -> float:
        """Its activation."""
        return self._scores([self.pixels])[0]

    @waited_for
    def heat(self) -> Floats:
        """For each pixel that the model saw, from 0 to 1: Grad-CAM (Selvaraju et al. 2017)."""
        held, gradient = self.traced()
        maps = (gradient.mean(dim=(2, 3), keepdim=True) * held).sum(dim=1)
        return spread_over(laid_over(maps), len(self.pixels))

    def traced(self) -> tuple[Tensor, Tensor]:
        """The last layer but one, and the gradient there. The last's patches reach no answer."""
        encoder, scorer = self.model.encoder, self.scorer
        if not (layers := encoder.layers):
            raise FvlcError(f"{encoder.name} does not show its inner layers, so it gives no map.")
        *_, layer = layers.values()
        photo = as_tensor(self.pixels).movedim(-1, 0)[None]

        def scores() -> Any:
            return scorer(
                encoder.read(photo, scorer.layer.reads).to(next(scorer.parameters(), photo))
            )

        @torch.enable_grad()
        def trace() -> tuple[Tensor, Tensor]:
            held, gradient = layer.maps(scores)
            return held.cpu(), gradient.cpu()

        return on_device(encoder.device, trace)

    @waited_for
    def perturbed(self) -> dict[str, float]:
        """Its score under each of six kinds of perturbation, at half strength."""
        images = [change.apply(self.pixels, self.model.encoder.preprocessing) for change in TRIED]
        return dict(zip((change.kind for change in TRIED), self._scores(images), strict=True))

    @property
    def wobble(self) -> float:
        """How far those scores are from `score`, on average."""
        return float(np.mean([abs(score - self.score) for score in self.perturbed.values()]))

    def _scores(self, images: list[Floats]) -> list[float]:
        features = self.model.encoder.encode(images, self.scorer.layer.reads)
        return list(map(float, infer(self.scorer, features)))


def laid_over(maps: Tensor) -> Tensor:
    """The sum of one map a view, each the same way round as the photo."""
    return maps[0] + maps[1:].flip(-1).sum(dim=0)


def spread_over(cells: Tensor, side: int) -> Floats:
    smooth = interpolate(cells[None, None], side, mode="bicubic")[0, 0].cpu().numpy()
    return np.asarray((smooth - smooth.min()) / (np.ptp(smooth) or 1))


class OneConcept(nn.Module):
    """From rows of features to its scores."""

    def __init__(self, layer: ConceptLayer, index: int) -> None:
        super().__init__()
        self.layer, self.index = layer, index

    def forward(self, features: Tensor) -> Tensor:
        activations: Tensor = self.layer(features)
        return activations[:, self.index]


def one_concept(model: Model, concept: str) -> OneConcept:
    layer = model.concept_layer
    if concept in model.concepts:
        index = model.concepts.index(concept)
        if isinstance(layer, Projection):  # Then the thousands of others need not be scored.
            return OneConcept(layer.only([index]), 0)
        return OneConcept(layer, index)
    if not model.encoder.reads_text:
        raise FvlcError(
            f"{model.encoder.name} reads no text, so this model can look only for its own concepts."
        )
    direction = embed_concepts(model.encoder, [concept])
    return OneConcept(layer.for_directions(direction, model.checkpoint.statistics), 0)


def classes_using(model: Model, concept: str) -> dict[str, float]:
    """Their weights for it, the highest first."""
    if concept not in model.concepts:
        return {}
    weights = model.head.weights[:, model.concepts.index(concept)]
    return _ranked({c: w for c, w in zip(model.classes, weights.tolist(), strict=True) if w})


def highest_in(model: Model, concept: str, photos: Validation, count: int = 10) -> dict[str, float]:
    """The classes whose photos have the highest mean scores."""
    scores, shown = infer(one_concept(model, concept), photos.features), set(photos.labels.tolist())
    means = {model.classes[n]: float(scores[photos.labels == n].mean()) for n in shown}
    return dict(list(_ranked(means).items())[:count])


def _ranked(values: dict[str, float]) -> dict[str, float]:
    return dict(sorted(values.items(), key=lambda item: -item[1]))
