"""Open the store that `--db` names."""

import logging
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from foldline.storage.sql.database import Database
from foldline.storage.sql.sql_store import SqlStore
from foldline.storage.sql.sqlite import SqliteDatabase
from foldline.storage.store import Store, StoreError

logger = logging.getLogger(__name__)


async def open_store(
    location: str, max_bytes: int | None = None, on_fault: Callable[[str], None] = logger.warning
) -> Store:
    """`location` is the path of a SQLite file, or a `postgresql://` URL.

    Writes are refused while the store takes `max_bytes`. `on_fault` is told of the failures that
    no caller sees, such as those of work in the background.
    """
    known_settings: dict[str, str] = {}
    database = database_at(location, known_settings, max_bytes)
    try:
        await database.start()
    except BaseException:
        await database.close()
        raise
    return SqlStore(database, known_settings, max_bytes, on_fault)


def database_at(
    location: str, known_settings: dict[str, str], max_bytes: int | None = None
) -> Database:
    if location.startswith(("postgresql://", "postgres://")):
        if not find_spec("asyncpg"):
            raise StoreError("PostgreSQL needs asyncpg. Install foldline[postgres].")
        from foldline.storage.sql.postgres import PostgresDatabase

        return PostgresDatabase(location)
    if "://" in location or location in ("", ":memory:"):
        raise StoreError("--db takes the path of a SQLite file, or a postgresql:// URL.")
    path = Path(location).expanduser().resolve()
    if path.is_dir():
        raise StoreError(f"{path} is a folder. Give --db a file, such as {path / 'foldline.db'}.")
    return SqliteDatabase(path, known_settings, max_bytes)
