"""The address as a link to what is on the page. It is read once, and rewritten at each change."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
import streamlit as st

from fvlc_core.concepts.vocabulary import retired_concepts
from fvlc_core.data.text import tidy
from fvlc_core.errors import FvlcError
from fvlc_core.stability.perturbations import kinds_for

from .. import pictures, text
from ..components.mixer import look_as_concept, sliders_for
from ..lessons.catalogue import lessons
from ..server import access
from .choice import chosen_checkpoint, current, shipped_name, subject_of
from .state import EXAMPLE, OWN, Linked, Sliders, say, visitor

FIELDS = msgspec.structs.fields(Linked)
MAX_SLIDERS, MAX_CONCEPT_LENGTH = 200, 200
# Beyond their types. A model or a variant has no stand-in: the visitor is asked to choose.
CHECKS: dict[str, Callable[[Any], bool]] = {
    "photo": lambda name: name in (OWN, EXAMPLE, *pictures.credits()),
    "concept": lambda words: len(words) <= MAX_CONCEPT_LENGTH,
    "lookup": lambda words: len(words) <= MAX_CONCEPT_LENGTH,
    "perturbation": lambda kind: kind in kinds_for(chosen_checkpoint().card),
    "lesson": lambda number: 1 <= number <= len(lessons()),
}


def follow() -> None:
    """Adopt the address that the visitor came by, and tell them what cannot be used of it."""
    state, unusable = visitor(), []
    state.weights = ""
    for field in FIELDS:
        setattr(state, field.name, field.default)
    for field in FIELDS:
        if (given := st.query_params.get(field.name)) is not None and not _set(field, given):
            unusable.append(f"{field.name} {text.quoted(given)}")
    state.concept, state.lookup = tidy(state.concept), tidy(state.lookup)
    if state.photo == OWN and not state.upload:
        state.photo = ""
        say(
            "This link was copied over someone's own photo, which stays on their device. Here is "
            "a gallery photo in its place. Ask them for theirs, and upload it."
        )
    if state.photo != OWN:
        state.sliders = Sliders()
    if settings := st.query_params.get_all("set"):
        unusable += _set_sliders(settings)
    problem = f"This link's {text.listed(unusable[:5])} cannot be used here." if unusable else ""
    named = [state.concept, state.lookup, *(setting.rpartition(":")[0] for setting in settings)]
    if notice := f"{problem} {_retired(named)}".strip():
        say(notice)
    if access.STALE in st.query_params and not access.is_owner():
        say(
            "That owner's link is stale, so you are a visitor here. The server prints a new link "
            "each time it starts."
        )


def parameters() -> dict[str, list[str]]:
    """Only what differs from a fresh visit. An upload is never among it, nor are its sliders."""
    state = visitor()
    found = {
        field.name: [value if isinstance(value, str) else str(value).lower()]
        for field in FIELDS
        if (value := getattr(state, field.name)) != field.default
    }
    with suppress(FvlcError):  # With no model, there are no sliders.
        photo = shipped_name(card := chosen_checkpoint().card)
        if state.sliders.values and photo and state.sliders.subject == subject_of(photo, card):
            values = state.sliders.values.items()
            found |= {"photo": [photo], "set": [f"{name}:{round(v, 4):g}" for name, v in values]}
    return found


def update() -> None:
    if (wanted := parameters()) != {key: st.query_params.get_all(key) for key in st.query_params}:
        st.query_params.from_dict(wanted)


def _set(field: msgspec.structs.FieldInfo, given: str) -> bool:
    with suppress(msgspec.ValidationError, FvlcError):
        value = msgspec.convert(given, field.type, strict=False)
        if field.name not in CHECKS or CHECKS[field.name](value):
            setattr(visitor(), field.name, value)
            return True
    return False


def _retired(concepts: list[str]) -> str:
    """Words for those that an earlier release of the link's model had."""
    name = visitor().model_name
    gone = [
        text.quoted(c) for c in dict.fromkeys(concepts) if c in retired_concepts().get(name, ())
    ]
    return f"“{name}” was rebuilt, and no longer has {text.listed(gone[:5])}." if gone else ""


def _set_sliders(settings: list[str]) -> list[str]:
    """Returns those that cannot be set. None can, without the photo and model that they are for."""
    try:
        choice = current()
        result = look_as_concept(choice.result)
    except FvlcError:
        return ["sliders"]
    if st.query_params.get("photo", choice.picture.name) != choice.picture.name:
        return ["sliders"]
    values, unusable, (lows, highs) = {}, [], result.limits
    for setting in settings[:MAX_SLIDERS]:
        concept, _, number = setting.rpartition(":")
        try:
            index, value = result.concepts.index(concept), float(number)
            # Another variant's slider may have gone a little further.
            if not lows[index] - 5 <= value <= highs[index] + 5:
                raise ValueError(value)
            choice.result.intervene({concept: value})
            values[concept] = value
        except ValueError, FvlcError:
            unusable.append(f"slider {text.quoted(setting)}")
    if values:
        visitor().sliders = sliders_for(choice, Sliders()).changed(values)
    return [*unusable, "last sliders"] if len(settings) > MAX_SLIDERS else unusable
