"""The model and the photo that a visitor's state stands for."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import cast

import streamlit as st

from fvlc_core.arrays import Floats
from fvlc_core.data.images import Preprocessing
from fvlc_core.data.photos import Photo
from fvlc_core.errors import FvlcError, ImageError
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
from .photos import tray
from .state import EXAMPLE, OWN, Visitor, visitor

CHECKED = "checked-model"


class NoModelError(FvlcError):
    """The visitor has to choose a model again."""

    def __init__(self, name: str, fault: str) -> None:
        super().__init__(f"The model {text.quoted(name)} {fault}. Choose a model to get answers.")


class NoPhotoError(FvlcError):
    """No photo here is of this model's kind, so the visitor has to bring one."""

    def __init__(self, classes: Sequence[str]) -> None:
        named = text.listed([text.quoted(name) for name in classes[:3]])
        super().__init__(f"It knows {text.count(len(classes), 'class')}, such as {named}.")


def subject_of(photo_id: str, card: Card) -> str:
    """Differs for another photo or model."""
    return photo_id + card.weights_sha256


@dataclass(frozen=True)
class Choice:
    picture: Picture
    variants: dict[str, Model]
    variant: str = ""

    @property
    def subject(self) -> str:
        return subject_of(self.picture.id, self.model.card)

    @property
    def model(self) -> Model:
        """The variant that the visitor picked, or else the most stable."""
        *_, most_stable = self.variants.values()
        return self.variants.get(self.variant, most_stable)

    @property
    def preprocessing(self) -> Preprocessing:
        return self.model.encoder.preprocessing

    @cached_property
    def pixels(self) -> Floats:
        preprocessing = self.preprocessing
        return self.picture.recall(preprocessing, lambda: preprocessing.pixels(self.picture.image))

    @cached_property
    def result(self) -> Explanation:
        return self.picture.recall(
            (self.subject, self.model.variant), lambda: self.model.explain_pixels([self.pixels])[0]
        )

    def corrections(self, state: Visitor) -> dict[str, float]:
        return state.sliders.values if state.sliders.subject == self.subject else {}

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


def chosen_checkpoint() -> Checkpoint:
    """That of the very model that the visitor chose. No other ever answers in its place."""
    state = visitor()
    asked, checkpoint = st.session_state.get(CHECKED, (None, None))
    if asked != (state.model, state.variant, state.weights):
        checkpoint = _checked(state)
        st.session_state[CHECKED] = (state.model, state.variant, state.weights), checkpoint
    return cast(Checkpoint, checkpoint)


def check_anew() -> None:
    """At the start of each run, since a model may have gone since the last."""
    st.session_state.pop(CHECKED, None)


def _checked(state: Visitor) -> Checkpoint:
    name = state.model_name
    # The same words for all three, so that they never tell whether a private model exists.
    if name not in session_models.names():
        raise NoModelError(name, "is not available: it is deleted, private or unknown here")
    checkpoint = session_models.checkpoint_of(name)
    state.weights = state.weights or checkpoint.card.weights_sha256
    if state.weights != checkpoint.card.weights_sha256:
        raise NoModelError(name, "has been replaced by another of the same name")
    if state.variant and state.variant not in checkpoint.variants:
        raise NoModelError(name, f"has no variant {text.quoted(state.variant)}")
    return checkpoint


def shipped_name(card: Card) -> str:
    """The shipped photo on show, if any. It is the first that suits the model until they pick."""
    photo = visitor().photo
    if photo == OWN or (photo == EXAMPLE and not card.gallery):
        return ""
    return photo if photo in pictures.credits() else pictures.gallery_for(card)[0]


def current() -> Choice:
    """It waits for the model's encoder, if that is not loaded yet."""
    state, card = visitor(), chosen_checkpoint().card
    if name := shipped_name(card):
        picture = pictures.shipped(name)
    elif state.photo == OWN and state.upload:
        picture = tray().picture(state.upload)
    else:
        picture = _example_for(state.model_name, card)
    return Choice(picture, session_models.variants_of(state.model_name), state.variant)


def perturbation_for(state: Visitor, model: Model) -> Perturbation:
    kinds = kinds_for(model.card)
    kind = state.perturbation if state.perturbation in kinds else kinds[0]
    return Perturbation(kind, state.strength / 100, state.seed)


def _example_for(name: str, card: Card) -> Picture:
    if session_models.may_see_photos(name) and (validation := session_models.validation_of(name)):
        with suppress(ImageError):  # It may be gone.
            if validation.photos[0].path.is_file():
                return _example(validation.photos[0])
    raise NoPhotoError(card.classes)


@lru_cache(maxsize=4)
def _example(photo: Photo) -> Picture:
    return Picture(photo.read(), photo.digest, "One of its validation photos")
