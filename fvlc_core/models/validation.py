"""A model's validation photos, as features, to try edits on. No export carries them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import safetensors.numpy

from fvlc_core import settings
from fvlc_core.arrays import Floats, Indices, Mask
from fvlc_core.data.photos import Photo
from fvlc_core.models.card import CARD_FILE, Card, read_card
from fvlc_core.models.review import Shown, review_file, reviews_folder
from fvlc_core.models.tensors import Tensors, from_levels, to_bytes, to_levels
from fvlc_core.storage import write_whole


@dataclass(frozen=True, eq=False)
class Validation:
    features: Floats
    labels: Indices
    photos: Sequence[Photo]  # A shipped model's have no path.
    groups: Indices | None = None  # A number a photo, shared within a group, where that is known.

    def where(self, chosen: Mask) -> "Validation":
        photos = [photo for photo, keep in zip(self.photos, chosen, strict=True) if keep]
        groups = None if self.groups is None else self.groups[chosen]
        return Validation(self.features[chosen], self.labels[chosen], photos, groups)


def read_validation(card: Card) -> Validation | None:
    return if_kept(_read(_shipped_file(card) or validation_file(card)))


def write_validation(validation: Validation, card: Card) -> None:
    if if_kept(validation):
        shown = list(map(Shown.of, validation.photos))
        tensors: Tensors = {"features": validation.features}
        if validation.groups is not None:
            tensors["groups"] = validation.groups
        _write(validation_file(card), tensors, validation.labels, shown)


def if_kept(validation: Validation | None) -> Validation | None:
    """None once the upload that it came from is deleted, since a page may still hold it."""
    if validation and validation.photos:
        path, uploads = validation.photos[0].path, settings.stored_data()
        if any(folder.parent == uploads and not folder.exists() for folder in path.parents):
            return None
    return validation


def validated_photos() -> Iterator[tuple[Path, Sequence[Photo]]]:
    """Each trained model's file, and the photos whose features it holds."""
    for file in reviews_folder().glob("*.safetensors"):
        if validation := _read(file):
            yield file, validation.photos


def ship_validation(validation: Validation, name: str) -> None:
    shown = [Shown("", photo.digest) for photo in validation.photos]
    _write(_shipped_as(name), to_levels(validation.features), validation.labels, shown)


def validation_file(card: Card) -> Path:
    return review_file(card).with_suffix(".safetensors")


def _read(file: Path) -> Validation | None:
    with suppress(OSError, KeyError, safetensors.SafetensorError, msgspec.DecodeError):
        tensors = safetensors.numpy.load_file(file)
        shown = msgspec.json.decode(tensors["photos"].tobytes(), type=list[Shown])
        features = tensors["features"] if "features" in tensors else from_levels(tensors)
        photos = [entry.photo for entry in shown]
        return Validation(features, tensors["labels"], photos, tensors.get("groups"))
    return None


def _write(file: Path, features: Tensors, labels: Indices, shown: list[Shown]) -> None:
    photos = np.frombuffer(msgspec.json.encode(shown), np.uint8)
    write_whole(file, to_bytes({**features, "labels": labels, "photos": photos}))


def _shipped_file(card: Card) -> Path | None:
    folders = (file.parent for file in settings.shipped_models().glob(f"*/{CARD_FILE}"))
    same = (f for f in folders if read_card(f).weights_sha256 == card.weights_sha256)
    return next((_shipped_as(folder.name) for folder in same), None)


def _shipped_as(name: str) -> Path:
    # "birds-cem" was validated on the same photos as "birds".
    return settings.assets() / "validation" / f"{name.partition('-')[0]}.safetensors"
