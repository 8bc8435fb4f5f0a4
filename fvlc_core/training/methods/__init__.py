"""The methods. Each module here is one, named after its file, and describes it in its `METHOD`.

They import torch, so each is loaded only when it is asked for.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fvlc_core.config import SETTINGS, Options, Setting, Supervision
from fvlc_core.errors import FvlcError, unknown
from fvlc_core.imports import modules_in

if TYPE_CHECKING:
    from fvlc_core.models.checkpoint import Checkpoint
    from fvlc_core.training.splits import Splits

NAMES = [module.replace("_", "-") for module in modules_in(__path__, first=["label_free"])]
HOW_TO_GIVE: dict[Supervision, str] = {
    "words": "words (--concepts FILE, or none to have them proposed)",
    "labels": "a table of concept labels (--concept-labels FILE)",
    "examples": "a folder of example photos for each concept (--concepts DIR)",
}


@dataclass(frozen=True)
class Method:
    title: str
    about: str
    train: Callable[["Splits", Any, Options], "Checkpoint"]  # The second is its concepts.
    learns_from: tuple[Supervision, ...]
    groups: tuple[str, ...] = ()  # Of the settings that only some methods have.
    needs_photos: bool = True

    @property
    def settings(self) -> list[Setting]:
        return [s for s in SETTINGS if s.group in ("Model", "Photos", *self.groups)]

    def check_takes(self, teacher: Supervision) -> None:
        if teacher not in self.learns_from:
            ways = " or ".join(HOW_TO_GIVE[way] for way in self.learns_from)
            given = "" if teacher == "words" else f", and takes no concept {teacher}"
            raise FvlcError(f"{self.title} learns from {ways}{given}.")

    def check_needs_no_photos(self) -> None:
        if self.needs_photos:
            raise FvlcError(f"{self.title} needs labelled photos: class names are not enough.")


def method_named(name: str) -> Method:
    if name not in NAMES:
        raise unknown("method", name, NAMES)
    method: Method = import_module(f"{__name__}.{name.replace('-', '_')}").METHOD
    return method


def all_methods() -> dict[str, Method]:
    return {name: method_named(name) for name in NAMES}


def options_for(method: str, **changes: Any) -> Options:
    """A setting that would do nothing for this method is refused."""
    own, options = method_named(method).settings, Options.of(method, **changes)
    if idle := [s.name for s in SETTINGS if s.name in changes and s not in own]:
        raise FvlcError(f"The {method} method has no setting {idle[0]}.")
    return options


def settings_used(options: Options) -> dict[str, Any]:
    """Those that bear on the model that its method gives."""
    names = [setting.name for setting in method_named(options.method).settings]
    return {name: getattr(options, name) for name in names if name != "device"}
