"""A stored model: a card and safetensors weights, in a folder that always holds a whole one."""

import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path

import msgspec
import numpy as np
import safetensors.numpy

from fvlc_core import arrays as stored
from fvlc_core.arrays import Floats, Indices
from fvlc_core.errors import OVERWRITE, CheckpointError, check_writable
from fvlc_core.models import migration as stored
from fvlc_core.models.card import CARD_FILE, WEIGHTS_FILE, Card, damaged, read_card
from fvlc_core.models.layers import Adjustment, FeatureStatistics, Head, Marks, Reader, rescaled
from fvlc_core.models.model import Bottleneck
from fvlc_core.storage import (
    file_name,
    patiently,
    read_whole,
    whole_folder,
    write_lock,
    write_whole,
)

# The folders in which a model waits to replace another. A killed process leaves them behind.
STAGING = re.compile(r"\.?incoming-[0-9a-f]{16}(-\w+)?")
READ_ATTEMPTS = 3


@dataclass(frozen=True, eq=False)
class Variant:
    adjustment: Adjustment
    percentiles: Floats
    temperature: float
    least_support: Floats
    usual: Floats | None = None  # Each concept's mean, if its activations are probabilities.
    scales: Floats | None = None  # In an export, they make up for the covariance that it lacks.

    def concept_map(self, directions: Floats, statistics: FeatureStatistics) -> Reader:
        concept_map = self.adjustment.concept_map(directions, statistics)
        return concept_map if self.scales is None else rescaled(concept_map, self.scales)


@dataclass(frozen=True, eq=False)
class Checkpoint:
    card: Card
    directions: Floats
    statistics: FeatureStatistics
    head: Head
    variants: dict[str, Variant]
    # `fingerprints` of the photos that it has seen, so that it is never measured on them.
    fitted_on: Indices
    tuned_on: Indices
    # False where an export has left the trainer's fingerprints behind.
    knows_photos: bool = field(default=True, kw_only=True)

    def with_card(self, **changes: object) -> "Checkpoint":
        return replace(self, card=msgspec.structs.replace(self.card, **changes))

    def bottleneck(self, name: str, concept_map: Reader | None = None) -> Bottleneck:
        variant = self.variants[name]
        lowest, absent, present, highest = variant.percentiles.astype(float)
        parts = self.directions, self.statistics
        return Bottleneck(
            self.card.classes,
            self.card.concepts,
            concept_map or variant.concept_map(*parts),
            self.head.at_temperature(variant.temperature),
            Marks(lowest, absent, present, highest, 0 if variant.usual is None else variant.usual),
            variant.least_support,
            variant.adjustment.residual(*parts, self.head, variant.temperature),
            gives_probabilities=variant.usual is not None,
            judged_by=self.statistics if self.card.support == "lead" else None,
        )

    def feature_spread(self, name: str) -> Floats:
        """The standard deviation of each feature that a variant reads."""
        return self.variants[name].adjustment.feature_spread(self.statistics)

    def among(self, classes: Sequence[str]) -> "Checkpoint":
        """The same model, choosing among only these of its classes."""
        kept = [self.card.classes.index(name) for name in classes]
        return replace(
            self.with_card(classes=tuple(classes)),
            head=Head(self.head.weights[kept], self.head.bias[kept]),
            variants={
                name: replace(
                    variant,
                    adjustment=variant.adjustment.among(kept),
                    least_support=variant.least_support[kept],
                )
                for name, variant in self.variants.items()
            },
        )


def read_checkpoint(folder: Path) -> Checkpoint:
    card, weights = _read_files(folder)
    try:
        return _from_tensors(card, safetensors.numpy.load(weights))
    except (KeyError, IndexError, ValueError, safetensors.SafetensorError) as error:
        raise damaged(folder, CARD_FILE) from error


def _read_files(folder: Path) -> tuple[Card, bytes]:
    for _ in range(READ_ATTEMPTS):  # The model may be replaced between one file and the other.
        card = read_card(folder)
        for place in (_staging(folder, card), folder):
            with suppress(OSError):
                weights = read_whole(place / WEIGHTS_FILE)
                if sha256(weights).hexdigest() == card.weights_sha256:
                    return card, weights
    raise damaged(folder, WEIGHTS_FILE)


