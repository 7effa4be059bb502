"""The SQLite file: opening it, the threads that use it, and keeping its log short.

Any statement may wait for the device, so none runs on the event loop. The index's thread makes every change,
one after another. A reading thread with a connection of its own answers requests, and never waits for it.
A commit is a write to the log, which outlives a killed process. A third thread syncs the log and merges it
into the file.
"""

import asyncio
import contextlib
import errno
import logging
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from importlib import resources
from pathlib import Path
from typing import TypeVar

from cacheserver.local.budget import log_limit
from cacheserver.local.directory import FORMAT, DataDirectory, newer_format, size_on_disk
from cacheserver.local.index import Index
from cacheserver.model.recent import Fact
from cacheserver.model.threads import defer_to_the_loop, in_thread

log = logging.getLogger(__name__)

T = TypeVar("T")

_CHECKED_AT_START = 32 << 20  # A larger index would delay the start; its damage is found in use.
_CACHE_KIB = 48 << 10
_READER_CACHE_KIB = 16 << 10
_STANDING_ASIDE_SECONDS = 0.002


def is_full(error: BaseException) -> bool:
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def open_read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True, isolation_level=None)


class Database:
    """`index` may be used only on the index's thread, which is to say in the work that `run` gets."""

    def __init__(self, directory: DataDirectory, disk_size: int) -> None:
        self._path = directory.index
        self._log_path = f"{directory.index}-wal"
        self._loop = asyncio.get_running_loop()
        self._index_thread = ThreadPoolExecutor(1, "index", defer_to_the_loop)
        self._reading_thread = ThreadPoolExecutor(1, "index-reader")
        self._merging_thread = ThreadPoolExecutor(1, "index-merger")
        self._merging: Future[None] | None = None
        self._writing = threading.Lock()  # Held by a transaction, or by the end of a merge.
        self._is_closed = False
        # Called on the event loop after a transaction, before whoever asked for it hears of it.
        self.on_change: Callable[[set[Fact]], None] = lambda _: None
        self.size = 0  # Of the file.
        self.logical_size = 0  # With what is still in the log.
        self.occupied_size = 0  # The same without the free pages.
        self.fit_log_to(disk_size)
        self.wait_for(partial(self._start, directory))

    @property
    def is_makeshift(self) -> bool:
        """Whether it was opened on a full file system. It then has one connection until `reopen`."""
        return self._syncer is None

    def fit_log_to(self, disk_size: int) -> None:
        self._log_limit = log_limit(disk_size)
        # How many rows one transaction may touch: each may dirty a page.
        self.batch_rows = min(max(self._log_limit // 8192, 8), 200)

    # For the event loop

    async def run(self, work: Callable[[], T]) -> T:
        """Runs `work` on the index's thread, after all that was given to it before."""
        return await in_thread(work, self._index_thread)

    def wait_for(self, work: Callable[[], T]) -> T:
        """Like `run`, and holds up the event loop. It is for the start, when no request is being served."""
        return self._index_thread.submit(work).result()

    def read(self, work: Callable[[Index], T]) -> asyncio.Future[T]:
        """Runs short work that a request waits for. It sees all that has been committed."""
        if self._reader is None:
            return self._loop.run_in_executor(self._index_thread, work, self.index)
        return self._loop.run_in_executor(self._reading_thread, _read, self._reader, work)

    async def read_many(self, work: Callable[[Index], T]) -> T:
        """Like `read`, and the event loop stands aside for a moment.

        sqlite3 gives up the GIL for each column. Beside a busy loop, getting it back takes most of the time.
        """
        if self._reader is None:
            return await self.read(work)
        reading = self._reading_thread.submit(_read, self._reader, work)
        futures.wait([reading], _STANDING_ASIDE_SECONDS)
        return reading.result() if reading.done() else await asyncio.wrap_future(reading)

    async def merge(self) -> None:
        await asyncio.shield(asyncio.wrap_future(self._merging_thread.submit(self._merge_log)))

    async def shrink(self, guard: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
        """Gives free pages back once they are a quarter of the file. Each step runs inside `guard`."""

        def step() -> None:
            with guard(), self.transaction():
                for _ in range(self.batch_rows // 2):
                    self._connection.execute("PRAGMA incremental_vacuum(1)").fetchall()

        if 4 * self.occupied_size > 3 * self.logical_size:
            return
        while self.occupied_size < self.logical_size:
            await self.run(step)
        await self.merge()

    async def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            await self.run(self._close)
            self._index_thread.shutdown(wait=False)

    # For the index's thread

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        if self._merging and not self._merging.done() and self._log_size() > 2 * self._log_limit:
            self._merging.result()
        with self._writing:
            self._connection.execute("BEGIN IMMEDIATE")
            try:
                yield
                sizes = self._read_sizes()
                self._connection.execute("COMMIT")
                self.logical_size, self.occupied_size = sizes
            finally:
                if changed := self.index.changed:
                    self.index.changed = set()
                    self._loop.call_soon_threadsafe(self.on_change, changed)
                if self._connection.in_transaction:
                    self._connection.execute("ROLLBACK")
                if self._log_size() > self._log_limit:
                    self.merge_soon()

    def merge_soon(self) -> None:
        """Any thread may call this."""
        if not self._merging or self._merging.done():
            self._merging = self._merging_thread.submit(self._merge_log)

    def reopen(self) -> None:
        self._connection.close()
        self._connect(check=False)
        self.index.use(self._connection)

    def _start(self, directory: DataDirectory) -> None:
        try:
            self._connect(check=True)
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            if isinstance(error, sqlite3.OperationalError) and error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
                raise  # The disk or its permissions, and not the index.
            directory.set_index_aside(error)
            self._connect(check=True)
        self.index = Index(self._connection)
        self.size = size_on_disk(self._path)
        self._page_size = self._pragma("page_size")
        self.logical_size, self.occupied_size = self._read_sizes()

    def _connect(self, *, check: bool) -> None:
        self._syncer: sqlite3.Connection | None = None
        self._reader: sqlite3.Connection | None = None
        try:
            self._connection = _open(self._path, check=check, shared=True)
        except sqlite3.OperationalError as error:
            if not is_full(error):
                raise
            # Connections share a file of 32 KiB, which is made at each start. One alone needs none.
            self._connection = _open(self._path, check=check, shared=False)
            return
        syncer = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False, timeout=0.2)
        syncer.execute("PRAGMA synchronous = NORMAL")
        reader = sqlite3.connect(self._path, isolation_level=None, check_same_thread=False)
        reader.executescript(f"PRAGMA query_only = ON; PRAGMA cache_size = -{_READER_CACHE_KIB}")
        self._syncer, self._reader = syncer, reader

    def _close(self) -> None:
        self._reading_thread.shutdown()
        self._merging_thread.shutdown()
        for connection in (self._reader, self._connection, self._syncer):
            if connection:
                connection.close()  # The last to close merges the log, and that one syncs.

    def _merge_log(self) -> None:
        if not (syncer := self._syncer):
            return
        try:
            # The first pass does most of the work beside the writer, so the second holds it up briefly.
            _checkpoint(syncer, "PASSIVE")
            with self._writing:
                _checkpoint(syncer, "TRUNCATE")
        except sqlite3.Error as error:
            log.warning("cannot merge the log into the index: %s", error)
        finally:
            self.size = size_on_disk(self._path)

    def _read_sizes(self) -> tuple[int, int]:
        pages, free_pages = self._pragma("page_count"), self._pragma("freelist_count")
        return pages * self._page_size, (pages - free_pages) * self._page_size

    def _pragma(self, name: str) -> int:
        return int(self._connection.execute(f"PRAGMA {name}").fetchone()[0])

    def _log_size(self) -> int:
        try:
            return os.stat(self._log_path).st_size
        except FileNotFoundError:
            return 0


def _read(connection: sqlite3.Connection, work: Callable[[Index], T]) -> T:
    """One transaction for all of it, since each statement would take and release a lock of its own."""
    connection.execute("BEGIN")
    try:
        return work(Index(connection))
    finally:
        connection.rollback()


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
