"""Concept bottleneck models that you can read, perturb and correct."""

from importlib import import_module
from typing import TYPE_CHECKING

from fvlc_core.errors import FvlcError

if TYPE_CHECKING:
    from fvlc_core.data.images import read_image
    from fvlc_core.encoders.pretrained import make_encoder, register_encoder
    from fvlc_core.evaluation.compare_methods import compare_methods
    from fvlc_core.evaluation.editing import mend
    from fvlc_core.evaluation.evaluate import evaluate
    from fvlc_core.evaluation.reproduce import reproduce
    from fvlc_core.evaluation.tcav import tcav
    from fvlc_core.models.model import Model, load
    from fvlc_core.models.registry import list_models
    from fvlc_core.stability.attribution import ask
    from fvlc_core.stability.comparison import compare
    from fvlc_core.stability.perturbations import Perturbation, register_perturbation
    from fvlc_core.training.methods import register_method
    from fvlc_core.training.pipeline import train

__all__ = [
    "FvlcError",
    "Model",
    "Perturbation",
    "ask",
    "compare",
    "compare_methods",
    "evaluate",
    "list_models",
    "load",
    "make_encoder",
    "mend",
    "read_image",
    "register_encoder",
    "register_method",
    "register_perturbation",
    "reproduce",
    "tcav",
    "train",
]

# Imported on first use, so that listing models or asking for help does not wait for torch.
_MODULES = {
    "Model": "models.model",
    "Perturbation": "stability.perturbations",
    "ask": "stability.attribution",
    "compare": "stability.comparison",
    "compare_methods": "evaluation.compare_methods",
    "evaluate": "evaluation.evaluate",
    "list_models": "models.registry",
    "load": "models.model",
    "make_encoder": "encoders.pretrained",
    "mend": "evaluation.editing",
    "read_image": "data.images",
    "register_encoder": "encoders.pretrained",
    "register_method": "training.methods",
    "register_perturbation": "stability.perturbations",
    "reproduce": "evaluation.reproduce",
    "tcav": "evaluation.tcav",
    "train": "training.pipeline",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
