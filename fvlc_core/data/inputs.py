"""What people hold in Python, as photos and data sets."""

from collections.abc import Iterable
from typing import Any, Unpack

from fvlc_core.data.images import Source
from fvlc_core.data.photos import Dataset, Photo
from fvlc_core.data.text import Choices


def each_photo(images: Any) -> Iterable[Source]:
    """The photos in anything that holds some, less their labels."""
    return list(images)


def as_photos(images: Any) -> list[Photo]:
    """Unlabelled photos, as files."""
    return list(images)


def as_dataset(data: Any, **choices: Unpack[Choices]) -> Dataset:
    """Labelled photos, or their features, in any form."""
    from fvlc_core.data.datasets import read_dataset

    return data if isinstance(data, Dataset) else read_dataset(data, **choices)
