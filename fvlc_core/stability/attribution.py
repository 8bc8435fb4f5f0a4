"""One concept, the model's own or any other words: how much it shows, where, how steadily."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fvlc_core.arrays import Floats, top_indices, unit_rows
from fvlc_core.concepts.vocabulary import embed_concepts
from fvlc_core.data.images import Source, to_image
from fvlc_core.data.text import tidy
from fvlc_core.encoders.devices import on_device
from fvlc_core.encoders.encoder import reads_patches
from fvlc_core.errors import FvlcError
from fvlc_core.models import display
from fvlc_core.models.explanation import Explanation
from fvlc_core.models.grounding import Grounded
from fvlc_core.models.layers import ConceptLayer, Projection, as_array, as_tensor, infer, tensor_for
from fvlc_core.models.model import Model
from fvlc_core.models.records import Validation
from fvlc_core.stability.perturbations import Perturbation

# Three kinds that FVLC+ is fitted on, and three that it is not.
TRIED = [Perturbation(k) for k in ("noise", "blur", "brightness", "pixelation", "motion", "zoom")]


def ask(model: Model, image: Source, concept: str) -> ConceptAttribution:
    """Look for a concept in a photo.

    Args:
        model: From `load` or `train`.
        image: Anything that `model.preprocess` takes.
        concept: One of the model's, or any other words if its encoder reads text.

    Returns:
        Its `score`, a `heat` map, and its `perturbed` scores. A grounded concept's map is where it
        was read, and is blank if it is not visible. Any other's is Grad-CAM's.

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
        if not (self.is_grounded or self.model.encoder.layers):
            about = "This encoder does not show its inner layers, so it gives no map."
        elif not self.heat.any():
            about = "It is not visible." if self.is_grounded else "No part of the photo stands out."
        else:
            about = "Brighter parts raise the score more. The line is round the hottest."
            caption = "Its place" if self.is_grounded else "Grad-CAM"
            pictures.append(display.picture(display.with_heat(self.pixels, self.heat), caption))
        return display.panel(f"{self.concept}: {self.score:z.2f}", about, *pictures)

    @property
    def is_grounded(self) -> bool:
        return self.model.bottleneck.is_grounded

    @cached_property
    def scorer(self) -> OneConcept:
        return one_concept(self.model, self.concept)

    @cached_property
    def score(self) -> float:
        """Its activation."""
        return self._scores([self.pixels])[0]

    @cached_property
    def heat(self) -> Floats:
        """For each pixel that the model saw, from 0 to 1."""
        if isinstance(layer := self.scorer.layer, Grounded):
            _, [maps] = layer.maps(self.model.encoder.encode([self.pixels], layer.reads))
            return display.spread_over(maps[self.scorer.index], len(self.pixels))
        # Grad-CAM (Selvaraju et al. 2017).
        held, gradient = self.traced()
        maps = (gradient.mean(dim=(2, 3), keepdim=True) * held).sum(dim=1)
        cells = laid_over(maps).numpy()
        return display.spread_over(cells - cells.min(), len(self.pixels))

    def traced(self) -> tuple[Tensor, Tensor]:
        """The last layer but one, and the gradient there. The last's patches reach no answer."""
        encoder, scorer = self.model.encoder, self.scorer
        if not (layers := encoder.layers):
            raise FvlcError(f"{encoder.name} does not show its inner layers, so it gives no map.")
        *_, layer = layers.values()
        photo = as_tensor(self.pixels).movedim(-1, 0)[None]

        def scores() -> Any:
            read = encoder.read(photo, scorer.layer.reads).to(next(scorer.parameters(), photo))
            return scorer(scorer.layer.summarise(read))

        @torch.enable_grad()
        def trace() -> tuple[Tensor, Tensor]:
            held, gradient = layer.maps(scores)
            return held.cpu(), gradient.cpu()

        return on_device(encoder.device, trace)

    @cached_property
    def perturbed(self) -> dict[str, float]:
        """Its score under each of six kinds of perturbation, at half strength."""
        images = [change.apply(self.pixels, self.model.encoder.preprocessing) for change in TRIED]
        return dict(zip((change.kind for change in TRIED), self._scores(images), strict=True))

    @property
    def wobble(self) -> float:
        """How far those scores are from `score`, on average."""
        return float(np.mean([abs(score - self.score) for score in self.perturbed.values()]))

    def _scores(self, images: list[Floats]) -> list[float]:
        layer = self.scorer.layer
        features = layer.summaries(self.model.encoder.encode(images, layer.reads))
        return list(map(float, infer(self.scorer, features)))


def laid_over(maps: Tensor) -> Tensor:
    """The sum of one map a view, each the same way round as the photo."""
    return maps[0] + maps[1:].flip(-1).sum(dim=0)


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
    if isinstance(layer, Grounded):
        return OneConcept(layer.for_concepts(model.encoder, [concept]), 0)
    direction = embed_concepts(model.encoder, [concept])
    return OneConcept(layer.for_directions(direction, model.checkpoint.statistics), 0)


def whole_photo_concepts(model: Model, result: Explanation, k: int) -> dict[str, float]:
    """The top k of a grounded model's concepts, had they been read from the photo as a whole."""
    layer = model.concept_layer
    assert isinstance(layer, Grounded)
    words = unit_rows(embed_concepts(model.encoder, model.concepts).astype(np.float32))
    with torch.no_grad():
        pooled = tensor_for(layer, result.features[None, : model.encoder.size])
        [scores] = as_array(layer.whole_photo(pooled, tensor_for(layer, words)))
    return {model.concepts[index]: float(scores[index]) for index in top_indices(scores, k)}


def classes_using(model: Model, concept: str) -> dict[str, float]:
    """Their weights for it, the highest first."""
    if concept not in model.concepts:
        return {}
    weights = model.head.weights[:, model.concepts.index(concept)]
    return _ranked({c: w for c, w in zip(model.classes, weights.tolist(), strict=True) if w})


def highest_in(model: Model, concept: str, photos: Validation, count: int = 10) -> dict[str, float]:
    """The classes whose photos have the highest mean scores."""
    if concept not in model.concepts and reads_patches(model.reads):
        return {}  # The photos' patches are not kept.
    scores, shown = infer(one_concept(model, concept), photos.features), set(photos.labels.tolist())
    means = {model.classes[n]: float(scores[photos.labels == n].mean()) for n in shown}
    return dict(list(_ranked(means).items())[:count])


def _ranked(values: dict[str, float]) -> dict[str, float]:
    return dict(sorted(values.items(), key=lambda item: -item[1]))
