"""Which of a data set's photos may measure a model, and which may teach its baselines."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fvlc_core.arrays import Indices, Mask
from fvlc_core.data.examples import SPLITS, Example
from fvlc_core.data.names import plain_name
from fvlc_core.data.photos import Photo, fingerprints
from fvlc_core.errors import FvlcError, some
from fvlc_core.models.checkpoint import Checkpoint
from fvlc_core.training.splits import TUNED

LEAST_PHOTOS = 4

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class HeldOut:
    photos: str  # Says which they are.
    measured: list[Example]
    others: list[Example]


def in_classes(examples: Sequence[Example], classes: Sequence[str]) -> list[Example]:
    """The examples of these classes, under these names, where `plain_name` matches them."""
    known = {plain_name(name): name for name in classes}
    names = {
        e.label: e.label if e.label in classes else known.get(plain_name(e.label)) for e in examples
    }
    strangers = sorted(label for label, name in names.items() if name is None)
    if len(strangers) == len(names):
        raise FvlcError(
            f"No class of the data ({some(strangers) or 'it has none'}) is one of the model's "
            f"({some(classes)}). Name each subfolder of photos after its class."
        )
    if strangers:
        log.warning("Skipped, as the model has no such class: %s.", some(strangers))
    return [replace(e, label=name) for e in examples if (name := names[e.label])]


def hold_out(examples: Sequence[Example], checkpoint: Checkpoint) -> HeldOut:
    """The last split that the data has, less any photo that the model was fitted or tuned on."""
    split = max((example.split for example in examples), key=SPLITS.index)
    candidates = [example for example in examples if example.split == split]

    def among(seen: Indices) -> Mask:
        return np.isin(fingerprints(example.photo for example in candidates), seen)

    fitted, tuned = among(checkpoint.fitted_on), among(checkpoint.tuned_on)
    photos, chosen = "Photos that the model was not fitted or tuned on", ~fitted & ~tuned
    if chosen.sum() < LEAST_PHOTOS <= tuned.sum():
        photos, chosen = TUNED, tuned
    if chosen.sum() < LEAST_PHOTOS:
        raise FvlcError(
            f"Measuring takes at least {LEAST_PHOTOS} photos that the model was not fitted on. "
            f"Of these {len(candidates)}, it was fitted on {fitted.sum()}."
        )
    if left_out := int((~chosen).sum()):
        log.warning("Left out %d photos, since the model has seen them.", left_out)
    measured = {example: None for example, keep in zip(candidates, chosen, strict=True) if keep}
    return HeldOut(photos, list(measured), [e for e in examples if e not in measured])


def in_halves(photos: Sequence[Photo], labels: Indices, groups: Indices) -> Mask:
    """Whole groups, dealt out class by class, so that each half has every class that it can."""
    order = np.lexsort((fingerprints(photos), labels))
    return np.isin(groups, list(dict.fromkeys(groups[order]))[::2])
