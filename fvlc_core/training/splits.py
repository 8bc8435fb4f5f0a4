"""A data set made ready for fitting: encoded, with its unreadable files named and left out."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from fvlc_core.data.draws import MOST_VALIDATION_PHOTOS, VALIDATION_SHARE, with_validation
from fvlc_core.data.examples import SPLITS, Dataset, Example, training_classes
from fvlc_core.encoders.backbone import Backbone
from fvlc_core.encoders.cache import encode_photos
from fvlc_core.errors import FvlcError, ImageError
from fvlc_core.stability.samples import Samples

TUNED = "Validation photos, which also tuned the model"

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Splits:
    classes: Sequence[str]
    train: Samples
    validation: Samples
    test: Samples  # Empty unless the data came with one.
    labelled: bool = True  # If not, the labels are zero-shot CLIP's guesses.


def encode_splits(
    dataset: Dataset, backbone: Backbone, seed: int, share: float = VALIDATION_SHARE
) -> Splits:
    training_classes(dataset.examples)  # Stops on a wrong layout before the slow part.
    return split_up(readable(dataset.examples, backbone), backbone, seed, share)


def split_up(
    examples: Sequence[Example],
    backbone: Backbone,
    seed: int,
    share: float = VALIDATION_SHARE,
    most: int = MOST_VALIDATION_PHOTOS,
) -> Splits:
    classes = training_classes(examples)
    examples = with_validation(examples, seed, share, most)
    train, validation, test = (
        Samples.of(backbone, [example for example in examples if example.split == split], classes)
        for split in SPLITS
    )
    if not validation:
        raise FvlcError(
            "Every class has one training photo or group, so none is left to validate on. Add more."
        )
    return Splits(classes, train, validation, test)


def readable(examples: Sequence[Example], backbone: Backbone) -> list[Example]:
    """The examples that can be encoded. The others are reported."""
    kept = []
    results = encode_photos(backbone, [example.photo for example in examples])
    for example, result in zip(examples, results, strict=True):
        if isinstance(result, ImageError):
            log.warning("Skipped: %s", result)
        else:
            kept.append(example)
    return kept
