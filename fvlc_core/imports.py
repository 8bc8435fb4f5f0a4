"""Start-up: other packages' plugins, and less collecting of garbage while torch is imported."""

import gc
from functools import cache
lazy from importlib.metadata import entry_points


@cache
def load_plugins() -> None:
    """Import the modules that other packages list, so that they can register what they add."""

    for plugin in entry_points(group="fvlc.plugins"):
        plugin.load()


def collect_seldom() -> None:
    """For our own processes. Full collections of garbage take a sixth of the time to import."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)
