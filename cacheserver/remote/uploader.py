"""Publishes the backlog as packs."""

import asyncio
import contextlib
import hashlib
import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from cacheserver.local.blobs import BlobFiles
from cacheserver.local.index import PackState, row_key, to_row
from cacheserver.model.limits import SMALL_ENTRY_SIZE
from cacheserver.model.records import MICROSECONDS, Record
from cacheserver.protocol.scopes import Scope
from cacheserver.remote import codec, names
from cacheserver.remote.bucket import Bucket
from cacheserver.remote.objects import ObjectInfo, StoreError, persist

log = logging.getLogger(__name__)

PACK_SIZE = 16 << 20
SEAL_SECONDS = 4
_PAGE_ROWS = 250
_ROUND_ROWS = 5000
_AT_ONCE = 3
_ATTEMPTS = 3  # Then the round fails, and the next comes after a pause.


class Uploader:
    def __init__(self, bucket: Bucket, pack_size: int, clock: Callable[[], float]) -> None:
        self._bucket = bucket
        self._store = bucket.store
        self._pack_size = pack_size
        self._clock = clock
        self._waiting_since: float | None = None
        self._next_digest = b""
        self._uploading = asyncio.Semaphore(_AT_ONCE)
        if oldest := self._store.index.unpublished(b"", _PAGE_ROWS):
            self._waiting_since = min(clock(), *(record.version / MICROSECONDS for record in oldest))

    @property
    def backlog_age(self) -> float:
        return 0 if self._waiting_since is None else max(0, self._clock() - self._waiting_since)

    async def publish_if_due(self) -> bool:
        backlog = self._store.index.totals().backlog
        if not backlog:
            self._waiting_since = None
            return False
        if self._waiting_since is None:
            self._waiting_since = self._clock()
        if backlog < self._pack_size and self.backlog_age < SEAL_SECONDS:
            return False
        await self.publish()
        return True

    async def publish(self) -> None:
        """Uploads what waits, or the next few thousand records of it."""
        if self._bucket.clock_is_off:
            raise StoreError(
                f"this machine's clock is {abs(self._bucket.objects.skew):.0f} s off S3's, "
                "so nothing is published: set the clock"
            )
        started = self._clock()
        records, scopes, is_all = await self._take_round()
        groups: dict[tuple[bool, str], list[Record]] = {}
        for record in sorted(records, key=lambda record: record.version):  # A build's entries lie together.
            groups.setdefault((bool(record.long_lived), scopes[record.scope_id].project), []).append(record)
        uploads = [
            self._upload(names.PackName(*group), batch, scopes)
            for group, members in groups.items()
            for batch in _batches(members, self._pack_size)
        ]
        for outcome in await asyncio.gather(*uploads, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
        if is_all:
            self._waiting_since = started if self._store.index.totals().backlog else None

    async def _take_round(self) -> tuple[list[Record], dict[bytes, Scope], bool]:
        """Goes round the digests, so that no record waits for ever behind a stream of others."""
        index, first = self._store.index, self._next_digest
        records: list[Record] = []
        scopes: dict[bytes, Scope] = {}
        while len(records) < _ROUND_ROWS:
            page = index.unpublished(self._next_digest, _PAGE_ROWS)
            if len(page) == _PAGE_ROWS:  # The last digest may have more records than the page had room for.
                last = page[-1].content.digest
                page = [each for each in page if each.content.digest != last]
                page += index.unpublished_with(last, _ROUND_ROWS)
            records += page
            scopes |= {
                each: index.scope(each) for each in {record.scope_id for record in page} - scopes.keys()
            }
            if len(page) < _PAGE_ROWS:
                self._next_digest = b""
                return records, scopes, not first
            self._next_digest = page[-1].content.digest + b"\0"
            await asyncio.sleep(0)
        return records, scopes, False

    async def _upload(self, group: names.PackName, records: list[Record], scopes: dict[bytes, Scope]) -> None:
        async with self._uploading:
            with contextlib.ExitStack() as files:
                parts, offsets = await asyncio.to_thread(_gather, self._store.disk.files, records, files)
                await self._drop_lost([each for each in records if each.content.digest not in offsets])
                files.callback(parts.clear)  # An error's traceback may keep this frame for long.
                packed = [
                    record._replace(offset=offsets[record.content.digest])
                    for record in records
                    if record.content.digest in offsets
                ]
                if not packed:
                    return
                used = {record.scope_id: scopes[record.scope_id] for record in packed}
                parts.append(
                    await asyncio.to_thread(codec.encode_table, codec.Table(used, list(map(to_row, packed))))
                )
                size = sum(len(part) if isinstance(part, bytes) else part.tell() for part in parts)
                name = await persist(partial(self._put, group, parts), _ATTEMPTS)
            await self._settle(ObjectInfo(name, size, self._bucket.now()), used, packed)

    async def _put(self, group: names.PackName, parts: list[bytes | BinaryIO]) -> str:
        """A new name for each attempt keeps a pack within the other replicas' look-back."""
        name = names.pack_name(self._bucket.now(), *group)
        await self._bucket.objects.put(name, parts)
        return name

    async def _settle(self, info: ObjectInfo, scopes: dict[bytes, Scope], records: list[Record]) -> None:
        """The pack's rows count before the backlog's are removed, so a kill here costs a second upload."""
        pack_id = names.pack_id(info.name)
        await self._bucket.learn([info])
        await self._bucket.add_rows(
            codec.Table(scopes, [to_row(each._replace(pack=pack_id)) for each in records])
        )
        await self._bucket.mark([pack_id], PackState.LIVE)
        for start in range(0, len(records), step := self._store.database.batch_rows // 2):
            await self._store.database.turn()
            with self._store.disk.change():
                self._store.index.remove_rows([row_key(each) for each in records[start : start + step]])
            await asyncio.sleep(0)

    async def _drop_lost(self, records: list[Record]) -> None:
        for record in records:
            if await self._store.heal(record):
                self._bucket.metrics.error("corrupt_blob")
                log.warning(
                    "the blob of %s is damaged or missing, and is dropped before its upload", record.key
                )


def _batches(records: list[Record], pack_size: int) -> Iterator[list[Record]]:
    batch: list[Record] = []
    size = 0
    for record in records:
        if batch and (size + record.content.blob_size > pack_size or len(batch) == codec.MAX_ROWS):
            yield batch
            batch, size = [], 0
        batch.append(record)
        size += record.content.blob_size
    yield batch


def _gather(
    blobs: BlobFiles, records: list[Record], files: contextlib.ExitStack
) -> tuple[list[bytes | BinaryIO], dict[bytes, int]]:
    """The sound blobs, small ones read and large ones open, and where each will lie in the pack."""
    parts: list[bytes | BinaryIO] = []
    offsets, position = {b"": 0}, 0
    for digest, size in {record.content.digest: record.content.blob_size for record in records}.items():
        if not digest:
            continue
        try:
            part: bytes | BinaryIO
            if size <= SMALL_ENTRY_SIZE:
                found = hashlib.sha256(part := blobs.read(digest, size))
            else:
                file = files.enter_context(Path(blobs.path(digest)).open("rb"))  # noqa: SIM115
                part, found = file, hashlib.file_digest(file, "sha256")
        except FileNotFoundError:
            continue
        if found.digest() == digest:
            parts.append(part)
            offsets[digest] = position
            position += size
    return parts, offsets
