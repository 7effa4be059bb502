"""The SQLite file: opening it, taking turns to write, and keeping its log short.

Statements run on the event loop, where they take microseconds. Nothing there waits for fsync: a commit
is a write to the log, which outlives a killed process. A thread syncs the log and folds it into the file.
"""

import asyncio
import contextlib
import logging
import os
import sqlite3
from collections.abc import Iterator
from importlib import resources
from pathlib import Path

from cacheserver.local.budget import log_limit
from cacheserver.local.directory import FORMAT, DataDirectory, newer_format, size_on_disk

log = logging.getLogger(__name__)

_CHECKED_AT_START = 32 << 20  # A larger index would delay the start; its damage is found in use.
_CACHE_KIB = 64 << 10


def is_damage(error: BaseException) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    undecodable = isinstance(error, sqlite3.OperationalError) and "decode" in str(error)
    return undecodable or code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def set_aside(directory: DataDirectory, why: object) -> None:
    log.error(
        "the index is damaged (%s), and is set aside as %s; starting with an empty one. What the bucket "
        "holds comes back by itself, and the rest is rebuilt by the next builds",
        why,
        directory.damaged_index,
    )
    for suffix in ("-wal", "-shm"):
        Path(f"{directory.index}{suffix}").unlink(missing_ok=True)
    directory.eviction.unlink(missing_ok=True)
    directory.index.replace(directory.damaged_index)


def open_read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, isolation_level=None)


class Database:
    def __init__(self, directory: DataDirectory, disk_size: int) -> None:
        self._path = directory.index
        self._log_path = f"{directory.index}-wal"
        self._log_limit = log_limit(disk_size)
        # How many rows one transaction may touch: each may dirty a page.
        self.batch_rows = min(max(self._log_limit // 8192, 8), 200)
        try:
            self.connection = _open(self._path)
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            if isinstance(error, sqlite3.OperationalError) and error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
                raise  # The disk or its permissions, and not the index.
            set_aside(directory, error)
            self.connection = _open(self._path)
        self._syncer = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False, timeout=0.2)
        self._syncer.execute("PRAGMA synchronous = NORMAL")
        self._folding: asyncio.Task[None] | None = None
        self._truncating = False
        self.size = size_on_disk(self._path)

    def logical_size(self) -> int:
        """With what is still in the log."""
        return self._pragma("page_count") * self._pragma("page_size")

    async def turn(self) -> None:
        """Waits until a transaction may start. It must then start before the next `await`."""
        while self._folding and (self._truncating or self._log_size() > 2 * self._log_limit):
            await asyncio.shield(self._folding)
            if not self._folding:
                return

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        self.connection.execute("BEGIN IMMEDIATE")
        try:
            yield
            self.connection.execute("COMMIT")
        finally:
            if self.connection.in_transaction:
                self.connection.execute("ROLLBACK")
            if self._log_size() > self._log_limit:
                self.fold_soon()

    def fold_soon(self) -> asyncio.Task[None]:
        self._folding = self._folding or asyncio.create_task(self._fold_log())
        return self._folding

    async def shrink(self) -> None:
        """Gives free pages back once they are a quarter of the file."""
        if 4 * self._pragma("freelist_count") < self._pragma("page_count"):
            return
        while self._pragma("freelist_count"):
            await self.turn()
            with self.transaction():
                for _ in range(self.batch_rows // 2):
                    self.connection.execute("PRAGMA incremental_vacuum(1)").fetchall()
            await asyncio.sleep(0)
        await asyncio.shield(self.fold_soon())

    async def close(self) -> None:
        if self._folding:
            await self._folding
        self.connection.close()
        self._syncer.close()  # The last to close folds the log, and this one syncs.

    async def _fold_log(self) -> None:
        try:
            # The first pass does most of the work beside the writers, so the second holds them up briefly.
            await asyncio.to_thread(self._checkpoint, "PASSIVE")
            self._truncating = True
            await asyncio.to_thread(self._checkpoint, "TRUNCATE")
        except sqlite3.Error as error:
            log.warning("cannot fold the log into the index: %s", error)
        finally:
            self._truncating, self._folding = False, None
            self.size = size_on_disk(self._path)

    def _checkpoint(self, mode: str) -> None:
        self._syncer.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()

    def _pragma(self, name: str) -> int:
        return int(self.connection.execute(f"PRAGMA {name}").fetchone()[0])

    def _log_size(self) -> int:
        try:
            return os.stat(self._log_path).st_size
        except FileNotFoundError:
            return 0


def _open(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, isolation_level=None)
    try:
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise newer_format(path, version)
        if version == 0:
            schema = resources.files(__package__).joinpath("schema.sql").read_text()
            connection.executescript(
                f"PRAGMA auto_vacuum = INCREMENTAL; BEGIN; {schema}; PRAGMA user_version = {FORMAT}; COMMIT"
            )
        elif size_on_disk(path) <= _CHECKED_AT_START:
            (verdict,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
            if verdict != "ok":
                raise sqlite3.DatabaseError(verdict)
        connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 0;"
            f"PRAGMA cache_size = -{_CACHE_KIB}; PRAGMA temp_store = MEMORY; SELECT * FROM totals"
        )
    except BaseException:
        connection.close()
        raise
    return connection
