"""Importing late: other packages' plugins, and modules that a command may not need."""

import atexit
import gc
from functools import cache
from importlib import import_module
from typing import Any


@cache
def load_plugins() -> None:
    """Import the modules that other packages list, so that they can register what they add."""
    from importlib.metadata import entry_points  # It would slow `--help` by a third.

    for plugin in entry_points(group="fvlc.plugins"):
        plugin.load()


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
