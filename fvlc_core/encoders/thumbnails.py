"""Tiny versions of photos, for finding near copies. They are cached, and dropped, with features."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fvlc_core.data.photos import Photo
from fvlc_core.data.pixels import PIXELS_VERSION, Preprocessing, decode_each
from fvlc_core.encoders.store import key_for, open_store
from fvlc_core.errors import ImageError
from fvlc_core.progress import in_batches

SIDE = 40
BATCH = 256
SQUARE = Preprocessing(SIDE, (), ())


def thumbnails(photos: Sequence[Photo]) -> NDArray[np.uint8]:
    """Photos x rows x columns x RGB. One that cannot be read is black."""
    keys = {photo: key_for(photo.digest, ("thumbnail", SIDE, PIXELS_VERSION)) for photo in photos}
    black, rows = bytes(3 * SIDE**2), bytearray()
    with open_store() as store:
        for batch in in_batches(photos, BATCH, "Looking for near copies", "photo"):
            known = store.get([keys[photo] for photo in batch])
            missing = [photo for photo in batch if keys[photo] not in known]
            results = zip(missing, decode_each(_thumbnail, missing), strict=True)
            if new := {keys[p]: row for p, row in results if not isinstance(row, ImageError)}:
                store.put(new)
                known |= new
                # An upload may have been deleted meanwhile.
                store.forget(photo.digest for photo in missing if not photo.path.exists())
            rows += b"".join(known.get(keys[photo], black) for photo in batch)
    return np.frombuffer(rows, np.uint8).reshape(-1, SIDE, SIDE, 3)


def _thumbnail(photo: Photo) -> bytes:
    return SQUARE.crop(photo.read()).tobytes()
