"""A stored model: a card and safetensors weights, in a folder that always holds a whole one."""

import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy
import torch
from torch import nn

from fvlc_core.arrays import Indices, Tensors, part, to_bytes, under
from fvlc_core.data.images import Preprocessing
from fvlc_core.encoders.encoder import Adapter
from fvlc_core.errors import OVERWRITE, CheckpointError, check_writable
from fvlc_core.imports import load_plugins
from fvlc_core.models.card import (
    CARD_FILE,
    FORMAT_VERSION,
    WEIGHTS_FILE,
    Card,
    StoredPart,
    damaged,
    read_card,
)
from fvlc_core.models.explanation import Calibration
from fvlc_core.models.layers import (
    PART_TYPES,
    ConceptLayer,
    FeatureStatistics,
    Head,
    Part,
    Residual,
    as_tensor,
)
from fvlc_core.models.migration import from_format_1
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
# What is raised where a card and its tensors make no model.
UNFIT = (LookupError, TypeError, ValueError, RuntimeError, safetensors.SafetensorError)
CALIBRATION_ARRAYS = ("lowest", "absent", "present", "highest", "mean", "min_scores")


@dataclass(frozen=True, eq=False)
class Variant:
    concept_layer: ConceptLayer
    calibration: Calibration
    temperature: float = 1
    adapter: Adapter | None = None


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """All of a model but its encoder. Its variants share the head and the residual."""

    card: Card
    statistics: FeatureStatistics  # Of the training photos' pooled features.
    head: Head
    residual: Residual | None
    variants: dict[str, Variant]
    # `fingerprints` of the photos that it has seen, so that it is never measured on them.
    fitted_on: Indices
    tuned_on: Indices
    knows_photos: bool = True  # False where an export has left the trainer's fingerprints behind.

    @property
    def preprocessing(self) -> Preprocessing:
        return msgspec.convert(self.card.preprocessing, Preprocessing)

    def with_card(self, **changes: object) -> Checkpoint:
        return replace(self, card=msgspec.structs.replace(self.card, **changes))

    def among(self, classes: Sequence[str]) -> Checkpoint:
        """The same model, choosing among only these of its classes."""
        kept = [self.card.classes.index(name) for name in classes]

        def narrowed(variant: Variant) -> Variant:
            min_scores = variant.calibration.min_scores[kept]
            return replace(variant, calibration=replace(variant.calibration, min_scores=min_scores))

        return replace(
            self.with_card(classes=tuple(classes)),
            head=Head(self.head.weight[kept], self.head.bias[kept]),
            residual=self.residual and self.residual.replace(weight=self.residual.weight[kept]),
            variants={name: narrowed(variant) for name, variant in self.variants.items()},
        )


def read_checkpoint(folder: Path) -> Checkpoint:
    card, weights = read_files(folder)
    try:
        tensors = safetensors.numpy.load(weights)
        if card.format_version == 1:
            card, tensors = from_format_1(card, tensors)
        return _from_tensors(card, tensors)
    except UNFIT as error:
        raise damaged(folder, CARD_FILE) from error


def checkpoint_files(checkpoint: Checkpoint) -> tuple[Card, dict[str, bytes]]:
    """Its card as it will be stored, with the digest of its weights, and each file's content."""
    parts, tensors = _to_tensors(checkpoint)
    weights = to_bytes(tensors)
    card = checkpoint.with_card(
        format_version=FORMAT_VERSION, parts=parts, weights_sha256=sha256(weights).hexdigest()
    ).card
    try:
        _from_tensors(card, tensors)
    except UNFIT as error:
        raise CheckpointError(
            "This model could not be opened again, so it is not saved. Its parts must fit its "
            f"classes and concepts, and be rebuilt from their settings ({error!r})."
        ) from error
    text = msgspec.json.format(msgspec.json.encode(card), indent=1) + b"\n"
    return card, {CARD_FILE: text, WEIGHTS_FILE: weights}


