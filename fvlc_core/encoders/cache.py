"""The feature cache on disk, for training data. Photos that are only explained never reach it."""

from collections.abc import Iterator, Sequence
from itertools import islice, product, zip_longest
from typing import TypeAlias

import numpy as np

from fvlc_core.arrays import Floats
from fvlc_core.data.photos import Photo
from fvlc_core.data.pixels import PIXELS_VERSION, Edit, all_read, decode_each
from fvlc_core.encoders.backbone import Backbone
from fvlc_core.encoders.store import Store, key_for, open_store
from fvlc_core.encoders.views import join
from fvlc_core.errors import ImageError
from fvlc_core.progress import in_batches

# Decoding runs this many batches ahead of the network.
BATCHES_AHEAD = 4
KEYS_AT_ONCE = 500

Item: TypeAlias = tuple[Photo, Edit | None]


def encode_photos(
    backbone: Backbone,
    photos: Sequence[Photo],
    edits: Sequence[Edit] | None = None,
    views: int = 1,
) -> list[Floats | ImageError]:
    """For each photo, its features (after its edit, if given) or why it cannot be read."""
    items: list[Item] = list(zip_longest(photos, edits or ()))
    task = "Encoding perturbed photos" if edits else "Encoding photos"
    task += ", both views" * (views > 1)
    with open_store() as store:
        return [
            result
            for chunk in in_batches(items, BATCHES_AHEAD * backbone.batch_size, task, "photo")
            for result in _encode_chunk(store, backbone, chunk, views)
        ]


def encode_all(
    backbone: Backbone,
    photos: Sequence[Photo],
    edits: Sequence[Edit] | None = None,
    views: int = 1,
) -> Floats:
    """`encode_photos` as one array, for photos that must all be readable."""
    return np.stack(all_read(encode_photos(backbone, photos, edits, views)))


def count_cached(backbone: Backbone, photos: Sequence[Photo]) -> int:
    keys = [_key(backbone, (photo, None), 0) for photo in photos]
    starts = range(0, len(keys), KEYS_AT_ONCE)
    with open_store() as store:
        return sum(len(store.get(keys[start : start + KEYS_AT_ONCE])) for start in starts)


def _encode_chunk(
    store: Store, backbone: Backbone, items: Sequence[Item], views: int
) -> list[Floats | ImageError]:
    keys = {(item, view): _key(backbone, item, view) for item, view in product(items, range(views))}
    known, errors = store.get(list(keys.values())), {}
    photos = {key: photo for ((photo, _), _), key in keys.items()}
    missing = list(dict.fromkeys(item for (item, _), key in keys.items() if key not in known))

    def pixels(item: Item) -> Floats:
        photo, edit = item
        clean = backbone.preprocessing.pixels(photo.read())
        return edit.apply(clean, backbone.preprocessing) if edit else clean

    def pending() -> Iterator[tuple[bytes, tuple[Floats, int]]]:
        for item, result in zip(missing, decode_each(pixels, missing), strict=True):
            if isinstance(result, ImageError):
                errors[item] = result
            else:
                wanted = (view for view in range(views) if keys[item, view] not in known)
                yield from ((keys[item, view], (result, view)) for view in wanted)

    # Each batch is stored at once, so a killed run loses only the one that it was in.
    waiting = pending()
    while batch := dict(islice(waiting, backbone.batch_size)):
        rows = zip(batch, backbone.run(list(batch.values())), strict=True)
        store.put(new := {key: row.tobytes() for key, row in rows})
        known |= new
        # An upload may have been deleted while its photos were in the network.
        store.forget({photos[key].digest for key in new if not photos[key].path.exists()})

    def features(item: Item) -> Floats:
        outputs = [np.frombuffer(known[keys[item, view]], np.float32) for view in range(views)]
        return join(outputs, backbone.size).copy()  # A slice would hold on to the inner layer.

    return [errors.get(item) or features(item) for item in items]


def _key(backbone: Backbone, item: Item, view: int) -> bytes:
    photo, edit = item
    reading = backbone.name, backbone.preprocessing, PIXELS_VERSION, edit, view
    return key_for(photo.digest, reading)
