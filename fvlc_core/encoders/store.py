"""Where the feature cache lies: in a local file, or in the database that machines share."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from time import time_ns

import sqlalchemy as sql

from fvlc_core import settings
from fvlc_core.errors import DISK_FULL, FvlcError

CREATE = (
    "CREATE TABLE IF NOT EXISTS vectors "
    "(key BYTEA PRIMARY KEY, added BIGINT, size INT, vector BYTEA)",
    "CREATE INDEX IF NOT EXISTS by_age ON vectors (added, size)",
)
LOOK_UP = sql.text("SELECT key, vector FROM vectors WHERE key IN :keys").bindparams(
    sql.bindparam("keys", expanding=True)
)
STORE = sql.text("INSERT INTO vectors VALUES (:key, :added, :size, :vector) ON CONFLICT DO NOTHING")
TOTAL = sql.text("SELECT coalesce(sum(size), 0) FROM vectors")
DROP_OLDEST = sql.text("""
    DELETE FROM vectors WHERE added <= (
        SELECT max(added)
        FROM (SELECT added, sum(size) OVER (ORDER BY added DESC) AS newer FROM vectors) AS sums
        WHERE newer > :limit
    )
""")


class Store:
    """Each step opens the database anew, so its file can be deleted at any time."""

    def __init__(self) -> None:
        self._engine = sql.create_engine(settings.database("features"), poolclass=sql.NullPool)
        self._limit, self.has_grown = settings.cache_limit(), False

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        with self._transaction() as connection:
            return {row.key: row.vector for row in connection.execute(LOOK_UP, {"keys": keys})}
        return {}  # It was deleted just now.

    def put(self, rows: Mapping[bytes, bytes]) -> None:
        added, self.has_grown = time_ns(), True
        values = [{"key": k, "added": added, "size": len(v), "vector": v} for k, v in rows.items()]
        with self._transaction() as connection:
            connection.execute(STORE, values)

    def trim(self) -> None:
        with self._transaction() as connection:
            if connection.execute(TOTAL).scalar_one() > self._limit:
                connection.execute(DROP_OLDEST, {"limit": self._limit})

    @contextmanager
    def _transaction(self) -> Iterator[sql.Connection]:
        local = self._engine.name == "sqlite"
        # Each makes a second writer wait its turn.
        wait = "PRAGMA busy_timeout = 60000" if local else "SELECT pg_advisory_xact_lock(1)"
        try:
            with self._engine.begin() as connection:
                for statement in (wait, *CREATE):
                    connection.exec_driver_sql(statement)
                yield connection
        except sql.exc.DBAPIError as error:
            cause = str(error.orig).splitlines()[0]
            if "disk is full" in cause:
                raise FvlcError(DISK_FULL) from error
            # If it was deleted in the middle of this step, the next starts a new one.
            if getattr(error.orig, "sqlite_errorname", "") != "SQLITE_READONLY_DBMOVED":
                advice = f" It is safe to delete: {self._engine.url.database}" * local
                raise FvlcError(f"The feature cache failed ({cause}).{advice}") from error


@contextmanager
def open_store() -> Iterator[Store]:
    yield (store := Store())
    if store.has_grown:
        store.trim()
