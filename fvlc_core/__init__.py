"""Concept bottleneck models that you can read, perturb and correct."""

from importlib import import_module
from typing import TYPE_CHECKING

from fvlc_core.errors import FvlcError

if TYPE_CHECKING:
    from fvlc_core.data.images import read_image
    from fvlc_core.evaluation.compare_methods import compare_methods
    from fvlc_core.evaluation.editing import mend
    from fvlc_core.evaluation.evaluate import evaluate
    from fvlc_core.evaluation.reproduce import reproduce
    from fvlc_core.evaluation.tcav import tcav
    from fvlc_core.models.model import load
    from fvlc_core.models.registry import list_models
    from fvlc_core.stability.attribution import ask
    from fvlc_core.stability.comparison import compare
    from fvlc_core.stability.perturbations import Perturbation
    from fvlc_core.training.pipeline import train

__all__ = [
    "FvlcError",
    "Perturbation",
    "ask",
    "compare",
    "compare_methods",
    "evaluate",
    "list_models",
    "load",
    "mend",
    "read_image",
    "reproduce",
    "tcav",
    "train",
]

# Imported on first use, so that listing models or asking for help does not wait for torch.
_MODULES = {
    "Perturbation": "stability.perturbations",
    "ask": "stability.attribution",
    "compare": "stability.comparison",
    "evaluate": "evaluation.evaluate",
    "compare_methods": "evaluation.compare_methods",
    "mend": "evaluation.editing",
    "tcav": "evaluation.tcav",
    "reproduce": "evaluation.reproduce",
    "list_models": "models.registry",
    "load": "models.model",
    "read_image": "data.images",
    "train": "training.pipeline",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
