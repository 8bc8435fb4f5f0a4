"""Concept bottleneck models that you can read, perturb and correct.

Its names are imported lazily, so listing models or asking for help does not wait for torch.
"""

from fvlc_core.errors import FvlcError
lazy from fvlc_core.data.images import read_image
lazy from fvlc_core.encoders.pretrained import make_encoder, register_encoder
lazy from fvlc_core.evaluation.audit import audit
lazy from fvlc_core.evaluation.compare_methods import compare_methods
lazy from fvlc_core.evaluation.editing import mend
lazy from fvlc_core.evaluation.evaluate import evaluate
lazy from fvlc_core.evaluation.reproduce import reproduce
lazy from fvlc_core.evaluation.tcav import tcav
lazy from fvlc_core.models.model import Model, load
lazy from fvlc_core.models.registry import list_models
lazy from fvlc_core.stability.attribution import ask
lazy from fvlc_core.stability.comparison import compare
lazy from fvlc_core.stability.perturbations import Perturbation, register_perturbation
lazy from fvlc_core.training.methods import register_method
lazy from fvlc_core.training.pipeline import train

__all__ = [
    "FvlcError",
    "Model",
    "Perturbation",
    "ask",
    "audit",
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