def check_destination(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that cannot be written, or where writing would lose something."""
    check_writable(folder, CheckpointError)
    if folder.resolve() == Path.cwd():
        raise CheckpointError("A model replaces its folder whole, so it cannot be the current one.")
    held = {path.name for path in folder.iterdir()} if folder.exists() else set()
    held = {name for name in held if not STAGING.fullmatch(name)}
    if held - {CARD_FILE, WEIGHTS_FILE, ".DS_Store"}:
        raise CheckpointError(f"{folder} holds other files. Choose a new or empty folder.")
    if held & {CARD_FILE, WEIGHTS_FILE} and not overwrite:
        raise CheckpointError(f"{folder} already holds a model. {OVERWRITE}")


def write_checkpoint(checkpoint: Checkpoint, folder: Path, overwrite: bool = False) -> None:
    card, files = checkpoint_files(checkpoint)
    try:
        with write_lock():
            check_destination(folder, overwrite)
            if folder.exists():
                _replace(folder, card, files)
            else:
                _create(folder.resolve(), files)
    except OSError as error:
        raise CheckpointError(f"Cannot save to {folder}: {error.strerror}.") from error


def checkpoint_files(checkpoint: Checkpoint) -> tuple[Card, dict[str, bytes]]:
    """Its card as it will be stored, with the digest of its weights, and each file's content."""
    weights = stored.to_bytes(_to_tensors(checkpoint))
    card = checkpoint.with_card(weights_sha256=sha256(weights).hexdigest()).card
    text = msgspec.json.format(msgspec.json.encode(card), indent=1) + b"\n"
    return card, {CARD_FILE: text, WEIGHTS_FILE: weights}


def _create(folder: Path, files: dict[str, bytes]) -> None:
    with whole_folder(folder) as new:
        for name, data in files.items():
            write_whole(new / name, data)


def _replace(folder: Path, card: Card, files: dict[str, bytes]) -> None:
    """No rename swaps two folders on every system, but one replaces a file.

    So the card alone decides which model the folder holds, and its weights are found by their
    digest until they have followed it.
    """
    _settle(folder)
    _create(staging := _staging(folder, card), files)
    try:
        patiently(lambda: (staging / CARD_FILE).replace(folder / CARD_FILE))
    finally:
        with suppress(OSError):  # The model is whole as it is.
            _settle(folder)


def _settle(folder: Path) -> None:
    """Move the card's weights in if they are still waiting, and clear away any others."""
    with suppress(CheckpointError, FileNotFoundError):
        waiting = _staging(folder, read_card(folder)) / WEIGHTS_FILE
        patiently(lambda: waiting.replace(folder / WEIGHTS_FILE))
    for path in folder.iterdir():
        if STAGING.fullmatch(path.name):
            shutil.rmtree(path)


def _staging(folder: Path, card: Card) -> Path:
    return folder / f"incoming-{file_name(card.weights_sha256[:16])}"


def _to_tensors(checkpoint: Checkpoint) -> stored.Tensors:
    tensors: stored.Tensors = {
        "directions": checkpoint.directions,
        **stored.under("features", stored.from_statistics(checkpoint.statistics)),
        **stored.under("head", stored.from_head(checkpoint.head)),
    }
    # Version 0.1.0 would ignore an export's scales, so it must refuse it: for lack of "photos".
    seen = {"fitted_on": checkpoint.fitted_on, "tuned_on": checkpoint.tuned_on}
    tensors |= stored.under("photos" if checkpoint.knows_photos else "later_photos", seen)
    for name, variant in checkpoint.variants.items():
        calibration = {
            "percentiles": variant.percentiles,
            "temperature": np.array([variant.temperature]),
            "least_support": variant.least_support,
        }
        if variant.usual is not None:
            calibration["usual_activations"] = variant.usual
        if variant.scales is not None:
            calibration["scales"] = variant.scales
        tensors |= stored.under(name, calibration | stored.from_adjustment(variant.adjustment))
    return tensors


def _from_tensors(card: Card, tensors: stored.Tensors) -> Checkpoint:
    head = stored.to_head(stored.part("head", tensors), len(card.concepts))
    marked = {tensors[f"{name}.percentiles"].shape[1] for name in card.variants}
    if len(head.bias) != len(card.classes) or marked != {len(card.concepts)}:
        raise ValueError("The card does not describe these weights.")
    variants = {
        name: Variant(
            stored.to_adjustment(stored.part(name, tensors)),
            tensors[f"{name}.percentiles"],
            tensors[f"{name}.temperature"].item(),
            tensors[f"{name}.least_support"],
            tensors.get(f"{name}.usual_activations"),
            tensors.get(f"{name}.scales"),
        )
        for name in card.variants
    }
    knows_photos = "photos.fitted_on" in tensors
    seen = stored.part("photos" if knows_photos else "later_photos", tensors)
    return Checkpoint(
        card,
        tensors["directions"],
        stored.to_statistics(stored.part("features", tensors)),
        head,
        variants,
        seen["fitted_on"],
        seen["tuned_on"],
        knows_photos=knows_photos,
    )
