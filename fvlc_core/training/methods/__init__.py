"""The methods, by name. The built-in ones import torch, so each loads only when it is asked for."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from fvlc_core.config import SETTINGS, Options, Setting, Supervision
from fvlc_core.errors import FvlcError, unknown
from fvlc_core.imports import load_plugins
lazy from fvlc_core.encoders.encoder import Reads
lazy from fvlc_core.training.calibration import Fitted
lazy from fvlc_core.training.splits import Splits

# An alias is evaluated only when asked. A dataclass would import these, and torch with them.
type Fit = Callable[[Splits, Any, Options], Fitted]
type Features = Reads

# Each one's module, which describes it in its `METHODS`.
BUILT_IN = {
    "grounded": "grounded",
    "label-free": "label_free",
    "cbm-independent": "cbm",
    "cbm-joint": "cbm",
    "cbm-sequential": "cbm",
    "cem": "cem",
    "pcbm": "pcbm",
    "pcbm-h": "pcbm",
}

HOW_TO_GIVE: dict[Supervision, str] = {
    "words": "words (--concepts FILE, or none to have them proposed)",
    "labels": "a table of concept labels (--concept-labels FILE)",
    "examples": "a folder of example photos for each concept (--concepts DIR)",
}


@dataclass(frozen=True)
class Method:
    title: str
    about: str
    fit: Fit  # The second is its concepts.
    learns_from: tuple[Supervision, ...]
    groups: tuple[str, ...] = ()  # Of the settings that only some methods have.
    needs_photos: bool = True
    reads: Features = "pooled"  # What its base layer does, and so what is cached first.

    @property
    def settings(self) -> list[Setting]:
        return [s for s in SETTINGS if s.group in ("Model", "Photos", *self.groups)]

    def check_takes(self, supervision: Supervision) -> None:
        if supervision not in self.learns_from:
            ways = " or ".join(HOW_TO_GIVE[way] for way in self.learns_from)
            given = "" if supervision == "words" else f", and takes no concept {supervision}"
            raise FvlcError(f"{self.title} learns from {ways}{given}.")

    def check_needs_no_photos(self) -> None:
        if self.needs_photos:
            raise FvlcError(f"{self.title} needs labelled photos: class names are not enough.")


_registered: dict[str, Method] = {}


def register_method(
    name: str,
    fit: Fit,
    *,
    title: str | None = None,
    about: str = "",
    learns_from: Sequence[Supervision] = ("words",),
) -> None:
    """Add a method to `train` and to `compare_methods`.

    Args:
        name: What `method=` calls it: lower-case letters, digits and hyphens.
        fit: From the `Splits`, the concepts and the `Options` to a `Fitted`. The concepts are a
            dict of lists by class, `ConceptLabels` or `ConceptExamples`.
        title: What tables and pages call it. By default, its name.
        about: One sentence for the Train page.
        learns_from: Any of "words", "labels" and "examples".

    Example:
        >>> fvlc.register_method("nearest-mean", fit_nearest_mean, title="Nearest mean")
    """
    if not isinstance(name, str) or name in BUILT_IN or not re.fullmatch("[a-z0-9_-]+", name):
        raise FvlcError(f"A method's name is new, and of a-z, 0-9 and hyphens. {name!r} is not.")
    if not callable(fit) or not learns_from or not set(learns_from) <= HOW_TO_GIVE.keys():
        raise FvlcError(f"A method is a function that learns from {', '.join(HOW_TO_GIVE)}.")
    groups = ("Head", "Filters") if "words" in learns_from else ("Head",)
    _registered[name] = Method(title or name, about, fit, tuple(learns_from), groups)


def method_names() -> list[str]:
    load_plugins()
    return [*BUILT_IN, *_registered]


def method_named(name: str) -> Method:
    if name not in (names := method_names()):
        raise unknown("method", name, names)
    if name in _registered:
        return _registered[name]
    method: Method = import_module(f"{__name__}.{BUILT_IN[name]}").METHODS[name]
    return method


def all_methods() -> dict[str, Method]:
    return {name: method_named(name) for name in method_names()}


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
