"""The SQLite file: opening it, taking turns to write, and keeping its log short.

Statements run on the event loop, where they take microseconds. Nothing there waits for fsync: a commit
is a write to the log, which outlives a killed process. A thread syncs the log and merges it into the file.
"""

import asyncio
import contextlib
import errno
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


def is_full(error: BaseException) -> bool:
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def open_read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, isolation_level=None)


class Database:
    def __init__(self, directory: DataDirectory, disk_size: int) -> None:
        self._path = directory.index
        self._log_path = f"{directory.index}-wal"
        self.fit_log_to(disk_size)
        try:
            self._connect(check=True)
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            if isinstance(error, sqlite3.OperationalError) and error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
                raise  # The disk or its permissions, and not the index.
            directory.set_index_aside(error)
            self._connect(check=True)
        self._merging: asyncio.Task[None] | None = None
        self._truncating = False
        self.size = size_on_disk(self._path)

    @property
    def is_makeshift(self) -> bool:
        """Whether it was opened on a full file system. Its log is then not merged until `reopen`."""
        return self._syncer is None

    def reopen(self) -> None:
        self.connection.close()
        self._connect(check=False)

    def fit_log_to(self, disk_size: int) -> None:
        self._log_limit = log_limit(disk_size)
        # How many rows one transaction may touch: each may dirty a page.
        self.batch_rows = min(max(self._log_limit // 8192, 8), 200)

    def logical_size(self) -> int:
        """With what is still in the log."""
        return self._pragma("page_count") * self._pragma("page_size")

    def occupied_size(self) -> int:
        """Without the free pages."""
        return self.logical_size() - self._pragma("freelist_count") * self._pragma("page_size")

    async def turn(self) -> None:
        """Waits until a transaction may start. It must then start before the next `await`."""
        while self._merging and (self._truncating or self._log_size() > 2 * self._log_limit):
            await asyncio.shield(self._merging)
            if not self._merging:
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
                self.merge_soon()

    def merge_soon(self) -> asyncio.Task[None]:
        self._merging = self._merging or asyncio.create_task(self._merge_log())
        return self._merging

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
        await asyncio.shield(self.merge_soon())

    async def close(self) -> None:
        if self._merging:
            await self._merging
        self.connection.close()
        if self._syncer:
            self._syncer.close()  # The last to close merges the log, and this one syncs.

    def _connect(self, *, check: bool) -> None:
        self._syncer: sqlite3.Connection | None = None
        try:
            self.connection = _open(self._path, check=check, shared=True)
        except sqlite3.OperationalError as error:
            if not is_full(error):
                raise
            # Connections share a file of 32 KiB, which is made at each start. One alone needs none.
            self.connection = _open(self._path, check=check, shared=False)
            return
        self._syncer = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False, timeout=0.2)
        self._syncer.execute("PRAGMA synchronous = NORMAL")

    async def _merge_log(self) -> None:
        if not (syncer := self._syncer):
            self._merging = None
            return
        try:
            # The first pass does most of the work beside the writers, so the second holds them up briefly.
            await asyncio.to_thread(_checkpoint, syncer, "PASSIVE")
            self._truncating = True
            await asyncio.to_thread(_checkpoint, syncer, "TRUNCATE")
        except sqlite3.Error as error:
            log.warning("cannot merge the log into the index: %s", error)
        finally:
            self._truncating, self._merging = False, None
            self.size = size_on_disk(self._path)

    def _pragma(self, name: str) -> int:
        return int(self.connection.execute(f"PRAGMA {name}").fetchone()[0])

    def _log_size(self) -> int:
        try:
            return os.stat(self._log_path).st_size
        except FileNotFoundError:
            return 0


def _checkpoint(connection: sqlite3.Connection, mode: str) -> None:
    connection.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()


def _open(path: Path, *, check: bool, shared: bool) -> sqlite3.Connection:
    connection = sqlite3.connect(path, isolation_level=None)
    try:
        if not shared:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE").fetchall()
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if version > FORMAT:
            raise newer_format(path, version)
        if version == 0:
            schema = resources.files(__package__).joinpath("schema.sql").read_text()
            connection.executescript(
                f"PRAGMA auto_vacuum = INCREMENTAL; BEGIN; {schema}; PRAGMA user_version = {FORMAT}; COMMIT"
            )
        elif check and size_on_disk(path) <= _CHECKED_AT_START:
            (verdict,) = connection.execute("PRAGMA integrity_check(1)").fetchone()
            if verdict != "ok":
                raise sqlite3.DatabaseError(verdict)
        connection.executescript(
            f"PRAGMA journal_mode = WAL; PRAGMA synchronous = {'OFF' if shared else 'NORMAL'};"
            "PRAGMA wal_autocheckpoint = 0;"
            f"PRAGMA cache_size = -{_CACHE_KIB}; PRAGMA temp_store = MEMORY; SELECT * FROM totals"
        )
    except BaseException:
        connection.close()
        raise
    return connection
