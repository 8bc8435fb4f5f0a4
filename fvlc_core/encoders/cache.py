"""The feature cache, for training data. Photos that are only explained never reach it."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from hashlib import sha256
from itertools import islice, product, zip_longest
from pathlib import Path
from time import time_ns
from zlib import crc32

import numpy as np
import sqlalchemy as sql
import torch
from numpy.typing import NDArray

from fvlc_core import storage
from fvlc_core.arrays import Floats
from fvlc_core.data.images import PIXELS_VERSION, Edit, Preprocessing, all_read, decode_each
from fvlc_core.data.photos import Photo
from fvlc_core.encoders.encoder import VIEWS, Encoder, Reads, View, join, reads_patches
from fvlc_core.errors import DISK_FULL, FvlcError, ImageError
from fvlc_core.progress import in_batches

KEY_BYTES, CHECKSUM_BYTES = 48, 4
PATCH_PRECISION = np.float16
# SQLite's other errors say that the file is not as it was written.
NOT_DAMAGE = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)

WAIT = "PRAGMA busy_timeout = 60000"
CREATE = (
    "CREATE TABLE IF NOT EXISTS vectors "
    "(key BYTEA PRIMARY KEY, added BIGINT, size INT, vector BYTEA)",
    "CREATE INDEX IF NOT EXISTS by_age ON vectors (added, size)",
)
LOOK_UP = sql.text("SELECT key, vector FROM vectors WHERE key IN :keys").bindparams(
    sql.bindparam("keys", expanding=True)
)
STORE = sql.text("""
    INSERT INTO vectors VALUES (:key, :added, :size, :vector)
    ON CONFLICT (key) DO UPDATE SET vector = excluded.vector
""")
DROP_BETWEEN = sql.text("DELETE FROM vectors WHERE key BETWEEN :first AND :last")
# An earlier format's keys do not say which photo they are of, so they may be of any.
DROP_UNTRACEABLE = sql.text(f"DELETE FROM vectors WHERE length(key) != {KEY_BYTES}")
TOTAL = sql.text("SELECT coalesce(sum(size), 0) FROM vectors")
DROP_OLDEST = sql.text("""
    DELETE FROM vectors WHERE added <= (
        SELECT max(added)
        FROM (SELECT added, sum(size) OVER (ORDER BY added DESC) AS newer FROM vectors) AS sums
        WHERE newer > :limit
    )
