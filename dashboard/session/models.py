"""The models that one visitor can use: those that they may see, and those that they mended."""

from dataclasses import dataclass
from functools import cached_property

import streamlit as st

from fvlc_core.errors import FvlcError
from fvlc_core.evaluation.editing import Editor
from fvlc_core.models import model
from fvlc_core.models.checkpoint import Checkpoint
from fvlc_core.models.model import Model
from fvlc_core.models.records import Validation, if_kept
from fvlc_core.storage import file_name

from .. import model_cache
from ..server import access

MAX_OWN = 3


@dataclass(frozen=True)
class Own:
    """Held in the visitor's session, and nowhere else."""

    checkpoint: Checkpoint
    validation: Validation | None
    origin: str  # The listed model that it comes from.

    @cached_property
    def variants(self) -> dict[str, Model]:
        return model.variants_of(self.checkpoint)


def names() -> list[str]:
    return [*access.visible_models(), *_own()]


def is_own(name: str) -> bool:
    return name in _own()


def checkpoint_of(name: str) -> Checkpoint:
    return _own()[name].checkpoint if is_own(name) else model_cache.checkpoint_of(name)


def variants_of(name: str) -> dict[str, Model]:
    return _own()[name].variants if is_own(name) else model_cache.variants_of(name)


def validation_of(name: str) -> Validation | None:
    return if_kept(_own()[name].validation if is_own(name) else model_cache.validation_of(name))


def may_see_photos(name: str) -> bool:
    origin = _origin(name)
    return origin in access.visible_models() and access.may_see_photos(origin)


def keep(editor: Editor, source: str, called: str) -> str:
    """Keep a mended copy of the model `source` for this visitor, and return its name."""
    if (name := f"{file_name(called)} (yours)") in _own():
        raise FvlcError(f"You already have a model called “{name}”. Choose another name.")
    if len(_own()) >= MAX_OWN:
        raise FvlcError(f"You can keep {MAX_OWN} mended models. Delete one of them first.")
    _own()[name] = Own(editor.checkpoint, editor.validation and editor.previewed, _origin(source))
    return name


def drop(name: str) -> None:
    _own().pop(name, None)


def _origin(name: str) -> str:
    return _own()[name].origin if is_own(name) else name


def _own() -> dict[str, Own]:
    own: dict[str, Own] = st.session_state.setdefault("own-models", {})
    return own
