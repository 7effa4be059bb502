"""Brings blobs from the bucket to the disk. Concurrent requests for one blob share one fetch.

Slowness and silence differ. A read waits for a fetch that is moving for as long as its compile would
take, and for one that is silent for WAIT_SECONDS. Neither affects any other read, unless several
fetches in a row are silent while nothing at all arrives: that is an outage.
"""

import asyncio
import contextlib
import hashlib
import logging
import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO, NamedTuple

from cacheserver.entries.join import CorruptError
from cacheserver.entries.split import file_reader
from cacheserver.entries.streams import Stream, open_in_thread
from cacheserver.model import limits
from cacheserver.model.errors import RequestError
from cacheserver.model.limits import SMALL_ENTRY_SIZE
from cacheserver.model.records import Record
from cacheserver.remote.bucket import Bucket
from cacheserver.remote.objects import GoneError, StoreError, download
from cacheserver.remote.packs.silence import SilentPacks
from cacheserver.remote.packs.windows import BLOCK_SIZE, MAX_WINDOWS, Windows

log = logging.getLogger(__name__)

# Awaited when a read starts to wait for the bucket, and then once a second.
OnWait = Callable[[Record], Awaitable[None]]

_MAX_FETCHES = 256
_SMALL_AT_ONCE = 48
_LARGE_AT_ONCE = 48  # Places of their own, so that large blobs never keep small ones waiting.
MAX_DOWNLOADS = _SMALL_AT_ONCE + _LARGE_AT_ONCE + MAX_WINDOWS

_AHEAD_AT_ONCE = 32  # Reading ahead starts no fetch while this many run.
_MAX_AHEAD = 2000
_WORTH_A_WINDOW = 4  # Blobs in one block.

_BRISK_RATE = 1_400_000  # Bytes a second at which a large entry is sent on, whatever its compile time.
_SILENT_IN_AN_OUTAGE = 2  # Fetches.
OUTAGE_WAIT_SECONDS = 0.3
_PROBE_SECONDS = 1  # In an outage, each pack is tried this often at most.


class Wanted(NamedTuple):
    record: Record
    traits: int


class _Fetch:
    """One blob on its way. A large one can be read from its file while it grows."""

    def __init__(self) -> None:
        # A small entry's blob, a large one's file, or None if the pack is gone.
        self.usable: asyncio.Future[bytes | Path | None] = asyncio.get_running_loop().create_future()
        self.usable.add_done_callback(lambda done: done.cancelled() or done.exception())
        self.task: asyncio.Task[None] | None = None
        self.heard_at: float | None = None  # When it was sent or last got bytes. None while it is queued.
        self.sent_at = 0.0
        self._written = 0
        self._has_ended = False
        self._progress = threading.Condition()

    def is_worth_sending(self, record: Record) -> bool:
        """A reply cannot be taken back, so a large one starts only at a rate that beats compiling."""
        if not self.usable.done():
            return False
        if self._has_ended or not isinstance(self.usable.result(), Path):
            return True
        rate = self._written / max(time.monotonic() - self.sent_at, 1e-6)
        seconds_left = (record.content.blob_size - self._written) / rate
        return rate >= _BRISK_RATE or seconds_left <= max(record.compile_ms / 1000, 1)

    def advance(self, written: int) -> None:
        with self._progress:
            self._written = written
            self._progress.notify_all()

    def end(self) -> None:
        with self._progress:
            self._has_ended = True
            self._progress.notify_all()

    def available_from(self, offset: int) -> int:
        """Waits, in a thread, until the file has bytes there. Gives how many."""
        with self._progress:
            while self._written <= offset:
                if self._has_ended or not self._progress.wait(limits.WAIT_SECONDS):
                    raise StoreError("S3 stopped sending")
            return self._written - offset


def _is_small(record: Record) -> bool:
    return record.content.size <= SMALL_ENTRY_SIZE


def _name(record: Record) -> tuple[bytes, bool]:
    """One blob may be a small entry as it is, and a large one decompressed."""
    return record.content.digest, _is_small(record)


