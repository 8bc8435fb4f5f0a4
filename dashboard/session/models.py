"""The models that one visitor can use: those that they may see, and those that they mended."""

from collections.abc import Iterable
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
from .state import MAX_MENDED, MAX_ROUNDS, Edit, Edits, Mended, visitor


@dataclass(frozen=True)
class Own:
    """Held in the visitor's session. Their tab keeps how to make it again."""

    checkpoint: Checkpoint
    validation: Validation | None

    @classmethod
    def of(cls, editor: Editor) -> Own:
        return cls(editor.checkpoint, editor.validation and editor.previewed)

    @cached_property
    def variants(self) -> dict[str, Model]:
        return model.variants_of(self.checkpoint)


def names() -> list[str]:
    return [*access.visible_models(), *visitor().mended]


def is_own(name: str) -> bool:
    return name in visitor().mended


def checkpoint_of(name: str) -> Checkpoint:
    return _own(name).checkpoint if is_own(name) else model_cache.checkpoint_of(name)


def variants_of(name: str) -> dict[str, Model]:
    return _own(name).variants if is_own(name) else model_cache.variants_of(name)


def validation_of(name: str) -> Validation | None:
    return if_kept(_own(name).validation if is_own(name) else model_cache.validation_of(name))


def may_see_photos(name: str) -> bool:
    origin = visitor().mended[name].origin if is_own(name) else name
    return origin in access.visible_models() and access.may_see_photos(origin)


def edited(editor: Editor, edits: Iterable[Edit]) -> Editor:
    for edit in edits:
        match edit.kind:
            case "fine-tune":
                editor = editor.fine_tune()
            case "set-weight":
                editor = editor.set_weight(edit.label, edit.concept, edit.weight)
            case _:
                editor = editor.prune(edit.label, edit.concept, edit.kind == "prune-normalize")
    return editor


def keep(editor: Editor, edits: Edits, source: str, called: str) -> str:
    """Keep a mended copy of the model `source` for this visitor, and return its name."""
    mended = visitor().mended
    before = mended.get(source, Mended(source, editor.original.card.weights_sha256, ()))
    if (name := f"{file_name(called)} (yours)") in mended:
        raise FvlcError(f"You already have a model called “{name}”. Choose another name.")
    if len(mended) >= MAX_MENDED:
        raise FvlcError(f"You can keep {MAX_MENDED} mended models. Delete one of them first.")
    if len(before.rounds) >= MAX_ROUNDS:
        raise FvlcError(f"A model can be mended and saved {MAX_ROUNDS} times over.")
    mended[name] = Mended(before.origin, before.weights, (*before.rounds, edits))
    _made()[name] = Own.of(editor)
    return name


def drop(name: str) -> None:
    visitor().mended.pop(name, None)
    _made().pop(name, None)


def _own(name: str) -> Own:
    if name not in _made():
        mended = visitor().mended[name]
        is_visible = mended.origin in access.visible_models()
        start = is_visible and model_cache.checkpoint_of(mended.origin)
        if not start or start.card.weights_sha256 != mended.weights:
            drop(name)
            raise FvlcError(f"“{name}” was mended from a model that is no longer here.")
        own = Own(start, if_kept(model_cache.validation_of(mended.origin)))
        for edits in mended.rounds:
            own = Own.of(edited(Editor(own.checkpoint, own.validation), edits))
        _made()[name] = own
    return _made()[name]


def _made() -> dict[str, Own]:
    made: dict[str, Own] = st.session_state.setdefault("own-models", {})
    return made
