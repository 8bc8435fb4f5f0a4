"""A stored model: a card and safetensors weights, in a folder that appears whole."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path

import msgspec
import numpy as np
import safetensors.numpy

from fvlc_core.arrays import Floats, Indices
from fvlc_core.errors import OVERWRITE, CheckpointError, check_writable
from fvlc_core.models import tensors as stored
from fvlc_core.models.adjustments import Adjustment
from fvlc_core.models.bottleneck import Bottleneck, FeatureStatistics, Head, Marks, Reader
from fvlc_core.models.card import CARD_FILE, WEIGHTS_FILE, Card, damaged, read_card
from fvlc_core.storage import whole_folder, write_whole


@dataclass(frozen=True, eq=False)
class Variant:
    adjustment: Adjustment
    percentiles: Floats
    temperature: float
    least_support: Floats
    usual: Floats | None = None  # Each concept's mean, if its activations are probabilities.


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

    def with_card(self, **changes: object) -> "Checkpoint":
        return replace(self, card=msgspec.structs.replace(self.card, **changes))

    def bottleneck(self, name: str, concept_map: Reader | None = None) -> Bottleneck:
        variant = self.variants[name]
        lowest, absent, present, highest = variant.percentiles.astype(float)
        parts = self.directions, self.statistics
        return Bottleneck(
            self.card.classes,
            self.card.concepts,
            concept_map or variant.adjustment.concept_map(*parts),
            self.head.at_temperature(variant.temperature),
            Marks(lowest, absent, present, highest, 0 if variant.usual is None else variant.usual),
            variant.least_support,
            variant.adjustment.bypass(*parts, self.head, variant.temperature),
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
    card = read_card(folder)
    try:
        data = (folder / WEIGHTS_FILE).read_bytes()
    except OSError as error:
        raise damaged(folder, WEIGHTS_FILE) from error
    if sha256(data).hexdigest() != card.weights_sha256:
        raise damaged(folder, WEIGHTS_FILE)
    try:
        return _from_tensors(card, safetensors.numpy.load(data))
    except (KeyError, IndexError, ValueError, safetensors.SafetensorError) as error:
        raise damaged(folder, CARD_FILE) from error


def check_destination(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that cannot be written, or where writing would lose something."""
    check_writable(folder, CheckpointError)
    if folder.resolve() == Path.cwd():
        raise CheckpointError("A model replaces its folder whole, so it cannot be the current one.")
    held = {path.name for path in folder.iterdir()} if folder.exists() else set()
    if held - {CARD_FILE, WEIGHTS_FILE, ".DS_Store"}:
        raise CheckpointError(f"{folder} holds other files. Choose a new or empty folder.")
    if held & {CARD_FILE, WEIGHTS_FILE} and not overwrite:
        raise CheckpointError(f"{folder} already holds a model. {OVERWRITE}")


def write_checkpoint(checkpoint: Checkpoint, folder: Path, overwrite: bool = False) -> None:
    check_destination(folder, overwrite)
    folder = folder.resolve()
    weights = stored.to_bytes(_to_tensors(checkpoint))
    card = checkpoint.with_card(weights_sha256=sha256(weights).hexdigest()).card
    files = {
        WEIGHTS_FILE: weights,
        CARD_FILE: msgspec.json.format(msgspec.json.encode(card), indent=1) + b"\n",
    }
    try:
        with whole_folder(folder) as new:
            for name, data in files.items():
                write_whole(new / name, data)
    except OSError as error:
        raise CheckpointError(f"Cannot save to {folder}: {error.strerror}.") from error


def _to_tensors(checkpoint: Checkpoint) -> stored.Tensors:
    tensors: stored.Tensors = {
        "directions": checkpoint.directions,
        "photos.fitted_on": checkpoint.fitted_on,
        "photos.tuned_on": checkpoint.tuned_on,
        **stored.under("features", stored.from_statistics(checkpoint.statistics)),
        **stored.under("head", stored.from_head(checkpoint.head)),
    }
    for name, variant in checkpoint.variants.items():
        calibration = {
            "percentiles": variant.percentiles,
            "temperature": np.array([variant.temperature]),
            "least_support": variant.least_support,
        }
        if variant.usual is not None:
            calibration["usual_activations"] = variant.usual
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
        )
        for name in card.variants
    }
    return Checkpoint(
        card,
        tensors["directions"],
        stored.to_statistics(stored.part("features", tensors)),
        head,
        variants,
        tensors["photos.fitted_on"],
        tensors["photos.tuned_on"],
    )
