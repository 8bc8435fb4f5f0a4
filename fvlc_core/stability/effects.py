"""What any perturbation does to a model's activations, wherever in the model it strikes."""

from collections.abc import Sequence

from fvlc_core.arrays import Floats
from fvlc_core.errors import FvlcError
from fvlc_core.models.bottleneck import Reading
from fvlc_core.models.card import Card
from fvlc_core.models.model import Model
from fvlc_core.stability.perturbations import KINDS, Perturbation


def kinds_for(card: Card) -> list[str]:
    """The perturbations that can reach a model."""
    return [name for name in KINDS if card.taught_by == "words" or not KINDS[name].needs_words]


def perturb_pixels(
    model: Model, images: Sequence[Floats], perturbation: Perturbation
) -> Sequence[Floats]:
    """The images as the model then gets them. A perturbation inside the model leaves them be."""
    if (attack := KINDS[perturbation.kind].attack) and perturbation.strength:
        return list(attack(model, images, perturbation.amount, perturbation.seed))
    return [perturbation.apply(pixels, model.encoder.preprocessing) for pixels in images]


def perturb_model(model: Model, features: Floats, perturbation: Perturbation) -> Reading:
    """How rows of features are read. A perturbation of pixels leaves the model be."""
    if perturbation.kind not in kinds_for(model.card):
        raise FvlcError(
            f"{KINDS[perturbation.kind].title} changes the concepts' words, but this model learned "
            f"its concepts from {model.card.taught_by}."
        )
    if (inside := KINDS[perturbation.kind].inside) and perturbation.strength:
        return inside(model, features, perturbation.amount, perturbation.seed)
    return model.bottleneck.read(features)


def swapped_concepts(concepts: Sequence[str], perturbation: Perturbation) -> dict[str, str]:
    """Each concept that the perturbation rewords, and its new wording."""
    if not (reword := KINDS[perturbation.kind].reword):
        return {}
    reworded = reword(concepts, perturbation.amount, perturbation.seed)
    return {old: new for old, new in zip(concepts, reworded, strict=True) if old != new}
