"""The feature cache on disk, for training data. Photos that are only explained never reach it."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from hashlib import sha256

import numpy as np

from fvlc_core import settings
from fvlc_core.arrays import Floats
from fvlc_core.data.photos import Photo
from fvlc_core.data.pixels import PIXELS_VERSION, Edit
from fvlc_core.encoders.clip import Encoder
from fvlc_core.errors import FvlcError, ImageError
from fvlc_core.progress import in_batches

# Photos decoded together and then committed: the most that a killed run encodes again.
CHUNK = 128

CREATE = "CREATE TABLE IF NOT EXISTS features (key BLOB PRIMARY KEY, vector BLOB)"
LOOK_UP = "SELECT vector FROM features WHERE key = ?"
STORE = "INSERT OR IGNORE INTO features VALUES (?, ?)"


def encode_photos(
    encoder: Encoder,
    photos: Sequence[Photo],
    edits: Sequence[Edit] | None = None,
    task: str = "Encoding photos",
) -> list[Floats | ImageError]:
    """For each photo, its features (after its edit, if given) or why it cannot be read."""

    def key(index: int) -> bytes:
        edit = edits[index] if edits else None
        identity = (photos[index].digest, encoder.name, encoder.preprocessing, PIXELS_VERSION, edit)
        return sha256(repr(identity).encode()).digest()

    preprocessing = encoder.preprocessing
    results: dict[int, Floats | ImageError] = {}
    with _connect() as cache:
        for chunk in in_batches(range(len(photos)), CHUNK, task, "photo"):
            for index in chunk:
                if row := cache.execute(LOOK_UP, [key(index)]).fetchone():
                    results[index] = np.frombuffer(row[0], np.float32)
            missing = [index for index in chunk if index not in results]
            ready = {}
            for index, pixels in zip(
                missing, preprocessing.read_each([photos[i].path for i in missing]), strict=True
            ):
                if isinstance(pixels, ImageError):
                    results[index] = pixels
                else:
                    ready[index] = edits[index].apply(pixels, preprocessing) if edits else pixels
            if ready:
                encoded = dict(zip(ready, encoder.encode(list(ready.values())), strict=True))
                results.update(encoded)
                with cache:
                    cache.executemany(
                        STORE, [(key(i), vector.tobytes()) for i, vector in encoded.items()]
                    )
    return [results[index] for index in range(len(photos))]


def encode_all(
    encoder: Encoder,
    photos: Sequence[Photo],
    edits: Sequence[Edit] | None = None,
    task: str = "Encoding photos",
) -> Floats:
    """`encode_photos` as one array, for photos that must all be readable."""
    rows = []
    for result in encode_photos(encoder, photos, edits, task):
        if isinstance(result, ImageError):
            raise result
        rows.append(result)
    return np.stack(rows)


@contextmanager
def _connect() -> Iterator[sqlite3.Connection]:
    path = settings.home() / "features.sqlite"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, timeout=60)) as cache:
            cache.execute(CREATE)
            yield cache
    except (sqlite3.Error, OSError) as error:
        raise FvlcError(
            f"The feature cache {path} failed ({error}). It is safe to delete."
        ) from error
