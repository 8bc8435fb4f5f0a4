"""Which of a data set's photos may measure a model, and which may teach its baselines."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from fvlc_core.arrays import Indices, Mask
from fvlc_core.data.examples import SPLITS, Example
from fvlc_core.data.names import plain_name
from fvlc_core.data.photos import Photo, fingerprints
from fvlc_core.errors import FvlcError, some
from fvlc_core.models.checkpoint import Checkpoint
from fvlc_core.models.seen_photos import read_seen_photos
from fvlc_core.training.near_copies import group_near_copies
from fvlc_core.training.splits import COPIES, TUNED

LEAST_PHOTOS = 4
UNSEEN = "Photos that the model was not fitted or tuned on"
UNKNOWN = "Photos that this imported model may have been fitted on"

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
    """From the last split that the data has, the photos that are newest to the model.

    A photo counts as seen if any of its group was: a near copy, or another of the same patient.
    """
    split = max((example.split for example in examples), key=SPLITS.index)
    given = {example.photo.digest for example in examples}
    seen = [e for e in read_seen_photos(checkpoint.card) if e.photo.digest not in given]
    pool, _ = group_near_copies([*examples, *seen])
    groups = np.array([example.group or example.photo.digest for example in pool])
    prints = fingerprints(example.photo for example in pool)
    fitted, tuned = np.isin(prints, checkpoint.fitted_on), np.isin(prints, checkpoint.tuned_on)
    candidates = np.array([example.split == split for example in examples] + [False] * len(seen))

    def apart_from(photos: Mask) -> Mask:
        return ~np.isin(groups, groups[photos])

    choices = {
        UNSEEN if checkpoint.knows_photos else UNKNOWN: candidates & apart_from(fitted | tuned),
        TUNED: candidates & apart_from(fitted),
        COPIES: candidates & ~fitted,
    }
    photos = next((name for name, chosen in choices.items() if chosen.sum() >= LEAST_PHOTOS), None)
    if photos is None:
        raise FvlcError(
            f"Measuring takes at least {LEAST_PHOTOS} photos that the model was not fitted on. "
            f"Of these {candidates.sum()}, it was fitted on {(candidates & fitted).sum()}."
        )
    chosen = choices[photos]
    if left_out := int((candidates & ~chosen).sum()):
        log.warning("Left out %d photos: the model has seen them or their near copies.", left_out)
    # A baseline may learn from a copy of a measured photo only where the model did.
    others = ~chosen & (apart_from(chosen) | fitted | tuned)
    grouped = [replace(e, group=other.group) for e, other in zip(examples, pool, strict=False)]
    return HeldOut(photos, list(compress(grouped, chosen)), list(compress(grouped, others)))


def in_halves(photos: Sequence[Photo], labels: Indices, groups: Indices) -> Mask:
    """Whole groups, dealt out class by class, so that each half has every class that it can."""
    order = np.lexsort((fingerprints(photos), labels))
    return np.isin(groups, list(dict.fromkeys(groups[order]))[::2])
