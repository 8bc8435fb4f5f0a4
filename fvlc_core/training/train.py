"""Training as users call it: a folder of photos in, a saved model out."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

from fvlc_core import settings
from fvlc_core.concepts.lists import read_concepts, shipped_vocabulary
from fvlc_core.data.datasets import read_dataset
from fvlc_core.encoders.clip import load_encoder
from fvlc_core.errors import FvlcError, unknown
from fvlc_core.models.checkpoint import check_destination, write_checkpoint
from fvlc_core.models.model import Model, load
from fvlc_core.models.registry import register
from fvlc_core.training.fvlc import FvlcSettings, Objective
from fvlc_core.training.label_free import train_label_free
from fvlc_core.training.variants import TrainingSettings

METHODS = {"label-free": train_label_free}


def train(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    method: str = "label-free",
    concepts: str | os.PathLike[str] | Iterable[str] | None = None,
    *,
    concept_labels: str | os.PathLike[str] | None = None,
    seed: int = 0,
    encoder: str = settings.DEFAULT_ENCODER,
    device: str = "auto",
    objective: Objective = "full",
    overwrite: bool = False,
) -> Model:
    """Train on a folder that has a subfolder for each class, save the model in `out`, and list it.

    `concepts` is a list, or a text file with one a line. The default is the everyday vocabulary.
    """
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    if objective not in get_args(Objective):
        raise unknown("objective", objective, get_args(Objective))
    if concept_labels is not None:
        raise FvlcError(f"The {method} method takes no concept labels.")
    if not 0 <= seed < 2**63:
        raise FvlcError(f"The seed must be from 0 to 2^63 - 1, not {seed}.")
    folder = Path(out).expanduser()
    check_destination(folder, overwrite)
    names = shipped_vocabulary("everyday") if concepts is None else read_concepts(concepts)
    dataset = read_dataset(Path(data).expanduser())
    training = TrainingSettings(seed, fvlc=FvlcSettings(objective))
    checkpoint = METHODS[method](dataset, names, load_encoder(encoder, device), training)
    write_checkpoint(checkpoint, folder, overwrite)
    register(folder)
    return load(folder, device=device)