""")

# Decoding runs this many batches ahead of the network.
BATCHES_AHEAD = 4
KEYS_AT_ONCE = 100

type Item = tuple[Photo, Edit | None]
type Summarise = Callable[[Floats], Floats]

SIDE = 40
BATCH = 256
SQUARE = Preprocessing(SIDE)


def key_for(digest: str, reading: object) -> bytes:
    """It begins with the photo's digest, so that all of one photo's rows can be found."""
    return (bytes.fromhex(digest) + sha256(repr(reading).encode()).digest())[:KEY_BYTES]


class Store:
    """Each step opens the database anew, so its file can be deleted at any time.

    Damage only makes rows go missing: each has a checksum, and a broken file is started afresh.
    """

    def __init__(self) -> None:
        self._engine = sql.create_engine(storage.database("features"), poolclass=sql.NullPool)
        self._is_local = self._engine.name == "sqlite"
        self._limit = storage.cache_limit()
        self.has_grown = False

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        rows = []
        with self._surviving_damage(), self._transaction() as connection:
            rows = list(connection.execute(LOOK_UP, {"keys": keys}))
        return {key: row[:-CHECKSUM_BYTES] for key, row in rows if _is_intact(key, row)}

    def put(self, rows: Mapping[bytes, bytes]) -> None:
        added = time_ns()
        self.has_grown = True
        values = [
            {"key": key, "added": added, "size": len(row), "vector": row + _checksum(key, row)}
            for key, row in rows.items()
        ]
        with self._surviving_damage(), self._transaction() as connection:
            connection.execute(STORE, values)

    def trim(self) -> None:
        with self._surviving_damage(), self._transaction() as connection:
            if connection.execute(TOTAL).scalar_one() > self._limit:
                connection.execute(DROP_OLDEST, {"limit": self._limit})

    def forget(self, digests: Iterable[str]) -> None:
        """Drop these photos' rows, for every encoder, view and perturbation."""
        starts = map(bytes.fromhex, digests)
        spans = [{"first": start, "last": start.ljust(KEY_BYTES, b"\xff")} for start in starts]
        if spans:
            with self._surviving_damage(erasing=True), self._transaction() as connection:
                connection.execute(DROP_BETWEEN, spans)

    def purge(self) -> None:
        """Write the table anew, since a database leaves parts of dropped rows in its files."""
        with self._surviving_damage(erasing=True):
            with self._transaction() as connection:
                connection.execute(DROP_UNTRACEABLE)
            with self._engine.execution_options(isolation_level="AUTOCOMMIT").connect() as alone:
                for statement in (WAIT, "VACUUM") if self._is_local else ("VACUUM FULL vectors",):
                    alone.exec_driver_sql(statement)

    @contextmanager
    def _transaction(self) -> Iterator[sql.Connection]:
        # Each makes a second writer wait its turn.
        if self._is_local:
            opening = [WAIT, "PRAGMA secure_delete = ON"]
        else:
            opening = ["SELECT pg_advisory_xact_lock(1)"]
        with self._engine.begin() as connection:
            for statement in (*opening, *CREATE):
                connection.exec_driver_sql(statement)
            yield connection

    @contextmanager
    def _surviving_damage(self, erasing: bool = False) -> Iterator[None]:
        """A damaged file is deleted. So is one in which `erasing` fails, as on a full disk."""
        try:
            yield
        except UnicodeDecodeError:  # SQLite's message quotes the damage.
            self._delete_file()
        except sql.exc.DBAPIError as error:
            code = getattr(error.orig, "sqlite_errorcode", 0)
            if code == sqlite3.SQLITE_READONLY_DBMOVED:
                return  # It was deleted in the middle of this step. The next starts a new one.
            if code == sqlite3.SQLITE_FULL and not erasing:
                raise FvlcError(DISK_FULL) from error
            is_damage = code == sqlite3.SQLITE_IOERR_SHORT_READ or code & 0xFF not in NOT_DAMAGE
            if not self._is_local or not (is_damage or erasing):
                cause = str(error.orig).splitlines()[0]
                raise FvlcError(f"The feature cache failed ({cause}).") from error
            self._delete_file()

    def _delete_file(self) -> None:
        file = Path(str(self._engine.url.database))
        try:
            file.unlink(missing_ok=True)
        except OSError as error:
            raise FvlcError(f"The feature cache failed. It is safe to delete: {file}") from error


@contextmanager
def open_store() -> Iterator[Store]:
    yield (store := Store())
    if store.has_grown:
        store.trim()


def _checksum(key: bytes, vector: bytes) -> bytes:
    """Of the key too, or a damaged index could lead to another photo's features."""
    return crc32(vector, crc32(key)).to_bytes(CHECKSUM_BYTES)


def _is_intact(key: object, row: object) -> bool:
    # Damage can change even a value's type.
    if not (isinstance(key, bytes) and isinstance(row, bytes)):
        return False
    return row[-CHECKSUM_BYTES:] == _checksum(key, row[:-CHECKSUM_BYTES])


def encode_photos(
    encoder: Encoder,
    photos: Sequence[Photo],
    edits: Sequence[Edit] | None = None,
    reads: Reads = "pooled",
    summarise: Summarise | None = None,
) -> list[Floats | ImageError]:
    """For each photo, its features (after its edit, if given) or why it cannot be read.

    Patches take over half a megabyte a photo, so `summarise` can shorten each batch as it comes.
    """
    items: list[Item] = list(zip_longest(photos, edits or ()))
    task = "Encoding perturbed photos" if edits else "Encoding photos"
    if len(VIEWS[reads]) > 1:
        task += ", both views"
    results: list[Floats | ImageError] = []
    with open_store() as store:
        for chunk in in_batches(items, BATCHES_AHEAD * encoder.batch_size, task, "photo"):
            read = _encode_chunk(store, encoder, chunk, reads)
            if summarise and (rows := [r for r in read if not isinstance(r, ImageError)]):
                short = iter(summarise(np.stack(rows)))
                read = [r if isinstance(r, ImageError) else next(short).copy() for r in read]
            results += read
    return results


