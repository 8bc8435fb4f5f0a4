"""What is kept at home about a model's photos, and deleting a model with it.

There are three records: an error analysis, the validation photos' features, and a list of the
photos that the model has seen. Their files are named after its weights. No export carries them.
"""

import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import safetensors.numpy

from fvlc_core import storage
from fvlc_core.arrays import Floats, Indices, Mask, Tensors, from_levels, to_bytes, to_levels
from fvlc_core.data.photos import Example, Photo, Split
from fvlc_core.errors import CheckpointError, FvlcError
from fvlc_core.models.card import CARD_FILE, Card, read_card
from fvlc_core.models.registry import (
    Sharing,
    is_shipped,
    listed_model,
    model_cards,
    pointer_file,
    share,
)
from fvlc_core.storage import (
    file_name,
    located,
    patiently,
    portable,
    remove,
    write_json,
    write_whole,
)


class Shown(msgspec.Struct, frozen=True, array_like=True):
    """A photo as a record names it, so that the home folder may move."""

    path: str
    digest: str

    @classmethod
    def of(cls, photo: Photo) -> Shown:
        return cls(portable(photo.path) if photo.path.name else "", photo.digest)

    @property
    def photo(self) -> Photo:
        return Photo(located(self.path), self.digest)


class Mistake(msgspec.Struct, frozen=True):
    shown: Shown
    label: str
    answer: str
    probability: float
    reasons: tuple[str, ...]


class Review(msgspec.Struct, frozen=True, kw_only=True):
    """The error analysis that the Models page shows."""

    format_version: int = 1
    measured_on: str
    confusion: list[tuple[int, int, int]]  # A class, an answer and a count, for each pair that met.
    mistakes: list[Mistake]  # The most confident first.
    ranked_among: str
    photos: list[Shown]
    top_photos: list[list[int]]  # For each concept, indices in `photos`, highest first.
    clearest: int  # The concept to show first.


def read_review(card: Card) -> Review | None:
    return _read_review(review_file(card))


def write_review(review: Review, card: Card) -> None:
    write_json(review_file(card), review)


def reviewed_photos() -> Iterator[tuple[Path, list[Photo]]]:
    """Each review's file, and the photos that it shows."""
    for file in reviews_folder().glob("*.json"):
        if review := _read_review(file):
            shown = [*review.photos, *(mistake.shown for mistake in review.mistakes)]
            yield file, [entry.photo for entry in shown]


def _read_review(file: Path) -> Review | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(file.read_bytes(), type=Review)
    return None


@dataclass(frozen=True, eq=False)
class Validation:
    """The photos that an edit of the head is tried on, as base reads them."""

    features: Floats
    labels: Indices
    photos: Sequence[Photo]  # A shipped model's have no path.
    groups: Indices | None = None  # A number a photo, shared within a group, where that is known.

    def where(self, chosen: Mask) -> Validation:
        photos = [photo for photo, keep in zip(self.photos, chosen, strict=True) if keep]
        groups = None if self.groups is None else self.groups[chosen]
        return Validation(self.features[chosen], self.labels[chosen], photos, groups)


def read_validation(card: Card) -> Validation | None:
    return if_kept(_read_validation(_shipped_file(card) or validation_file(card)))


def write_validation(validation: Validation, card: Card) -> None:
    if if_kept(validation):
        shown = list(map(Shown.of, validation.photos))
        tensors: Tensors = {"features": validation.features}
        if validation.groups is not None:
            tensors["groups"] = validation.groups
        _write_validation(validation_file(card), tensors, validation.labels, shown)


def ship_validation(validation: Validation, name: str) -> None:
    shown = [Shown("", photo.digest) for photo in validation.photos]
    _write_validation(_shipped_as(name), to_levels(validation.features), validation.labels, shown)


def if_kept(validation: Validation | None) -> Validation | None:
    """None once the upload that it came from is deleted, since a page may still hold it."""
    if validation and validation.photos:
        path, uploads = validation.photos[0].path, storage.stored_data()
        if any(folder.parent == uploads and not folder.exists() for folder in path.parents):
            return None
    return validation


def validated_photos() -> Iterator[tuple[Path, Sequence[Photo]]]:
    """Each trained model's file, and the photos whose features it holds."""
    for file in reviews_folder().glob("*.safetensors"):
        if validation := _read_validation(file):
            yield file, validation.photos


def _read_validation(file: Path) -> Validation | None:
    with suppress(OSError, KeyError, safetensors.SafetensorError, msgspec.DecodeError):
        tensors = safetensors.numpy.load_file(file)
        shown = msgspec.json.decode(tensors["photos"].tobytes(), type=list[Shown])
        features = tensors["features"] if "features" in tensors else from_levels(tensors)
        photos = [entry.photo for entry in shown]
        return Validation(features, tensors["labels"], photos, tensors.get("groups"))
    return None


def _write_validation(file: Path, features: Tensors, labels: Indices, shown: list[Shown]) -> None:
    photos = np.frombuffer(msgspec.json.encode(shown), np.uint8)
    write_whole(file, to_bytes({**features, "labels": labels, "photos": photos}))


def read_seen_photos(card: Card) -> list[Example]:
    """Those that it was fitted or tuned on, if this machine trained it."""
    with suppress(OSError, msgspec.DecodeError):
        rows = msgspec.json.decode(
            _seen_file(card).read_bytes(), type=list[tuple[Shown, str, Split]]
        )
        return [Example(shown.photo, label, split) for shown, label, split in rows]
    return []


def write_seen_photos(examples: Iterable[Example], card: Card) -> None:
    write_json(_seen_file(card), [(Shown.of(e.photo), e.label, e.split) for e in examples])


def delete_model(name: str) -> None:
    """A model that was saved to a folder of the user's choice is only taken off the list."""
    if is_shipped(folder := listed_model(name)):
        raise FvlcError(f"{name!r} ships with FVLC Studio, and cannot be deleted.")
    with suppress(CheckpointError):
        card = read_card(folder)
        listed = [other.weights_sha256 for other in model_cards().values()]
        if listed.count(card.weights_sha256) == 1:  # A copy would share its records.
            delete_records(review_file(card))
    share(name, Sharing.PRIVATE)
    remove(pointer_file(name))
    managed = (storage.trained_models(), storage.runs())
    if any(folder.resolve().is_relative_to(parent.resolve()) for parent in managed):
        patiently(lambda: shutil.rmtree(folder))
    elif folder.is_symlink():
        folder.unlink()


def delete_records(file: Path) -> None:
    """One of a model's records, and its others."""
    for record in file.parent.glob(f"{file.stem}.*"):
        remove(record)


def reviews_folder() -> Path:
    return storage.home() / "reviews"


def review_file(card: Card) -> Path:
    return reviews_folder() / f"{file_name(card.weights_sha256)}.json"


def validation_file(card: Card) -> Path:
    return review_file(card).with_suffix(".safetensors")


def _seen_file(card: Card) -> Path:
    return review_file(card).with_suffix(".photos.json")


def _shipped_file(card: Card) -> Path | None:
    folders = (file.parent for file in storage.shipped_models().glob(f"*/{CARD_FILE}"))
    same = (f for f in folders if read_card(f).weights_sha256 == card.weights_sha256)
    return next((_shipped_as(folder.name) for folder in same), None)


def _shipped_as(name: str) -> Path:
    # "birds-cbm" and "birds-cem" were validated on the same photos, through the same encoder.
    stem, is_of_family, _ = name.partition("-")
    return (
        storage.assets() / "validation" / f"{stem}{'-family' if is_of_family else ''}.safetensors"
    )
