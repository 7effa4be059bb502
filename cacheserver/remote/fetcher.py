"""Brings blobs from the bucket to the disk. Concurrent requests for one blob share one fetch."""

import asyncio
import contextlib
import hashlib
import logging
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cacheserver.entries.join import CorruptError
from cacheserver.entries.split import file_reader
from cacheserver.entries.streams import Stream
from cacheserver.local.spool import Spool
from cacheserver.model.errors import RequestError
from cacheserver.model.limits import SMALL_ENTRY_SIZE, WAIT_SECONDS
from cacheserver.model.records import Record
from cacheserver.remote.bucket import Bucket
from cacheserver.remote.objects import StoreError, get_twice
from cacheserver.remote.ranges import BLOCK_SIZE, Ranges

log = logging.getLogger(__name__)

_MAX_FETCHES = 256
_MAX_LARGE_FETCHES = 16
_PAUSE_SECONDS = 2  # After a wait in vain, requests do not wait at all for this long.


class _Fetch:
    """One blob on its way. A large one can be read from its file while it grows."""

    def __init__(self) -> None:
        self.usable: asyncio.Future[bytes | Path | None] = asyncio.get_running_loop().create_future()
        self.usable.add_done_callback(lambda done: done.cancelled() or done.exception())
        self.task: asyncio.Task[None] | None = None
        self.received = 0
        self.progress = threading.Condition()

    def advance(self, received: int) -> None:
        with self.progress:
            self.received = received
            self.progress.notify_all()

    def wait_for(self, needed: int) -> None:
        """In a thread."""
        with self.progress:
            while self.received < needed:
                if not self.progress.wait(WAIT_SECONDS):
                    raise StoreError("S3 stopped sending")


def _name(record: Record) -> tuple[bytes, bool]:
    """One blob may be a small entry as it is, and a large one decompressed."""
    return record.content.digest, record.content.size <= SMALL_ENTRY_SIZE


class Fetcher:
    def __init__(self, bucket: Bucket, clock: Callable[[], float]) -> None:
        self._bucket = bucket
        self._store = bucket.store
        self.ranges = Ranges(bucket.objects, clock)
        self._fetches: dict[tuple[bytes, bool], _Fetch] = {}
        self._large = asyncio.Semaphore(_MAX_LARGE_FETCHES)
        self._readers = ThreadPoolExecutor(_MAX_LARGE_FETCHES, "s3-stream")
        self._paused_until = 0.0

    async def fetch(self, record: Record, traits: int, *, bulk: bool) -> bytes | Stream | None:
        """A small entry's blob, a large entry's stream, or None if its pack is gone."""
        fetch = self._start(record, traits, bulk)
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                blob = await asyncio.shield(fetch.usable)
        except TimeoutError:
            self._paused_until = time.monotonic() + _PAUSE_SECONDS
            raise StoreError("S3 did not answer in time") from None
        if not isinstance(blob, Path):
            return blob
        path = blob if blob.exists() else Path(self._store.disk.files.path(record.content.digest))
        try:
            file = path.open("rb", buffering=0)
        except FileNotFoundError:
            return None
        read_file = file_reader(file)

        def read(offset: int, size: int) -> bytes:
            fetch.wait_for(min(offset + size, record.content.blob_size))
            return read_file(offset, size)

        return Stream(record, file, read, self._readers)

    def read_ahead(self, records: Iterable[Record]) -> None:
        """Starts the ranges in which these records' blobs lie."""
        blocks = {
            (each.pack, each.offset // BLOCK_SIZE): None
            for each in records
            if each.content.size <= SMALL_ENTRY_SIZE
        }
        for pack_id, block in blocks:
            if time.monotonic() >= self._paused_until and (pack := self._store.index.pack(pack_id)):
                self.ranges.open_window(pack.name, block * BLOCK_SIZE)

    async def bring_to_disk(self, record: Record, traits: int) -> None:
        if task := self._start(record, traits, bulk=False).task:
            await asyncio.shield(task)

    async def close(self) -> None:
        tasks = [fetch.task for fetch in self._fetches.values() if fetch.task]
        for task in tasks:
            task.cancel()
        self.ranges.close()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._readers.shutdown(wait=False)

    def _start(self, record: Record, traits: int, bulk: bool) -> _Fetch:
        if time.monotonic() < self._paused_until:
            raise StoreError("S3 is not answering")
        name = _name(record)
        if name not in self._fetches:
            if len(self._fetches) >= _MAX_FETCHES:
                raise StoreError("too many reads are waiting for S3")
            fetch = self._fetches[name] = _Fetch()
            fetch.task = asyncio.create_task(self._run(fetch, record, traits, bulk))
        return self._fetches[name]

    async def _run(self, fetch: _Fetch, record: Record, traits: int, bulk: bool) -> None:
        try:
            if pack := self._store.index.pack(record.pack):
                if record.content.size <= SMALL_ENTRY_SIZE:
                    exists = await self._fetch_small(fetch, record, pack.name, traits, bulk)
                else:
                    exists = await self._fetch_large(fetch, record, pack.name, traits)
                if not exists:
                    await self._bucket.mark([record.pack], None)
        except Exception as error:
            if isinstance(error, CorruptError):
                await self._forget_damaged(record)
            if not fetch.usable.done():
                fetch.usable.set_exception(
                    StoreError(str(error)) if isinstance(error, RequestError) else error
                )
            else:  # The blob is not kept, and a reply that is reading it is cut short.
                cause = "corrupt_pack" if isinstance(error, CorruptError) else "s3_unavailable"
                self._bucket.metrics.error(error.cause if isinstance(error, RequestError) else cause)
        finally:
            del self._fetches[_name(record)]
            if not fetch.usable.done():
                fetch.usable.set_result(None)

    async def _fetch_small(self, fetch: _Fetch, record: Record, name: str, traits: int, bulk: bool) -> bool:
        blob = await self.ranges.read(name, record.offset, record.content.blob_size, bulk=bulk)
        if blob is None:
            return False
        if hashlib.sha256(blob).digest() != record.content.digest:
            raise CorruptError
        fetch.usable.set_result(blob)
        await self._store.admit(record, blob, traits)
        return True

    async def _fetch_large(self, fetch: _Fetch, record: Record, name: str, traits: int) -> bool:
        size, digest = record.content.blob_size, hashlib.sha256()
        async with self._large, Spool(self._store.disk, record.long_lived) as spool:
            while spool.size < size:
                wanted = min(BLOCK_SIZE, size - spool.size)
                chunk = await get_twice(self._bucket.objects, name, record.offset + spool.size, wanted)
                if chunk is None:
                    return False
                await asyncio.to_thread(digest.update, chunk)
                is_last = spool.size + wanted == size
                if len(chunk) < wanted or (is_last and digest.digest() != record.content.digest):
                    raise CorruptError
                await spool.write(chunk)
                fetch.advance(spool.size)
                if not fetch.usable.done():
                    fetch.usable.set_result(spool.path)
            await self._store.admit(record, spool, traits)
        return True

    async def _forget_damaged(self, record: Record) -> None:
        log.warning("blob %s is damaged in its pack, and its record is dropped", record.content.digest.hex())
        await self._store.database.turn()
        with contextlib.suppress(RequestError), self._store.disk.change():
            self._store.forget([record])
