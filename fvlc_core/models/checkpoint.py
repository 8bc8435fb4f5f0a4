"""A stored model: a card and safetensors weights, in a folder that appears whole."""

import os
from dataclasses import dataclass, fields, replace
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from fvlc_core.arrays import Floats
from fvlc_core.errors import CheckpointError, unknown
from fvlc_core.models.bottleneck import Bottleneck, ConceptMap, FeatureStatistics, Head, Marks
from fvlc_core.models.card import CARD_FILE, WEIGHTS_FILE, Card, damaged, read_card


@dataclass(frozen=True, eq=False)
class Adjustment:
    """How a variant's concept directions follow from the base ones, T: (T + change) map^T."""

    change: Floats | None = None
    map: Floats | None = None

    def concept_map(self, directions: Floats, statistics: FeatureStatistics) -> ConceptMap:
        adjusted = directions.astype(float)
        if self.change is not None:
            adjusted += self.change
        if self.map is not None:
            adjusted = adjusted @ self.map.astype(float).T
        return ConceptMap.along(adjusted, statistics)


@dataclass(frozen=True, eq=False)
class Variant:
    adjustment: Adjustment
    percentiles: Floats
    temperature: float
    least_support: Floats


@dataclass(frozen=True, eq=False)
class Checkpoint:
    card: Card
    directions: Floats
    statistics: FeatureStatistics
    head: Head
    variants: dict[str, Variant]

    def with_card(self, **changes: object) -> "Checkpoint":
        return replace(self, card=msgspec.structs.replace(self.card, **changes))

    def bottleneck(self, name: str) -> Bottleneck:
        if name not in self.variants:
            raise unknown("variant", name, self.variants)
        variant = self.variants[name]
        return Bottleneck(
            self.card.classes,
            self.card.concepts,
            variant.adjustment.concept_map(self.directions, self.statistics),
            self.head.at_temperature(variant.temperature),
            Marks(*variant.percentiles.astype(float)),
            variant.least_support,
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
    except (KeyError, ValueError) as error:
        raise damaged(folder, CARD_FILE) from error


def check_destination(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that cannot be written, or where writing would lose something."""
    existing = next(path for path in (folder.resolve(), *folder.resolve().parents) if path.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise CheckpointError(f"Cannot save to {folder}: {existing} is not a writable folder.")
    if folder.resolve() == Path.cwd():
        raise CheckpointError("A model replaces its folder whole, so it cannot be the current one.")
    held = {path.name for path in folder.iterdir()} if folder.exists() else set()
    if held - {CARD_FILE, WEIGHTS_FILE, ".DS_Store"}:
        raise CheckpointError(f"{folder} holds other files. Choose a new or empty folder.")
    if held & {CARD_FILE, WEIGHTS_FILE} and not overwrite:
        raise CheckpointError(
            f"{folder} already holds a model. Choose another folder, or --overwrite."
        )


def write_checkpoint(checkpoint: Checkpoint, folder: Path, overwrite: bool = False) -> None:
    check_destination(folder, overwrite)
    folder = folder.resolve()
    weights = safetensors.numpy.save(_to_tensors(checkpoint))
    card = checkpoint.with_card(weights_sha256=sha256(weights).hexdigest()).card
    files = {
        WEIGHTS_FILE: weights,
        CARD_FILE: msgspec.json.format(msgspec.json.encode(card), indent=1) + b"\n",
    }
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=f".{folder.name}-", dir=folder.parent) as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            new.mkdir()
            for name, data in files.items():
                with (new / name).open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
            try:
                if folder.exists():
                    folder.rename(old)
                new.rename(folder)
            finally:
                if old.exists() and not folder.exists():
                    old.rename(folder)
    except OSError as error:
        raise CheckpointError(f"Cannot save to {folder}: {error.strerror}.") from error


def _to_tensors(checkpoint: Checkpoint) -> dict[str, NDArray[Any]]:
    weights = checkpoint.head.weights
    tensors = {
        "directions": checkpoint.directions,
        "features.mean": checkpoint.statistics.mean,
        "features.covariance": checkpoint.statistics.covariance,
        "head.indices": np.argwhere(weights).astype(np.int32),
        "head.values": weights[weights != 0],
        "head.bias": checkpoint.head.bias,
    }
    for name, variant in checkpoint.variants.items():
        tensors[f"{name}.percentiles"] = variant.percentiles
        tensors[f"{name}.temperature"] = np.array([variant.temperature])
        tensors[f"{name}.least_support"] = variant.least_support
        for part, tensor in vars(variant.adjustment).items():
            if tensor is not None:
                tensors[f"{name}.{part}"] = tensor
    # safetensors writes an array's memory as it lies, which would scramble a transposed one.
    return {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}


def _from_tensors(card: Card, tensors: dict[str, NDArray[Any]]) -> Checkpoint:
    weights = np.zeros((len(tensors["head.bias"]), len(tensors["directions"])))
    if weights.shape != (len(card.classes), len(card.concepts)) or not card.variants:
        raise ValueError("The card does not describe these weights.")
    weights[tuple(tensors["head.indices"].T)] = tensors["head.values"]
    variants = {
        name: Variant(
            Adjustment(*(tensors.get(f"{name}.{part.name}") for part in fields(Adjustment))),
            tensors[f"{name}.percentiles"],
            tensors[f"{name}.temperature"].item(),
            tensors[f"{name}.least_support"],
        )
        for name in card.variants
    }
    statistics = FeatureStatistics(tensors["features.mean"], tensors["features.covariance"])
    return Checkpoint(
        card, tensors["directions"], statistics, Head(weights, tensors["head.bias"]), variants
    )
