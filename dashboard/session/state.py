"""What one visitor has chosen. It lasts across pages, whichever widgets they draw."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import streamlit as st

from fvlc_core.arrays import Floats
from fvlc_core.config import DEFAULT_MODEL
from fvlc_core.data.images import Preprocessing
from fvlc_core.errors import FvlcError
from fvlc_core.models.card import Card
from fvlc_core.models.checkpoint import Checkpoint
from fvlc_core.models.explanation import Explanation
from fvlc_core.models.model import Model
from fvlc_core.stability.attribution import ConceptAttribution, known_as
from fvlc_core.stability.comparison import Comparison, compare_variants
from fvlc_core.stability.perturbations import KINDS, Perturbation, kinds_for

from .. import pictures, text
from ..pictures import Picture
from . import models as session_models

DEFAULTS: dict[str, Any] = {
    "model": "",
    "picture": None,
    "variant": "",
    "concept": None,
    "perturbation": "noise",
    "strength": 70,
    "seed": 0,
    "lesson": 1,
}
MAX_SEED = 2**31


class NoModelError(FvlcError):
    """The visitor has to choose a model again."""

    def __init__(self, name: str, fault: str) -> None:
        super().__init__(f"The model {text.quoted(name)} {fault}. Choose a model to get answers.")


@dataclass(frozen=True)
class Choice:
    picture: Picture
    variants: dict[str, Model]
    variant: str = ""

    @property
    def subject(self) -> str:
        return subject_of(self.picture, self.model.card)

    @property
    def model(self) -> Model:
        """The variant that the visitor picked, or else the most stable."""
        *_, most_stable = self.variants.values()
        return self.variants.get(self.variant, most_stable)

    @property
    def preprocessing(self) -> Preprocessing:
        return self.picture.remaining(self.model.encoder.preprocessing)

    @cached_property
    def pixels(self) -> Floats:
        preprocessing = self.preprocessing
        return self.picture.recall(preprocessing, lambda: preprocessing.pixels(self.picture.image))

    @cached_property
    def result(self) -> Explanation:
        return self.model.explain_pixels([self.pixels])[0]

    def compared(self, perturbation: Perturbation) -> dict[str, Comparison]:
        """Every variant, before and after."""
        return self.picture.recall(
            (self.subject, *self.variants, perturbation),
            lambda: compare_variants(self.variants, self.pixels, perturbation),
            slow=KINDS[perturbation.kind].change is None,
        )

    def attributions(self, words: str) -> dict[str, ConceptAttribution]:
        """Every variant's view of one concept."""
        concept, variants = known_as(self.model, words), self.variants
        return self.picture.recall(
            (self.subject, *variants, concept),
            lambda: {
                name: ConceptAttribution(m, self.pixels, concept) for name, m in variants.items()
            },
        )


def subject_of(picture: Picture, card: Card) -> str:
    """Differs for another photo or model."""
    return picture.id + card.weights_sha256


def chosen() -> dict[str, Any]:
    values: dict[str, Any] = st.session_state.setdefault("chosen", dict(DEFAULTS))
    return values


def kept(name: str, shown: object) -> dict[str, Any]:
    """The arguments that make a widget show a value, and put what is picked in it in `chosen`."""
    if name not in st.session_state or st.session_state[name] != shown:
        st.session_state[name] = shown
    return {"key": name, "on_change": lambda: chosen().update({name: st.session_state[name]})}


def model_name() -> str:
    return str(chosen()["model"] or DEFAULT_MODEL)


def chosen_checkpoint() -> Checkpoint:
    """That of the very model that the visitor chose. No other ever answers in its place."""
    name, variant = model_name(), chosen()["variant"]
    # The same words for all three, so that they never tell whether a private model exists.
    if name not in session_models.names():
        raise NoModelError(name, "is not available: it is deleted, private or unknown here")
    checkpoint = session_models.checkpoint_of(name)
    weights = checkpoint.card.weights_sha256
    if chosen().setdefault("weights", weights) != weights:
        raise NoModelError(name, "has been replaced by another of the same name")
    if variant and variant not in checkpoint.variants:
        raise NoModelError(name, f"has no variant {text.quoted(variant)}")
    return checkpoint


def chosen_picture(card: Card) -> Picture:
    """Until the visitor picks or uploads a photo, they have the first that suits the model."""
    picture: Picture | None = chosen()["picture"]
    return picture or pictures.shipped(pictures.gallery_for(card)[0])


def current() -> Choice:
    """It waits for the model's encoder, if that is not loaded yet."""
    picture = chosen_picture(chosen_checkpoint().card)
    return Choice(picture, session_models.variants_of(model_name()), chosen()["variant"])


def perturbation_for(model: Model) -> Perturbation:
    kind, strength, seed = (chosen()[name] for name in ("perturbation", "strength", "seed"))
    kinds = kinds_for(model.card)
    return Perturbation(kind if kind in kinds else kinds[0], strength / 100, seed)
