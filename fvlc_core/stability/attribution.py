"""One concept in one photo: how much it shows, where, and how steadily."""

from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import interpolate

from fvlc_core.arrays import Floats
from fvlc_core.concepts.vocabulary import embed_concepts
from fvlc_core.data.images import Source
from fvlc_core.data.text import tidy
from fvlc_core.encoders.devices import on_device, waited_for
from fvlc_core.encoders.encoder import laid_over
from fvlc_core.errors import FvlcError
from fvlc_core.models.layers import ConceptMap, Reader
from fvlc_core.models.model import Model
from fvlc_core.models.records import Validation
from fvlc_core.stability.attacks import in_torch
from fvlc_core.stability.perturbations import Perturbation

# Three kinds that FVLC+ is fitted on, and three that it is not.
TRIED = [Perturbation(k) for k in ("noise", "blur", "brightness", "pixelation", "motion", "zoom")]


@dataclass(frozen=True, eq=False)
class OneConcept:
    """From rows of features to its scores."""

    concept_map: Reader
    place: int

    def __call__(self, features: Floats) -> Floats:
        return self.concept_map(features)[:, self.place]


def known_as(model: Model, words: str) -> str:
    """The model's spelling, if it has this concept."""
    return next((name for name in model.concepts if name.casefold() == words.casefold()), words)


def reader_of(model: Model, concept: str) -> OneConcept:
    if concept in model.concepts:
        whole, place = model.bottleneck.concept_map, model.concepts.index(concept)
        if isinstance(whole, ConceptMap):  # Then the thousands of others need not be scored.
            return OneConcept(ConceptMap(whole.weights[[place]], whole.mean), 0)
        return OneConcept(whole, place)
    direction, checkpoint = embed_concepts(model.encoder, [concept]), model.checkpoint
    adjustment = checkpoint.variants[model.variant].adjustment
    return OneConcept(adjustment.map_for_new_words(direction, checkpoint.statistics), 0)


def classes_using(model: Model, concept: str) -> dict[str, float]:
    """Their weights for it, the highest first."""
    if concept not in model.concepts:
        return {}
    weights = model.bottleneck.head.weights[:, model.concepts.index(concept)]
    return _ranked({c: w for c, w in zip(model.classes, weights.tolist(), strict=True) if w})


def highest_in(model: Model, concept: str, photos: Validation, count: int = 10) -> dict[str, float]:
    """The classes whose photos have the highest mean scores."""
    scores, shown = reader_of(model, concept)(photos.features), set(photos.labels.tolist())
    means = {model.classes[n]: float(scores[photos.labels == n].mean()) for n in shown}
    return dict(list(_ranked(means).items())[:count])


def _ranked(values: dict[str, float]) -> dict[str, float]:
    return dict(sorted(values.items(), key=lambda item: -item[1]))


@dataclass(frozen=True, eq=False, repr=False)
class ConceptAttribution:
    model: Model
    pixels: Floats
    concept: str

    def __repr__(self) -> str:
        return f"ConceptAttribution({self.concept!r}, score={self.score:.2f})"

    @waited_for
    def reader(self) -> OneConcept:
        return reader_of(self.model, self.concept)

    @waited_for
    def score(self) -> float:
        return float(self.reader(self.model.features([self.pixels]))[0])

    @waited_for
    def heat(self) -> Floats:
        """For each pixel that the model saw, from 0 to 1: Grad-CAM (Selvaraju et al. 2017)."""
        held, gradient = self.traced()
        weights = gradient.mean(dim=(2, 3), keepdim=True)
        return spread_over(laid_over((weights * held).sum(dim=1)), len(self.pixels))

    def traced(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The last layer but one, and the gradient there. The last's patches reach no answer."""
        encoder, views = self.model.encoder, self.model.views
        if not encoder.layers:
            raise FvlcError(f"{encoder.name} does not show its inner layers, so it gives no map.")
        *_, layer = encoder.layers.values()
        parts = self.reader, self.pixels[None]

        def trace() -> tuple[torch.Tensor, torch.Tensor]:
            reader, photo = (in_torch(part, encoder.device) for part in parts)
            held, gradient = layer.maps(lambda: reader(encoder.differentiable(photo, views)))
            return held.cpu(), gradient.cpu()

        return on_device(encoder.device, trace)

    @waited_for
    def perturbed(self) -> dict[str, float]:
        """Its score under each of six kinds of perturbation, at half strength."""
        images = [change.apply(self.pixels, self.model.encoder.preprocessing) for change in TRIED]
        scores = self.reader(self.model.features(images)).tolist()
        return {change.kind: score for change, score in zip(TRIED, scores, strict=True)}

    @property
    def wobble(self) -> float:
        """How far those scores are from `score`, on average."""
        return float(np.mean([abs(score - self.score) for score in self.perturbed.values()]))


def ask(model: Model, image: Source, concept: str) -> ConceptAttribution:
    """Look for any concept in a photo, whether or not it is one of the model's."""
    if not (words := tidy(concept)):
        raise FvlcError("Name a concept to look for.")
    return ConceptAttribution(model, model.pixels(image), known_as(model, words))


def spread_over(cells: torch.Tensor, side: int) -> Floats:
    smooth = interpolate(cells[None, None], side, mode="bicubic")[0, 0].cpu().numpy()
    return np.asarray((smooth - smooth.min()) / (np.ptp(smooth) or 1))
