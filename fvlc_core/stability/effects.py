"""What any perturbation does to a model's activations, wherever in the model it strikes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

from fvlc_core.arrays import Floats
from fvlc_core.concepts.embedding import embed_concepts
from fvlc_core.encoders.clip import Encoder, as_clip
from fvlc_core.errors import FvlcError
from fvlc_core.models.bottleneck import Reading
from fvlc_core.models.card import Card
from fvlc_core.models.checkpoint import Checkpoint
from fvlc_core.models.model import Model
from fvlc_core.stability.attacks import attack_concepts, attack_features, attack_pixels
from fvlc_core.stability.perturbations import KINDS, Perturbation
from fvlc_core.stability.words import jitter, swap_words

ON_WORDS = ("wp1", "wp2")


def kinds_for(card: Card) -> list[str]:
    """The perturbations that can reach a model."""
    return [kind for kind in KINDS if card.taught_by == "words" or kind not in ON_WORDS]


def perturb_pixels(
    model: Model, images: Sequence[Floats], perturbation: Perturbation
) -> Sequence[Floats]:
    """The images as the model then gets them. A perturbation inside the model leaves them be."""
    if perturbation.kind == "attack" and perturbation.strength:
        return list(attack_pixels(model, images, perturbation.amount, perturbation.seed))
    return [perturbation.apply(pixels, model.encoder.preprocessing) for pixels in images]


def perturb_model(model: Model, features: Floats, perturbation: Perturbation) -> Reading:
    """How rows of features are read. A perturbation of pixels leaves the model be."""
    if perturbation.kind not in kinds_for(model.card):
        raise FvlcError(
            f"{KINDS[perturbation.kind].title} changes the concepts' words, but this model learned "
            f"its concepts from {model.card.taught_by}."
        )
    if perturbation.kind in INSIDE and perturbation.strength:
        return INSIDE[perturbation.kind](model, features, perturbation.amount, perturbation.seed)
    return model.bottleneck.read(features)


def swapped_concepts(concepts: Sequence[str], perturbation: Perturbation) -> dict[str, str]:
    """Each concept that the perturbation rewords, and its new wording."""
    if perturbation.kind != "wp1":
        return {}
    reworded = swap_words(concepts, perturbation.amount, perturbation.seed)
    return {old: new for old, new in zip(concepts, reworded, strict=True) if old != new}


def _wp1(model: Model, features: Floats, share: float, seed: int) -> Reading:
    return _along(_reworded(model.checkpoint, as_clip(model.encoder), share, seed), model, features)


def _wp2(model: Model, features: Floats, deviation: float, seed: int) -> Reading:
    return _along(jitter(model.checkpoint.directions, deviation, seed), model, features)


def _rho(model: Model, features: Floats, radius: float, seed: int) -> Reading:
    return model.bottleneck.read(attack_features(model, features, radius, seed))


def _delta(model: Model, features: Floats, radius: float, seed: int) -> Reading:
    head, activations = model.bottleneck.decider(features), model.bottleneck.concept_map(features)
    pushed = attack_concepts(head, activations, radius, seed)
    return Reading(features, pushed.clip(0, 1) if model.bottleneck.gives_probabilities else pushed)


def _along(directions: Floats, model: Model, features: Floats) -> Reading:
    checkpoint = replace(model.checkpoint, directions=directions)
    return checkpoint.bottleneck(model.variant).read(features)


@lru_cache(maxsize=8)
def _reworded(checkpoint: Checkpoint, encoder: Encoder, share: float, seed: int) -> Floats:
    """The directions after a swap, which all the variants share."""
    concepts, directions = checkpoint.card.concepts, checkpoint.directions.copy()
    reworded = swap_words(concepts, share, seed)
    if changed := [i for i, concept in enumerate(concepts) if concept != reworded[i]]:
        directions[changed] = embed_concepts(encoder, [reworded[i] for i in changed])
    return directions


INSIDE: dict[str, Callable[[Model, Floats, float, int], Reading]] = {
    "wp1": _wp1,
    "wp2": _wp2,
    "rho": _rho,
    "delta": _delta,
}
