"""What a trained model made of its own photos. It is kept apart, so no export carries it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from fvlc_core import settings
from fvlc_core.data.photos import Photo
from fvlc_core.models.card import Card
from fvlc_core.storage import file_name, located, portable, write_json


class Shown(msgspec.Struct, frozen=True, array_like=True):
    path: str
    digest: str

    @classmethod
    def of(cls, photo: Photo) -> "Shown":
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
    format_version: int = 1
    measured_on: str
    confusion: list[tuple[int, int, int]]  # A class, an answer and a count, for each pair that met.
    mistakes: list[Mistake]  # The surest first.
    ranked_among: str
    photos: list[Shown]
    top_photos: list[list[int]]  # For each concept, places in `photos`, highest first.
    clearest: int  # The concept to show first.


def read_review(card: Card) -> Review | None:
    return _read(review_file(card))


def write_review(review: Review, card: Card) -> None:
    write_json(review_file(card), review)


def review_file(card: Card) -> Path:
    return reviews_folder() / f"{file_name(card.weights_sha256)}.json"


def reviews_folder() -> Path:
    return settings.home() / "reviews"


def reviewed_photos() -> Iterator[tuple[Path, list[Photo]]]:
    """Each review's file, and the photos that it shows."""
    for file in reviews_folder().glob("*.json"):
        if review := _read(file):
            shown = [*review.photos, *(mistake.shown for mistake in review.mistakes)]
            yield file, [entry.photo for entry in shown]


def _read(file: Path) -> Review | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(file.read_bytes(), type=Review)
    return None
