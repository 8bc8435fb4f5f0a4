"""Concept bottleneck models that you can read, perturb and correct."""

from importlib import import_module
from typing import TYPE_CHECKING

from fvlc_core.errors import FvlcError

if TYPE_CHECKING:
    from fvlc_core.data.images import read_image
    from fvlc_core.evaluation.evaluate import evaluate
    from fvlc_core.evaluation.mending import mend
    from fvlc_core.evaluation.method_study import compare_methods
    from fvlc_core.evaluation.reproduce import reproduce
    from fvlc_core.evaluation.tcav_report import tcav
    from fvlc_core.models.model import load
    from fvlc_core.models.registry import list_models
    from fvlc_core.stability.comparison import compare
    from fvlc_core.stability.perturbations import Perturbation
    from fvlc_core.stability.sighting import ask
    from fvlc_core.training.train import train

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
    "ask": "stability.sighting",
    "compare": "stability.comparison",
    "evaluate": "evaluation.evaluate",
    "compare_methods": "evaluation.method_study",
    "mend": "evaluation.mending",
    "tcav": "evaluation.tcav_report",
    "reproduce": "evaluation.reproduce",
    "list_models": "models.registry",
    "load": "models.model",
    "read_image": "data.images",
    "train": "training.train",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
