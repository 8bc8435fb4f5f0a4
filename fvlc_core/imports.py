"""Finding modules by their files, and not waiting for those that a command does not need."""

import atexit
import gc
from collections.abc import Iterable, Sequence
from importlib import import_module
from pkgutil import iter_modules
from typing import Any


def modules_in(package_path: Iterable[str], first: Sequence[str]) -> list[str]:
    """Their names, in order after the `first`. None is imported."""
    return list(dict.fromkeys([*first, *sorted(m.name for m in iter_modules(package_path))]))


class Lazy:
    """A module that is imported at its first use. Python's own LazyLoader is not thread-safe."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(import_module(self._name), attribute)


def collect_seldom() -> None:
    """For our own processes. Full collections of garbage take a sixth of the time to import."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)
    atexit.register(gc.freeze)  # Or there would be one more on the way out.
