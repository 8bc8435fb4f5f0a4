"""One concept, the model's own or any other words: its scores, and the classes that it serves."""

from fvlc_core.arrays import Floats
from fvlc_core.concepts.embedding import embed_concepts
from fvlc_core.encoders.clip import as_clip
from fvlc_core.models.bottleneck import ConceptMap
from fvlc_core.models.model import Model
from fvlc_core.models.validation import Validation


def known_as(model: Model, words: str) -> str:
    """The model's spelling, if it has this concept."""
    return next((name for name in model.concepts if name.casefold() == words.casefold()), words)


def scores_of(model: Model, concept: str, features: Floats) -> Floats:
    if concept in model.concepts:
        return model.bottleneck.concept_map(features)[:, model.concepts.index(concept)]
    direction = embed_concepts(as_clip(model.encoder), [concept])
    return ConceptMap.along(direction, model.checkpoint.statistics)(features)[:, 0]


def classes_using(model: Model, concept: str) -> dict[str, float]:
    """Their weights for it, the highest first."""
    if concept not in model.concepts:
        return {}
    weights = model.bottleneck.head.weights[:, model.concepts.index(concept)]
    return _ranked({c: w for c, w in zip(model.classes, weights.tolist(), strict=True) if w})


def highest_in(model: Model, concept: str, photos: Validation, count: int = 10) -> dict[str, float]:
    """The classes whose photos have the highest mean scores."""
    scores, shown = scores_of(model, concept, photos.features), set(photos.labels.tolist())
    means = {model.classes[n]: float(scores[photos.labels == n].mean()) for n in shown}
    return dict(list(_ranked(means).items())[:count])


def _ranked(values: dict[str, float]) -> dict[str, float]:
    return dict(sorted(values.items(), key=lambda item: -item[1]))
