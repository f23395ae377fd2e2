"""The SQLite file: making it, telling it from other files, and setting it aside when damaged.

Connections are opened and files are moved under one lock, which all processes share, so nobody
pairs a database with another one's WAL.

Deleting rows takes a little room before it gives any back. So foldline stops writing before the
disk is full, and keeps a spare file to give up in case another program fills it.
"""

import logging
import os
import secrets
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from foldline.storage.sql.database import WAIT_SECONDS
from foldline.storage.sql.packing import Unreadable
from foldline.storage.store import StoreError

APPLICATION_ID = int.from_bytes(b"fold")
WAL_BYTES = 2 * 1024 * 1024
MOST_WAL_BYTES = 8 * WAL_BYTES  # from here, a commit itself waits for a checkpoint
LEAST_FREE_BYTES = 2 * 1024 * 1024
STEP_BYTES = 1024 * 1024  # more than one step of a deletion usually writes
SPARE_GRAIN = 128 * 1024

logger = logging.getLogger(__name__)


def is_damage(error: BaseException) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return isinstance(error, Unreadable) or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class SqliteFile:
    def __init__(self, path: Path, prepare: Callable[[sqlite3.Connection], None]) -> None:
        self.path = path
        self._name = str(path)
        self._prepare = prepare
        self._prepared = 0

    def inode(self) -> int:
        """Changes when any process replaces the file; 0 while there is none."""
        try:
            return os.stat(self._name).st_ino  # noqa: PTH116 (on every request)
        except FileNotFoundError:
            return 0

    def bytes_in(self, suffix: str) -> int:
        """The size of the file, or of one beside it."""
        try:
            return self._beside(suffix).stat().st_size
        except OSError:
            return 0

    def has_room(self) -> bool:
        """A checkpoint may have to add all of the WAL to the file."""
        try:
            free = shutil.disk_usage(self.path.parent).free
        except OSError:
            return True  # the write will name the cause
        return free > LEAST_FREE_BYTES + self.bytes_in("-wal")

    def keep_spare(self, database_bytes: int, max_bytes: int | None) -> None:
        """Hold the room for a checkpoint and for one step of a deletion, or what there is."""
        growth = max(database_bytes - self.bytes_in(""), 0)
        step = min(STEP_BYTES, database_bytes // 4)
        if max_bytes is not None:
            step = min(step, max_bytes // 16)  # the spare counts towards the size limit
        wanted = growth + step + 2 * SPARE_GRAIN
        held = self.bytes_in("-spare")
        free = shutil.disk_usage(self.path.parent).free
        wanted = min(wanted, max(held + free - SPARE_GRAIN, held))
        wanted -= wanted % SPARE_GRAIN
        if wanted == held:
            return
        path = self._beside("-spare")
        _create(path)
        with path.open("ab") as spare:
            # Random, because a file system that compresses would keep no room for zeros.
            spare.write(os.urandom(max(wanted - held, 0)))
            spare.truncate(wanted)

    def give_up_spare(self) -> None:
        self._beside("-spare").unlink(missing_ok=True)

    def connect(self) -> tuple[sqlite3.Connection, int]:
        """A connection to a database with the current schema, and the inode of its file."""
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not self.has_room():
            self.give_up_spare()
        self._refuse_if_foreign()
        with self._lock():
            try:
                return self._connect(), self.inode()
            except sqlite3.Error as error:
                if not is_damage(error):
                    raise
            return self._connect(), self.inode()

    def set_aside(self, inode: int, cause: BaseException) -> str | None:
        """Gives what happened, or None if the file with this inode has been replaced already.

        Call it before closing a connection, which would write the WAL into the damaged file.
        """
        with self._lock():
            return self._move(cause) if self.inode() == inode else None

    def _connect(self) -> sqlite3.Connection:
        if not self.inode():
            # Left by a file that was removed while in use, and perhaps still mapped.
            for suffix in ("-wal", "-shm"):
                self._beside(suffix).unlink(missing_ok=True)
            self._prepared = 0
        _create(self.path)
        connection = sqlite3.connect(
            self.path, WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute("PRAGMA secure_delete = FAST")
            connection.execute(f"PRAGMA journal_size_limit = {MOST_WAL_BYTES}")
            connection.execute(f"PRAGMA wal_autocheckpoint = {MOST_WAL_BYTES // 4096}")
            if self._prepared != self.inode():
                if not connection.execute("PRAGMA application_id").fetchone()[0]:
                    self.path.chmod(0o600)
                    connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
                    connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                connection.execute("PRAGMA journal_mode = WAL")
                self._prepare(connection)
                self._prepared = self.inode()
        except BaseException as error:
            with closing(connection):
                if is_damage(error):
                    self._move(error)
            raise
        return connection

    def _refuse_if_foreign(self) -> None:
        if not self.inode():
            return
        with closing(sqlite3.connect(f"{self.path.as_uri()}?mode=ro", uri=True)) as connection:
            try:
                [(application, used)] = connection.execute(
                    "SELECT application_id, EXISTS (SELECT 1 FROM sqlite_master) "
                    "FROM pragma_application_id"
                )
            except sqlite3.Error as error:
                # Only a file that foldline has opened before can be a damaged one of its own.
                if error.sqlite_errorname == "SQLITE_NOTADB" and not self._beside("-lock").exists():
                    message = f"{self.path} is not a foldline database. Give --db another path."
                    raise StoreError(message) from None
                # A writable connection can roll back the journal of a killed first start.
                if is_damage(error) or error.sqlite_errorname == "SQLITE_READONLY_ROLLBACK":
                    return
                raise
        if application != APPLICATION_ID and (application or used):
            raise StoreError(f"{self.path} is another program's database. Give --db another path.")

    def _move(self, cause: BaseException) -> str:
        aside = f".damaged-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}"
        for suffix in ("-wal", "-shm", ""):
            with suppress(FileNotFoundError):
                self._beside(suffix).rename(self._beside(aside + suffix))
        message = (
            f"The database {self.path} was damaged ({cause}). "
            f"It is kept as {self._beside(aside).name}, and an empty one takes its place."
        )
        logger.error(message)
        return message

    def _beside(self, suffix: str) -> Path:
        return self.path.with_name(self.path.name + suffix)

    @contextmanager
    def _lock(self) -> Iterator[None]:
        path = self._beside("-lock")
        _create(path)
        with closing(sqlite3.connect(path, WAIT_SECONDS, isolation_level=None)) as connection:
            connection.execute("PRAGMA journal_mode = OFF")
            connection.execute("BEGIN EXCLUSIVE")
            yield


def _create(path: Path) -> None:
    # Closing a descriptor of a file in use would drop every lock that this process has on it.
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