def _to_tensors(checkpoint: Checkpoint) -> tuple[dict[str, StoredPart], Tensors]:
    modules: dict[str, nn.Module | None] = {
        "head": checkpoint.head,
        "residual": checkpoint.residual,
    }
    seen = {"fitted_on": checkpoint.fitted_on, "tuned_on": checkpoint.tuned_on}
    tensors = under("features", vars(checkpoint.statistics)) | under("photos", seen)
    tensors["photos.are_all"] = np.array([checkpoint.knows_photos])
    for name, variant in checkpoint.variants.items():
        modules |= under(name, {"concept_layer": variant.concept_layer, "adapter": variant.adapter})
        arrays = {field: getattr(variant.calibration, field) for field in CALIBRATION_ARRAYS}
        tensors |= under(f"{name}.calibration", arrays)
        tensors[f"{name}.temperature"] = np.array([variant.temperature], float)
    parts = {}
    for prefix, module in modules.items():
        if module is not None:
            parts[prefix] = _described(module)
            state = {key: _compact(t.cpu().numpy()) for key, t in module.state_dict().items()}
            tensors |= under(prefix, state)
    return parts, tensors


def _described(module: nn.Module) -> StoredPart:
    if isinstance(module, Head):
        return StoredPart("linear")
    if isinstance(module, Adapter):
        return StoredPart("lora", module.settings)
    if not isinstance(module, Part) or not module.type_name:
        kind = type(module).__name__
        raise CheckpointError(f'To be saved, {kind} needs a name: class {kind}(..., name="mine").')
    return StoredPart(module.type_name, module.settings)


def _compact(values: Any) -> Any:
    """In half the bytes, where that loses nothing."""
    with np.errstate(over="ignore"):
        half = values.astype(np.float16) if values.dtype == np.float32 else values
    return half if np.array_equal(half, values) else values


def _from_tensors(card: Card, tensors: Tensors) -> Checkpoint:
    modules = {
        prefix: _restored(kind, part(prefix, tensors)) for prefix, kind in card.parts.items()
    }
    variants = {}
    for name in card.variants:
        layer, arrays = modules[f"{name}.concept_layer"], part(f"{name}.calibration", tensors)
        calibration = Calibration(
            **arrays, score=card.score, of_probabilities=layer.gives_probabilities
        )
        temperature = tensors[f"{name}.temperature"].item()
        variants[name] = Variant(layer, calibration, temperature, modules.get(f"{name}.adapter"))
    shapes = {(len(v.calibration.min_scores), len(v.calibration.absent)) for v in variants.values()}
    if {*shapes, modules["head"].weight.shape} != {(len(card.classes), len(card.concepts))}:
        raise ValueError("The card does not describe these weights.")
    msgspec.convert(card.preprocessing, Preprocessing)  # Now, while a fault can name the file.
    return Checkpoint(
        card,
        FeatureStatistics(**part("features", tensors)),
        modules["head"],
        modules.get("residual"),
        variants,
        tensors["photos.fitted_on"],
        tensors["photos.tuned_on"],
        tensors["photos.are_all"].item(),
    )


def _restored(kind: StoredPart, arrays: Tensors) -> Any:
    state = {
        name: as_tensor(array) if array.dtype.kind == "f" else torch.tensor(array)
        for name, array in arrays.items()
    }
    if kind.type == "linear":
        return Head(**state)
    if kind.type == "lora":
        adapter = Adapter(**kind.settings)
        adapter.load_state_dict(state)
        return adapter
    load_plugins()
    if kind.type not in PART_TYPES:
        raise CheckpointError(
            f"This model has a part of type {kind.type!r}. Install or import what defines it."
        )
    return PART_TYPES[kind.type].restore(state, kind.settings)


def read_files(folder: Path) -> tuple[Card, bytes]:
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
    write_files(*checkpoint_files(checkpoint), folder, overwrite)


def write_files(card: Card, files: dict[str, bytes], folder: Path, overwrite: bool = False) -> None:
    try:
        with write_lock():
            check_destination(folder, overwrite)
            if folder.exists():
                _replace(folder, card, files)
            else:
                _create(folder.resolve(), files)
    except OSError as error:
        raise CheckpointError(f"Cannot save to {folder}: {error.strerror}.") from error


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