def encode_all(
    encoder: Encoder,
    photos: Sequence[Photo],
    edits: Sequence[Edit] | None = None,
    reads: Reads = "pooled",
    summarise: Summarise | None = None,
) -> Floats:
    """`encode_photos` as one array, for photos that must all be readable."""
    return np.stack(all_read(encode_photos(encoder, photos, edits, reads, summarise)))


def fill_cache(encoder: Encoder, photos: Sequence[Photo], reads: Reads) -> list[ImageError | None]:
    """For each photo, why it cannot be read, if it cannot. No features stay in memory."""
    results = encode_photos(encoder, photos, None, reads, lambda features: features[:, :0])
    return [result if isinstance(result, ImageError) else None for result in results]


def count_cached(encoder: Encoder, photos: Sequence[Photo], reads: Reads = "pooled") -> int:
    fingerprint = encoder.fingerprint
    keys = [_key(fingerprint, (photo, None), VIEWS[reads][0]) for photo in photos]
    starts = range(0, len(keys), KEYS_AT_ONCE)
    with open_store() as store:
        return sum(len(store.get(keys[start : start + KEYS_AT_ONCE])) for start in starts)


def _encode_chunk(
    store: Store, encoder: Encoder, items: Sequence[Item], reads: Reads
) -> list[Floats | ImageError]:
    fingerprint, views = encoder.fingerprint, VIEWS[reads]
    precision = PATCH_PRECISION if reads_patches(reads) else np.float32
    keys = {(item, view): _key(fingerprint, item, view) for item, view in product(items, views)}
    known, errors = store.get(list(keys.values())), {}
    photos = {key: photo for ((photo, _), _), key in keys.items()}
    if reads == "pooled":
        known |= _from_patches(
            store, encoder, {k: i for (i, _), k in keys.items() if k not in known}
        )
    missing = list(dict.fromkeys(item for (item, _), key in keys.items() if key not in known))
    if missing and encoder.finds_a_change():  # What is stored outlives this process.
        return _encode_chunk(store, encoder, items, reads)

    def pixels(item: Item) -> Floats:
        photo, edit = item
        clean = encoder.preprocessing.pixels(photo.read())
        return edit.apply(clean, encoder.preprocessing) if edit else clean

    def pending() -> Iterator[tuple[bytes, tuple[Floats, View]]]:
        for item, result in zip(missing, decode_each(pixels, missing), strict=True):
            if isinstance(result, ImageError):
                errors[item] = result
            else:
                wanted = (view for view in views if keys[item, view] not in known)
                yield from ((keys[item, view], (result, view)) for view in wanted)

    # Each batch is stored at once, so a killed run loses only the one that it was in.
    waiting = pending()
    while batch := dict(islice(waiting, encoder.batch_size)):
        rows = zip(batch, encoder.run(list(batch.values())), strict=True)
        store.put(new := {key: row.astype(precision).tobytes() for key, row in rows})
        known |= new
        # An upload may have been deleted while its photos were in the network.
        store.forget({photos[key].digest for key in new if not photos[key].path.exists()})

    def features(item: Item) -> Floats:
        outputs: list[Floats] = [np.frombuffer(known[keys[item, v]], precision) for v in views]
        if reads_patches(reads):
            outputs = [_widened(output).reshape(-1, encoder.size) for output in outputs]
        return join(outputs, reads, encoder.size).copy()  # A slice would keep the hidden features.

    return [errors.get(item) or features(item) for item in items]


def _from_patches(
    store: Store, encoder: Encoder, wanted: Mapping[bytes, Item]
) -> dict[bytes, bytes]:
    """A pass that gave a photo's patches gave its pooled features too."""
    if not wanted:
        return {}
    fingerprint = encoder.fingerprint
    keys = {_key(fingerprint, item, View(patches=True)): key for key, item in wanted.items()}
    return {
        keys[key]: _widened(np.frombuffer(row, PATCH_PRECISION, encoder.size)).tobytes()
        for key, row in store.get(list(keys)).items()
    }


def _widened(values: Floats) -> Floats:
    return torch.tensor(values).float().numpy()  # Many times faster than NumPy's own.


def _key(fingerprint: str, item: Item, view: View) -> bytes:
    photo, edit = item
    return key_for(photo.digest, (fingerprint, PIXELS_VERSION, edit and edit.cache_key, view))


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
