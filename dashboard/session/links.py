"""The address as a link to what is on the page. It is read once, and rewritten at each change."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import streamlit as st

from fvlc_core.concepts.vocabulary import retired_concepts
from fvlc_core.data.text import tidy
from fvlc_core.errors import FvlcError
from fvlc_core.stability.perturbations import kinds_for

from .. import pictures, text
from ..components.mixer import edits_for, edits_of, look_as_concept
from ..lessons.catalogue import lessons
from .state import (
    DEFAULTS,
    MAX_SEED,
    NoModelError,
    chosen,
    chosen_checkpoint,
    chosen_picture,
    current,
    model_name,
    subject_of,
)

state = st.session_state

PLAIN = ("model", "variant", "concept", "perturbation", "strength", "seed", "lesson")
MAX_SLIDERS, MAX_CONCEPT_LENGTH = 200, 200


def follow() -> str:
    """Adopt the address that the visitor came by. Returns what to tell them of it."""
    if state.setdefault("followed", False):
        return ""
    state.followed, unusable = True, []
    for name, read in READERS.items():
        if name in st.query_params:
            try:
                chosen()["picture" if name == "photo" else name] = read(st.query_params[name])
            except ValueError, FvlcError:
                unusable.append(f"{name} {text.quoted(st.query_params[name])}")
    if settings := st.query_params.get_all("set"):
        unusable += _set_sliders(settings)
    problem = f"This link's {text.listed(unusable[:5])} cannot be used here." if unusable else ""
    named = [chosen()["concept"], *(setting.rpartition(":")[0] for setting in settings)]
    return f"{problem} {_retired(named)}".strip()


def _retired(concepts: list[str]) -> str:
    """Words for those that an earlier release of the link's model had."""
    name = model_name()
    gone = [
        text.quoted(c) for c in dict.fromkeys(concepts) if c in retired_concepts().get(name, ())
    ]
    return f"“{name}” was rebuilt, and no longer has {text.listed(gone[:5])}." if gone else ""


def parameters() -> dict[str, Any]:
    """Only what differs from a fresh visit. An upload is never among it, nor are its sliders."""
    found = {name: chosen()[name] for name in PLAIN if chosen()[name] != DEFAULTS[name]}
    if (picture := chosen()["picture"]) and picture.name:
        found["photo"] = picture.name
    with suppress(FvlcError):  # With no model, there are no sliders.
        picture = chosen_picture(card := chosen_checkpoint().card)
        if picture.name and (values := edits_of(subject_of(picture, card))):
            found["photo"] = picture.name
            found["set"] = [f"{concept}:{round(value, 4):g}" for concept, value in values.items()]
    return found


def update() -> None:
    wanted = {
        name: value if isinstance(value, list) else [str(value)]
        for name, value in parameters().items()
    }
    if wanted != {name: st.query_params.get_all(name) for name in st.query_params}:
        st.query_params.from_dict(wanted)


def _set_sliders(settings: list[str]) -> list[str]:
    """Returns those that cannot be set. None can, without the photo and model that they are for."""
    try:
        choice = current()
    except NoModelError:
        return ["sliders"]
    if st.query_params.get("photo", choice.picture.name) != choice.picture.name:
        return ["sliders"]
    result = look_as_concept(choice.result)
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
        edits_for(choice.subject, choice.result).apply(values)
    return [*unusable, "last sliders"] if len(settings) > MAX_SLIDERS else unusable


def _among(value: Any, allowed: Collection[Any]) -> Any:
    if value not in allowed:
        raise ValueError(value)
    return value


def _concept(words: str) -> str:
    _among(len(concept := tidy(words)), range(1, MAX_CONCEPT_LENGTH + 1))
    return concept


# In this order, since some depend on the model.
READERS: dict[str, Callable[[str], object]] = {
    # These two have no stand-in: if they cannot be used, the visitor is asked to choose.
    "model": str,
    "variant": str,
    "photo": lambda name: pictures.shipped(_among(name, pictures.credits())),
    "concept": _concept,
    "perturbation": lambda kind: _among(kind, kinds_for(chosen_checkpoint().card)),
    "strength": lambda number: _among(int(number), range(101)),
    "seed": lambda number: _among(int(number), range(MAX_SEED + 1)),
    "lesson": lambda number: _among(int(number), range(1, len(lessons()) + 1)),
}