class Fetcher:
    def __init__(self, bucket: Bucket, clock: Callable[[], float]) -> None:
        self._bucket = bucket
        self._store = bucket.store
        self.windows = Windows(bucket.objects, clock)
        self._fetches: dict[tuple[bytes, bool], _Fetch] = {}
        self._ahead: dict[tuple[bytes, bool], Wanted] = {}  # Waiting to be started.
        self._silent_packs = SilentPacks()
        self._small = asyncio.Semaphore(_SMALL_AT_ONCE)
        self._large = asyncio.Semaphore(_LARGE_AT_ONCE)
        # A thread for each reply that reads a growing file, since it may wait there.
        self._readers = ThreadPoolExecutor(_MAX_FETCHES, "s3-reply")
        self._heard_at = 0.0
        self._silent: set[bytes] = set()  # Blobs that were waited for in vain since then.
        self._probed_at: dict[int, float] = {}
        self._answering = asyncio.Event()
        self._answering.set()

    async def fetch(
        self, record: Record, traits: int, *, bulk: bool, on_wait: OnWait | None = None
    ) -> bytes | Stream | None:
        """A small entry's blob, a large entry's stream, or None if its pack is gone."""
        if not self._answering.is_set():
            await self._probe(record, traits)
        fetch = self._start(record, traits, bulk)
        blob = await self._wait(fetch, record, on_wait)
        return await self._open(fetch, record, blob) if isinstance(blob, Path) else blob

    async def read_ahead(self, wanted: Iterable[Wanted]) -> None:
        """Starts on blobs that will soon be asked for: in ranges where they lie together, or each alone."""
        if not self._answering.is_set():
            return
        by_block: dict[tuple[int, int], list[Wanted]] = {}
        for each in wanted:
            if _is_small(each.record):
                by_block.setdefault((each.record.pack, each.record.offset // BLOCK_SIZE), []).append(each)
        for (pack_id, _), neighbours in by_block.items():
            if len(neighbours) >= _WORTH_A_WINDOW and (pack := await self._store.catalog.pack(pack_id)):
                self.windows.open(pack.name, neighbours[0].record.offset)
            for each in neighbours:
                if len(self._ahead) < _MAX_AHEAD:
                    self._ahead[_name(each.record)] = each
        self._start_ahead()

    async def bring_to_disk(self, record: Record, traits: int) -> None:
        if not self._answering.is_set():
            await self._probe(record, traits)
        if task := self._start(record, traits, bulk=False).task:
            await asyncio.shield(task)

    async def close(self) -> None:
        self._ahead.clear()
        tasks = [fetch.task for fetch in self._fetches.values() if fetch.task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, self.windows.close(), return_exceptions=True)
        self._readers.shutdown(wait=False)

    # Waiting

    async def _wait(self, fetch: _Fetch, record: Record, on_wait: OnWait | None) -> bytes | Path | None:
        started = time.monotonic()
        worth = min(record.compile_ms / 1000, limits.LONGEST_WAIT_SECONDS)
        deadline = started + max(worth, limits.WAIT_SECONDS)
        told_at = None
        while not fetch.is_worth_sending(record):
            now = time.monotonic()
            # A queued fetch is alive as long as those before it are.
            silent_at = (fetch.heard_at or max(started, self._heard_at)) + limits.WAIT_SECONDS
            if (left := min(silent_at, deadline) - now) <= 0:
                self._note_silence(record)
                raise StoreError("S3 did not answer in time" if now >= silent_at else "S3 is too slow")
            if on_wait and (told_at is None or now - told_at >= 1):
                told_at = now
                await on_wait(record)
            if fetch.usable.done():  # Its rate may yet pick up.
                await asyncio.sleep(0.02)
            else:
                await asyncio.wait([fetch.usable], timeout=min(left, 0.25))
        return fetch.usable.result()

    async def _probe(self, record: Record, traits: int) -> None:
        """In an outage, waits a moment for any sign of life."""
        now = time.monotonic()
        if record.pack not in self._probed_at or now - self._probed_at[record.pack] >= _PROBE_SECONDS:
            self._probed_at[record.pack] = now
            self._start(record, traits, bulk=False)
        try:
            async with asyncio.timeout(OUTAGE_WAIT_SECONDS):
                await self._answering.wait()
        except TimeoutError:
            raise StoreError("S3 is not answering") from None

    def _note_silence(self, record: Record) -> None:
        """It counts toward an outage only if no other fetch is moving."""
        if time.monotonic() - self._heard_at >= limits.WAIT_SECONDS:
            self._silent.add(record.content.digest)
            if len(self._silent) >= _SILENT_IN_AN_OUTAGE:
                self._answering.clear()

    def _note_answer(self, fetch: _Fetch) -> None:
        fetch.heard_at = self._heard_at = time.monotonic()
        self._silent.clear()
        self._probed_at.clear()
        self._answering.set()

    async def _open(self, fetch: _Fetch, record: Record, growing: Path) -> Stream | None:
        def open_file() -> BinaryIO:
            try:
                return growing.open("rb", buffering=0)
            except FileNotFoundError:
                return self._store.open_blob(record.content.digest)

        try:
            file = await open_in_thread(open_file)
        except FileNotFoundError:
            return None
        read_file = file_reader(file)

        def read(offset: int, size: int) -> bytes:
            return read_file(offset, min(size, fetch.available_from(offset)))

        return Stream(record, file, read, self._readers)

    # Fetching

    def _start(self, record: Record, traits: int, bulk: bool) -> _Fetch:
        name = _name(record)
        self._ahead.pop(name, None)
        if name not in self._fetches:
            if len(self._fetches) >= _MAX_FETCHES:
                raise StoreError("too many reads are waiting for S3")
            fetch = self._fetches[name] = _Fetch()
            fetch.task = asyncio.create_task(self._run(fetch, record, traits, bulk))
            fetch.task.add_done_callback(lambda _: self._finish(name))
        return self._fetches[name]

    def _finish(self, name: tuple[bytes, bool]) -> None:
        fetch = self._fetches.pop(name)
        fetch.end()
        if not fetch.usable.done():
            fetch.usable.set_result(None)
        self._start_ahead()

    def _start_ahead(self) -> None:
        while self._ahead and len(self._fetches) < _AHEAD_AT_ONCE:
            self._start(*next(iter(self._ahead.values())), bulk=False)

    async def _run(self, fetch: _Fetch, record: Record, traits: int, bulk: bool) -> None:
        catalog = self._store.catalog
        try:
            if not (pack := await catalog.pack(record.pack)):
                return
            if _is_small(record):
                await self._fetch_small(fetch, record, pack.name, traits, bulk)
            else:
                await self._fetch_large(fetch, record, pack.name, traits)
            self._bucket.metrics.s3_fetches.inc()
        except GoneError:
            self._note_answer(fetch)
            with contextlib.suppress(RequestError):
                await catalog.remove([record.pack])
        except CorruptError as error:
            log.warning(
                "blob %s is damaged in its pack, and its record is dropped", record.content.digest.hex()
            )
            with contextlib.suppress(RequestError):
                await catalog.forget_record(record)
            self._fail(fetch, error, "corrupt_pack")
        except RequestError as error:
            self._fail(fetch, StoreError(str(error)), error.cause)
        except OSError as error:
            self._fail(fetch, StoreError(f"the blob cannot be kept: {error}"), "disk_write")
        except Exception as error:
            self._fail(fetch, error, "s3_unavailable")

    def _fail(self, fetch: _Fetch, error: Exception, cause: str) -> None:
        if fetch.usable.done():  # The blob is not kept, and a reply that is reading it is cut short.
            self._bucket.metrics.error(cause)
        else:
            fetch.usable.set_exception(error)

    async def _fetch_small(self, fetch: _Fetch, record: Record, pack: str, traits: int, bulk: bool) -> None:
        blob = await self.windows.read(pack, record.offset, record.content.blob_size, bulk=bulk)
        if blob is None:
            async with self._silent_packs.admit(record.pack), self._small:
                blob = b"".join([piece async for piece in self._pieces(fetch, record, pack)])
        if hashlib.sha256(blob).digest() != record.content.digest:
            raise CorruptError
        fetch.usable.set_result(blob)
        await self._store.admit(record, blob, traits)

    async def _fetch_large(self, fetch: _Fetch, record: Record, pack: str, traits: int) -> None:
        size, digest = record.content.blob_size, hashlib.sha256()
        async with (
            self._large,
            self._store.spool(record.long_lived) as spool,
            contextlib.aclosing(self._pieces(fetch, record, pack)) as pieces,
        ):
            async for piece in pieces:
                await asyncio.to_thread(digest.update, piece)
                if spool.size + len(piece) == size and digest.digest() != record.content.digest:
                    raise CorruptError  # Before the last bytes, so that no reply is completed with them.
                await spool.write(piece)
                fetch.advance(spool.size)
                if not fetch.usable.done():
                    fetch.usable.set_result(spool.path)
            if spool.size < size:
                raise CorruptError
            await self._store.admit(record, spool, traits)

    async def _pieces(self, fetch: _Fetch, record: Record, pack: str) -> AsyncGenerator[bytes]:
        fetch.sent_at = fetch.heard_at = time.monotonic()
        pieces = download(self._bucket.objects, pack, record.offset, record.content.blob_size)
        async with contextlib.aclosing(pieces):
            async for piece in pieces:
                self._note_answer(fetch)
                self._silent_packs.note_answer(record.pack)
                yield piece
