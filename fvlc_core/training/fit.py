"""From samples, concepts and options to a measured model, saved and listed."""

import logging
from collections.abc import Iterator
from pathlib import Path

from fvlc_core.data.concept_labels import ConceptLabels
from fvlc_core.data.examples import Example, Split
from fvlc_core.errors import some
from fvlc_core.models.card import read_card
from fvlc_core.models.checkpoint import Checkpoint, write_checkpoint
from fvlc_core.models.model import variants_of
from fvlc_core.models.registry import register
from fvlc_core.models.review import write_review
from fvlc_core.models.seen_photos import write_seen_photos
from fvlc_core.models.validation import write_validation
from fvlc_core.options import Options
from fvlc_core.stability.protocol import Trial
from fvlc_core.stability.samples import Samples
from fvlc_core.training.concepts import Concepts
from fvlc_core.training.corrections import measure_concepts
from fvlc_core.training.methods import method_named
from fvlc_core.training.reviewing import measure, review, validation_of
from fvlc_core.training.splits import Splits
from fvlc_core.training.stock import StoredSamples
from fvlc_core.training.supervision import check_taught

STOCK_CREDIT = "Features of Caltech-101 (CC BY 4.0), Grocery Store (MIT), 15 Scenes and CIFAR"
DEMO_GALLERY = ("cat", "dog", "horses", "sports-car", "parrot", "moose")

log = logging.getLogger(__name__)


def fit(splits: Splits, concepts: Concepts, options: Options) -> Checkpoint:
    if isinstance(concepts, ConceptLabels):
        check_taught(concepts, splits)
    return _described(method_named(options.method).train(splits, concepts, options), splits)


def fit_and_save(
    splits: Splits, concepts: Concepts, options: Options, folder: Path, overwrite: bool
) -> str:
    """Returns the name that the model is listed under."""
    sizes = len(splits.classes), len(splits.train), len(splits.validation)
    log.info("%d classes, %d photos to train on and %d to validate on.", *sizes)
    checkpoint = fit(splits, concepts, options)
    held_out, photos = splits.held_out
    trial = Trial(
        variants_of(checkpoint, encoder=held_out.backbone), held_out, photos, options.seed
    )
    results = measure(trial, splits, options.perturbed_among(len(held_out)))
    if isinstance(concepts, ConceptLabels):
        results = (*results, *measure_concepts(trial, concepts, splits))
    looked_at = review(trial, splits)
    caution = checkpoint.card.caution_after(results[0])
    write_checkpoint(checkpoint.with_card(results=results, caution=caution), folder, overwrite)
    name, card = register(folder), read_card(folder)
    write_review(looked_at, card)
    if splits.labelled:
        write_validation(validation_of(splits.validation), card)
        write_seen_photos(_seen(splits), card)
        if unmeasured := trial.scorer.unmeasured:
            log.warning("No photo was left to measure these classes on: %s.", some(unmeasured))
    if caution:
        log.warning("%s", caution)
    return name


def _seen(splits: Splits) -> Iterator[Example]:
    parts: dict[Split, Samples] = {"train": splits.train, "validation": splits.validation}
    for split, samples in parts.items():
        for photo, label in zip(samples.photos, samples.labels, strict=True):
            yield Example(photo, splits.classes[label], split)


def _described(checkpoint: Checkpoint, splits: Splits) -> Checkpoint:
    if not splits.labelled:
        about = f"{len(splits.classes)} classes, from their names alone."
        return checkpoint.with_card(description=about, credit=(STOCK_CREDIT,))
    if isinstance(splits.train, StoredSamples):
        return checkpoint.with_card(credit=("CIFAR-10 (Krizhevsky 2009)",), gallery=DEMO_GALLERY)
    return checkpoint
