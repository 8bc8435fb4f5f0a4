"""Where the feature cache lies: in a local file, or in the database that machines share."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from time import time_ns
from zlib import crc32

import sqlalchemy as sql

from fvlc_core import settings
from fvlc_core.errors import DISK_FULL, FvlcError

KEY_BYTES, CHECKSUM_BYTES = 48, 4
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


def key_for(digest: str, reading: object) -> bytes:
    """It begins with the photo's digest, so that all of one photo's rows can be found."""
    return (bytes.fromhex(digest) + sha256(repr(reading).encode()).digest())[:KEY_BYTES]


class Store:
    """Each step opens the database anew, so its file can be deleted at any time.

    Damage only makes rows go missing: each has a checksum, and a broken file is started afresh.
    """

    def __init__(self) -> None:
        self._engine = sql.create_engine(settings.database("features"), poolclass=sql.NullPool)
        self._is_local = self._engine.name == "sqlite"
        self._limit = settings.cache_limit()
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
            if not self._is_local or (code & 0xFF in NOT_DAMAGE and not erasing):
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
