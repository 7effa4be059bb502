"""Publishes the backlog as packs."""

import asyncio
import contextlib
import hashlib
import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO, NamedTuple

from cacheserver.local.store import LocalStore
from cacheserver.model.limits import SMALL_ENTRY_SIZE
from cacheserver.model.records import MICROSECONDS, Pack, Record, Table, to_row
from cacheserver.model.threads import in_thread
from cacheserver.protocol.scopes import Scope
from cacheserver.remote import codec, names
from cacheserver.remote.bucket import Bucket, unread_pack
from cacheserver.remote.objects import ObjectInfo, StoreError, persist

log = logging.getLogger(__name__)

PACK_SIZE = 16 << 20
SEAL_SECONDS = 4
UNREADABLE_SECONDS = 600  # A blob that cannot be read for this long is given up.
_ROUND_ROWS = 5000
_AT_ONCE = 3
_ATTEMPTS = 3  # Then the round fails, and the next comes after a pause.


class _Uploaded(NamedTuple):
    pack: Pack
    scopes: dict[bytes, Scope]
    records: list[Record]


class _Gathered(NamedTuple):
    parts: list[bytes | BinaryIO]  # The sound blobs: small ones read, and large ones open.
    offsets: dict[bytes, int]  # Where each will lie in the pack.
    unreadable: dict[bytes, OSError]


class Uploader:
    def __init__(self, bucket: Bucket, pack_size: int, clock: Callable[[], float]) -> None:
        self._bucket = bucket
        self._store = bucket.store
        self._catalog = bucket.store.catalog
        self._pack_size = pack_size
        self._clock = clock
        self._waiting_since: float | None = None
        self._next_digest = b""
        self._uploading = asyncio.Semaphore(_AT_ONCE)
        self._unnoted: dict[int, _Uploaded] = {}  # In the bucket, and not yet so in the index.
        self._unreadable_since: dict[bytes, float] = {}
        self._resting_until = 0.0
        self.packs_published = 0
        if oldest := self._catalog.first_of_backlog():
            self._waiting_since = min(clock(), *(record.version / MICROSECONDS for record in oldest))

    @property
    def backlog_age(self) -> float:
        return 0 if self._waiting_since is None else max(0, self._clock() - self._waiting_since)

    async def publish_if_due(self) -> bool:
        backlog = self._catalog.backlog_size
        if not backlog:
            self._waiting_since = None
            self._unreadable_since.clear()
            return False
        if self._waiting_since is None:
            self._waiting_since = self._clock()
        is_due = backlog >= self._pack_size or self.backlog_age >= SEAL_SECONDS
        if not is_due or self._clock() < self._resting_until:
            return False
        if not (goes_on := await self.publish()):
            self._resting_until = self._clock() + SEAL_SECONDS
        return goes_on

    async def publish(self) -> bool:
        """Uploads what waits, or the next few thousand records of it.

        Gives False if it came to the backlog's end and found nothing that could be read.
        """
        if self._bucket.clock_is_off:
            raise StoreError(
                f"this machine's clock is {abs(self._bucket.objects.skew):.0f} s off S3's, "
                "so nothing is published: set the clock"
            )
        started, packs_before = self._clock(), self.packs_published
        for uploaded in list(self._unnoted.values()):  # Or their records would be uploaded again.
            await self._note(uploaded)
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
            self._waiting_since = started if self._catalog.backlog_size else None
        return self.packs_published > packs_before or bool(self._next_digest)

    async def _take_round(self) -> tuple[list[Record], dict[bytes, Scope], bool]:
        """Goes round the digests, so that no record waits for ever behind a stream of others."""
        first = self._next_digest
        records: list[Record] = []
        scopes: dict[bytes, Scope] = {}
        while len(records) < _ROUND_ROWS:
            page, self._next_digest = await self._catalog.backlog_page(self._next_digest, _ROUND_ROWS)
            for scope_id in {record.scope_id for record in page} - scopes.keys():
                if scope := await self._catalog.scope(scope_id):
                    scopes[scope_id] = scope
            records += (record for record in page if record.scope_id in scopes)
            if not self._next_digest:
                return records, scopes, not first
        return records, scopes, False

    async def _upload(self, group: names.PackName, records: list[Record], scopes: dict[bytes, Scope]) -> None:
        async with self._uploading:
            async with contextlib.AsyncExitStack() as closing:
                files = contextlib.ExitStack()
                closing.push_async_callback(in_thread, files.close)
                gathered = await in_thread(partial(_gather, self._store, records, files))
                parts, offsets, _ = gathered
                files.callback(parts.clear)  # An error's traceback may keep this frame for long.
                await self._attend_to_left_out(records, gathered)
                packed = [
                    record._replace(offset=offsets[record.content.digest])
                    for record in records
                    if record.content.digest in offsets
                ]
                if not packed:
                    return
                used = {record.scope_id: scopes[record.scope_id] for record in packed}
                parts.append(
                    await asyncio.to_thread(codec.encode_table, Table(used, list(map(to_row, packed))))
                )
                size = sum(len(part) if isinstance(part, bytes) else part.tell() for part in parts)
                name = await persist(partial(self._put, group, parts), _ATTEMPTS)
            uploaded = _Uploaded(unread_pack(ObjectInfo(name, size, self._bucket.now())), used, packed)
            self._unnoted[uploaded.pack.id] = uploaded
            await self._note(uploaded)

    async def _put(self, group: names.PackName, parts: list[bytes | BinaryIO]) -> str:
        """A new name for each attempt keeps a pack within the other replicas' look-back."""
        name = names.pack_name(self._bucket.now(), *group)
        await self._bucket.objects.put(name, parts)
        return name

    async def _note(self, uploaded: _Uploaded) -> None:
        await self._catalog.note_published(*uploaded)
        self._unnoted.pop(uploaded.pack.id, None)
        self.packs_published += 1

    async def _attend_to_left_out(self, records: list[Record], gathered: _Gathered) -> None:
        """A damaged blob is dropped. One that cannot be read waits, since the fault may pass."""
        metrics, now = self._bucket.metrics, self._clock()
        for record in records:
            digest = record.content.digest
            error = gathered.unreadable.get(digest)
            if error and now - self._unreadable_since.setdefault(digest, now) < UNREADABLE_SECONDS:
                metrics.error("disk_read")
                log.warning("the blob of %s cannot be read, so its upload waits: %s", record.key, error)
                continue
            self._unreadable_since.pop(digest, None)
            if digest not in gathered.offsets and await self._store.heal(record):
                metrics.error("corrupt_blob")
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


def _gather(store: LocalStore, records: list[Record], files: contextlib.ExitStack) -> _Gathered:
    gathered, position = _Gathered([], {b"": 0}, {}), 0
    for digest, size in {record.content.digest: record.content.blob_size for record in records}.items():
        if not digest:
            continue
        part: bytes | BinaryIO
        try:
            if size <= SMALL_ENTRY_SIZE:
                with store.open_blob(digest) as file:
                    found = hashlib.sha256(part := file.read(size))
            else:
                part = file = files.enter_context(store.open_blob(digest))
                found = hashlib.file_digest(file, "sha256")
        except FileNotFoundError:
            continue
        except OSError as error:
            gathered.unreadable[digest] = error
            continue
        if found.digest() == digest:
            gathered.parts.append(part)
            gathered.offsets[digest] = position
            position += size
    return gathered
