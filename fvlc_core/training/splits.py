"""Any training set as training, validation and test samples, less what cannot be read."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fvlc_core.arrays import Floats, unit_rows
from fvlc_core.concepts.vocabulary import CLASS_PROMPTS, SHORT_PROMPT, embed_classes
from fvlc_core.config import Options
from fvlc_core.data.marks import Marks
from fvlc_core.data.photos import (
    DEMO_CLASSES,
    SPLITS,
    ClassNames,
    Dataset,
    Demo,
    Example,
    TrainingSet,
    training_classes,
)
from fvlc_core.data.splits import VALIDATION_SHARE, capped, with_held_out, with_validation
from fvlc_core.encoders.cache import fill_cache
from fvlc_core.encoders.encoder import Encoder, Reads, reads_patches
from fvlc_core.encoders.samples import FeatureSamples, Samples, shipped_photos, shipped_samples
from fvlc_core.errors import FvlcError
from fvlc_core.training.methods import method_named
from fvlc_core.training.near_copies import group_near_copies

TUNED = "Validation photos, which also tuned the model"
COPIES = "Near copies of the training photos, which say nothing of new photos"

MIN_UNLABELLED = 20

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Splits:
    classes: Sequence[str]
    train: Samples
    validation: Samples
    test: Samples  # Empty if the data came with none, and is too small to spare any.
    labelled: bool = True  # If not, the labels are zero-shot CLIP's guesses.
    validates_on_copies: bool = False
    are_stock: bool = False  # Whether the photos are those that ship, and so of all sorts.
    marks: Marks = field(default_factory=dict)  # Where parts lie in some of the photos.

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

    def splits(self, encoder: Encoder) -> Splits:
        splits = _splits(self.examples, encoder)
        return replace(splits, validates_on_copies=self.validates_on_copies)


def classes_of(data: TrainingSet) -> Sequence[str]:
    if isinstance(data, Dataset):
        return training_classes(data.examples)
    return DEMO_CLASSES if isinstance(data, Demo) else data.names


def splits_of(
    data: TrainingSet, encoder: Encoder, options: Options, checked: bool = False
) -> Splits:
    """Unless the photos are `checked`, all are encoded now, and their faults are reported."""
    reads = method_named(options.method).reads
    if reads_patches(reads):
        encoder = encoder.on_whole_frames()
    if isinstance(data, Demo):
        return Splits(DEMO_CLASSES, *shipped_samples(encoder, "demo"))
    if isinstance(data, ClassNames):
        return _zero_shot_splits(data, encoder, reads, options.seed)
    if data.features is not None:
        return _feature_splits(data.examples, data.features, encoder, options)
    if checked:
        return assign_splits(data.examples, options).splits(encoder)
    # Capped first, so that no photo is encoded in vain.
    used = capped(data.examples, options.most_photos, options.most_measured)
    assignment = assign_splits(readable(used, encoder, reads), options)
    for notice in assignment.notices:
        log.warning("%s", notice)
    return replace(assignment.splits(encoder), marks=data.marks)


def _zero_shot_splits(data: ClassNames, encoder: Encoder, reads: Reads, seed: int) -> Splits:
    """Unlabelled photos, under the labels that the encoder gives them from the names alone."""
    names = embed_classes(
        encoder, data.names, SHORT_PROMPT if reads_patches(reads) else CLASS_PROMPTS
    )
    # Only pooled features ship, so patches have to come from photos.
    if photos := data.photos or (shipped_photos() if reads_patches(reads) else ()):
        examples = readable([Example(photo, "", "train") for photo in photos], encoder, reads)
        if len(examples) < MIN_UNLABELLED:
            raise FvlcError(f"Give {MIN_UNLABELLED} or more unlabelled photos, or none.")
        whole = Samples.of(encoder, examples, [""])
        # A seed of its own, or this draw would follow any earlier one that chose the photos.
        held_out = whole.mask(round(VALIDATION_SHARE * len(whole)), f"held out {seed}")
        parts = whole.where(~held_out), whole.where(held_out), whole.drawn(0, seed)
    else:
        parts = shipped_samples(encoder, "stock")
    train, validation, test = (
        replace(s, labels=(s.features @ names.T).argmax(axis=1)) if s else s for s in parts
    )
    return Splits(data.names, train, validation, test, labelled=False, are_stock=not data.photos)


def _feature_splits(
    examples: Sequence[Example], features: Mapping[str, Floats], encoder: Encoder, options: Options
) -> Splits:
    used = capped(examples, options.most_photos, options.most_measured)
    splits = _splits(with_held_out(used, options.seed, options.most_measured), encoder)
    parts = splits.train, splits.validation, splits.test
    train, validation, test = (with_features(samples, features) for samples in parts)
    return Splits(splits.classes, train, validation, test)


def with_features(samples: Samples, features: Mapping[str, Floats]) -> FeatureSamples:
    """Samples whose photos came as pooled features alone, by digest."""
    encoder, photos = samples.encoder, samples.photos
    if (size := len(next(iter(features.values())))) != encoder.size:
        raise FvlcError(
            f"These rows have {size} features, and {encoder.name} gives {encoder.size}. Name the "
            "encoder that they came from, with encoder=."
        )
    rows = np.array([features[photo.digest] for photo in photos], np.float32).reshape(-1, size)
    clean: dict[Reads, Floats] = {"pooled": unit_rows(rows)}
    return FeatureSamples(encoder, photos, samples.labels, (), samples.group_names, clean=clean)


def published_splits(dataset: Dataset, encoder: Encoder, seed: int, share: float) -> Splits:
    """A published set, on the split that it came with. A `share` of its photos validate."""
    training_classes(dataset.examples)  # Stops on a wrong layout before the slow part.
    return _splits(with_validation(readable(dataset.examples, encoder), seed, share), encoder)


def assign_splits(examples: Sequence[Example], options: Options) -> Assignment:
    """Each photo that training will use, in its split. It needs no encoder."""
    examples = capped(examples, options.most_photos, options.most_measured)
    grouped, notices = group_near_copies(examples)
    placed = with_held_out(grouped, options.seed, options.most_measured)
    parted = with_validation(
        [replace(new, group=old.group) for new, old in zip(grouped, examples, strict=True)],
        options.seed,
        max_photos=options.most_measured,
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


def _splits(examples: Sequence[Example], encoder: Encoder) -> Splits:
    classes = training_classes(examples)
    train, validation, test = (
        Samples.of(encoder, [example for example in examples if example.split == split], classes)
        for split in SPLITS
    )
    if not validation:
        raise FvlcError(
            "Every class has one training photo or group, so none is left to validate on. Add more."
        )
    return Splits(classes, train, validation, test)


def readable(
    examples: Sequence[Example], encoder: Encoder, reads: Reads = "pooled"
) -> list[Example]:
    """The examples that can be encoded. The others are reported."""
    kept = []
    errors = fill_cache(encoder, [example.photo for example in examples], reads)
    for example, error in zip(examples, errors, strict=True):
        if error:
            log.warning("Skipped: %s", error)
        else:
            kept.append(example)
    return kept
