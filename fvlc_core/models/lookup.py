"""One concept, the model's own or any other words: its scores, and the classes that it serves."""

from dataclasses import dataclass

from fvlc_core.arrays import Floats
from fvlc_core.concepts.embedding import embed_concepts
from fvlc_core.encoders.clip import as_clip
from fvlc_core.models.bottleneck import ConceptMap, Reader
from fvlc_core.models.model import Model
from fvlc_core.models.validation import Validation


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
    direction, checkpoint = embed_concepts(as_clip(model.encoder), [concept]), model.checkpoint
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
