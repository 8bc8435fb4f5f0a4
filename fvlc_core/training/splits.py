"""Photos with their classes and their concept labels, as tensors for CBM and CEM to fit."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from fvlc_core.arrays import Floats
from fvlc_core.concepts.cav import concept_loss, shares
from fvlc_core.config import Options
from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.photos import SPLITS, Dataset, Example, training_classes
from fvlc_core.data.splits import VALIDATION_SHARE, capped, with_held_out, with_validation
from fvlc_core.encoders.cache import encode_photos
from fvlc_core.encoders.encoder import Encoder
from fvlc_core.encoders.samples import Samples
from fvlc_core.errors import FvlcError, ImageError, some
from fvlc_core.training.near_copies import group_near_copies
from fvlc_core.training.solvers import targets_for

TUNED = "Validation photos, which also tuned the model"
COPIES = "Near copies of the training photos, which say nothing of new photos"

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Splits:
    classes: Sequence[str]
    train: Samples
    validation: Samples
    test: Samples  # Empty if the data came with none, and is too small to spare any.
    labelled: bool = True  # If not, the labels are zero-shot CLIP's guesses.
    validates_on_copies: bool = False

    @property
    def held_out(self) -> tuple[Samples, str]:
        """The photos to report on, and words that say which they are."""
        if not self.labelled:
            return self.test or self.validation, "Unlabelled test photos of all sorts of things"
        if self.test:
            return self.test, "Test photos"
        return self.validation, COPIES if self.validates_on_copies else TUNED


@dataclass(frozen=True)
class Assignment:
    """A user's photos, with near copies on one side of the split."""

    examples: Sequence[Example]
    notices: Sequence[str]  # Sentences about the near copies.
    validates_on_copies: bool = False

    def counts(self) -> dict[str, list[int]]:
        """For each class, its photos in each of `SPLITS`."""
        found = Counter((example.label, example.split) for example in self.examples)
        return {label: [found[label, split] for split in SPLITS] for label, _ in sorted(found)}

    def splits(self, backbone: Encoder) -> Splits:
        splits = _splits(self.examples, backbone)
        return replace(splits, validates_on_copies=self.validates_on_copies)


def encode_splits(
    dataset: Dataset, backbone: Encoder, seed: int, share: float = VALIDATION_SHARE
) -> Splits:
    """A published set, on the split that it came with."""
    training_classes(dataset.examples)  # Stops on a wrong layout before the slow part.
    return _splits(with_validation(readable(dataset.examples, backbone), seed, share), backbone)


def assign_splits(examples: Sequence[Example], options: Options) -> Assignment:
    """Each photo that training will use, in its split. It needs no encoder."""
    examples = capped(examples, options.most_photos, options.most_measured)
    grouped, notices = group_near_copies(examples)
    placed = with_held_out(grouped, options.seed, options.most_measured)
    parted = with_validation(
        [replace(new, group=old.group) for new, old in zip(grouped, examples, strict=True)],
        options.seed,
        most=options.most_measured,
    )
    if 2 * _classes_validated(placed) >= _classes_validated(parted):
        return Assignment(placed, notices)
    # Fitting needs validation photos, so here they have to be copies.
    placed = [replace(e, split=other.split) for e, other in zip(grouped, parted, strict=True)]
    notices.append(
        "But most classes are one such set each, which has to be parted. So the validation photos "
        "are near copies, and say nothing of new photos. Add different ones."
    )
    return Assignment(placed, notices, validates_on_copies=True)


def _classes_validated(examples: Sequence[Example]) -> int:
    return len({example.label for example in examples if example.split == "validation"})


def _splits(examples: Sequence[Example], backbone: Encoder) -> Splits:
    classes = training_classes(examples)
    train, validation, test = (
        Samples.of(backbone, [example for example in examples if example.split == split], classes)
        for split in SPLITS
    )
    if not validation:
        raise FvlcError(
            "Every class has one training photo or group, so none is left to validate on. Add more."
        )
    return Splits(classes, train, validation, test)


def readable(examples: Sequence[Example], backbone: Encoder) -> list[Example]:
    """The examples that can be encoded. The others are reported."""
    kept = []
    results = encode_photos(backbone, [example.photo for example in examples])
    for example, result in zip(examples, results, strict=True):
        if isinstance(result, ImageError):
            log.warning("Skipped: %s", result)
        else:
            kept.append(example)
    return kept


@dataclass(frozen=True, eq=False)
class ConceptTargets:
    inputs: Tensor
    concepts: Tensor  # NaN where a label is not known.
    targets: Tensor  # One-hot rows, in which every class weighs the same.

    @classmethod
    def of(
        cls, samples: Samples, inputs: Floats, labels: ConceptLabels, splits: Splits
    ) -> "ConceptTargets":
        targets = targets_for(samples.labels, len(splits.classes), balanced=True)
        device, arrays = samples.encoder.device, (inputs, truth(labels, samples, splits), targets)
        return cls(*(torch.tensor(array, dtype=torch.float32, device=device) for array in arrays))

    def loss(self, logits: Tensor) -> Tensor:
        """Of the concepts. Classes weigh the same, or a rare one's would seldom be predicted."""
        weights = ~self.concepts.isnan() * self.targets.sum(dim=1, keepdim=True)
        return concept_loss(logits, self.concepts, shares(weights))


def truth(labels: ConceptLabels, samples: Samples, splits: Splits) -> Floats:
    return labels.of(samples.photos, (splits.classes[label] for label in samples.labels))


def check_taught(labels: ConceptLabels, splits: Splits) -> None:
    unknown = [np.isnan(column).all() for column in truth(labels, splits.train, splits).T]
    if names := list(map(repr, compress(labels.concepts, unknown))):
        raise FvlcError(f"No training photo has a label for these concepts: {some(names)}.")


def array_of(tensor: Tensor) -> Floats:
    return tensor.detach().cpu().double().numpy()
