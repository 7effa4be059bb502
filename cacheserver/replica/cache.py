"""The one read path and the one write path, through memory, disk and S3."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from functools import lru_cache
from typing import NamedTuple

from cacheserver.entries import split
from cacheserver.entries.join import CorruptError, join
from cacheserver.entries.streams import Stream
from cacheserver.eviction.traits import traits as traits_of
from cacheserver.local.index import Found
from cacheserver.local.memory import MemoryTier
from cacheserver.local.spool import Spool
from cacheserver.local.store import LocalStore, version_at
from cacheserver.model.errors import RequestError
from cacheserver.model.limits import SMALL_ENTRY_SIZE
from cacheserver.model.records import TOMBSTONE, UNPUBLISHED, Encoding, Kind, Record
from cacheserver.model.uses import Chain, Tier
from cacheserver.protocol.keys import Form
from cacheserver.remote.objects import StoreError
from cacheserver.remote.tier import RemoteTier
from cacheserver.replica.accounting import Accounting, Visit
from cacheserver.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

_SPLIT_ON_LOOP = 256 << 10  # Up to here, hashing takes less time than a trip to a thread.
_CHECKED_FIRST = 64 << 20  # Up to here, damage is found before the reply starts, and is a plain miss.

_traits = lru_cache(maxsize=None)(traits_of)


class Hit(NamedTuple):
    position: int  # In the chain.
    found: Found
    tier: Tier
    body: bytes | Stream
    zstd: bool = False  # Whether the body is left compressed.


class Upload(NamedTuple):
    """What comes with an entry."""

    writer: str
    claim_ms: int | None = None
    asked: bool = True


class Cache:
    def __init__(
        self,
        store: LocalStore,
        memory: MemoryTier,
        remote: RemoteTier | None,
        accounting: Accounting,
        metrics: Metrics,
        clock: Callable[[], float],
    ) -> None:
        self.store = store
        self.memory = memory
        self.remote = remote
        self.accounting = accounting
        self._files = store.disk.files
        self._metrics = metrics
        self._clock = clock

    # Reading

    def find(self, chain: Chain, key: str, start: int = 0) -> tuple[int, Found] | None:
        for position in range(start, len(chain.scopes)):
            if found := self.store.find(chain.scope_ids[position], chain.scopes[position], key):
                return position, found
        return None

    def open_now(self, position: int, found: Found) -> Hit | None:
        entry, tier = self.read_now(found)
        return None if entry is None else Hit(position, found, tier, entry)

    def read_now(self, found: Found) -> tuple[bytes | None, Tier]:
        """The entry, if it can be had without waiting and nothing is wrong with it."""
        record = found.record
        content = record.content
        if (entry := self.memory.get(content)) is not None:
            return entry, "memory"
        if found.slot is not None and content.size <= SMALL_ENTRY_SIZE:
            with contextlib.suppress(OSError, CorruptError):
                if (blob := self._files.read_cached(content.digest, content.blob_size)) is not None:
                    return self._join(record, blob), "disk"
        return None, "disk"

    async def open(
        self, chain: Chain, key: str, start: int = 0, *, zstd: bool = False, bulk: bool = False
    ) -> Hit | None:
        """The first entry of the chain that can be read. `zstd`: the client takes it compressed."""
        while located := self.find(chain, key, start):
            position, found = located
            content = found.record.content
            as_stored = zstd and content.encoding == Encoding.ZSTD and not content.envelope
            hit = None if as_stored else self.open_now(position, found)
            if hit := hit or await self._open_slowly(chain, position, found, as_stored, bulk):
                return hit
            start = position + 1
        return None

    def chunks(self, hit: Hit, stream: Stream) -> AsyncIterator[bytes]:
        return stream.chunks(lambda: self._heal(hit.found.record, "corrupt_blob"), decompress=not hit.zstd)

    def used(self, chain: Chain, form: Form, position: int, found: Found, tier: Tier, visit: Visit) -> None:
        self.keep_warm(chain, position, found)
        self.accounting.hit(chain, form, found.record, position, tier, visit)

    def keep_warm(self, chain: Chain, position: int, found: Found) -> None:
        """Tells eviction and expiry of a hit."""
        traits = _traits(found.record.content.kind, chain.ref_kind, chain.long_lived[position])
        if found.slot is not None:
            self.store.disk.residents.hit(found.slot, traits, self._clock())
        if self.remote:
            self.remote.copier.note_hit(found, traits)

    async def _open_slowly(
        self, chain: Chain, position: int, found: Found, zstd: bool, bulk: bool
    ) -> Hit | None:
        record = found.record
        if found.slot is not None:
            try:
                return Hit(position, found, "disk", await self._from_disk(record, zstd), zstd)
            except FileNotFoundError:
                await self._heal(record, "missing_blob")
            except CorruptError:
                await self._heal(record, "corrupt_blob")
            except OSError as error:
                self._metrics.error("disk_read")
                log.warning("cannot read a blob: %s", error)
        if not self.remote or record.pack == UNPUBLISHED:
            return None
        traits = _traits(record.content.kind, chain.ref_kind, chain.long_lived[position])
        try:
            body = await self.remote.fetcher.fetch(record, traits, bulk=bulk)
            if isinstance(body, bytes):
                body = self._join(record, body, zstd)
        except StoreError:
            self._metrics.error("s3_unavailable")
            return None
        except CorruptError:
            self._metrics.error("corrupt_pack")
            return None
        return None if body is None else Hit(position, found, "s3", body, zstd)

    async def _from_disk(self, record: Record, zstd: bool) -> bytes | Stream:
        content = record.content
        # Opened before any wait, so that an overwrite or an eviction cannot come between.
        file = open(self._files.path(content.digest), "rb")  # noqa: SIM115
        stream = Stream(record, file, split.file_reader(file))
        try:
            if content.size <= SMALL_ENTRY_SIZE:
                with file:
                    return self._join(record, await asyncio.to_thread(file.read, content.blob_size), zstd)
            if content.blob_size <= _CHECKED_FIRST:
                await stream.check()
        except BaseException:
            stream.close()
            raise
        return stream

    def _join(self, record: Record, blob: bytes | bytearray, zstd: bool = False) -> bytes:
        entry = join(record.key, record.content, blob, decompress=not zstd)
        if not zstd:
            self.memory.add(record.content, entry)
        return entry

    async def _heal(self, record: Record, cause: str) -> None:
        with contextlib.suppress(RequestError):
            if await self.store.heal(record):
                self._metrics.error(cause)
                what = "missing" if cause == "missing_blob" else "damaged"
                log.warning("the blob of %s is %s, and is dropped", record.key, what, extra={"cause": cause})

    # Writing

    async def put(
        self, chain: Chain, form: Form, key: str, body: bytes | Spool, upload: Upload, visit: Visit
    ) -> None:
        """Returns once the entry would survive a killed process."""
        compile_ms, missed = self.accounting.judge_store(chain, form, key, upload.claim_ms, visit)
        blob: bytes | Spool = body
        if isinstance(body, Spool):
            content = await body.make_blob(key, form)
        elif len(body) <= _SPLIT_ON_LOOP:
            content, blob = split.split(key, form, body)
        else:
            content, blob = await asyncio.to_thread(split.split, key, form, body)
        long_lived = chain.long_lived[0]
        record = Record(
            chain.scope_ids[0], key, self._version(), content, compile_ms, upload.writer, long_lived, own=True
        )
        is_new, replaced = await self.store.write(
            chain.scopes[0], record, blob, _traits(Kind(content.kind), chain.ref_kind, long_lived)
        )
        self.accounting.stored(
            chain, form, record, is_new=is_new, replaced=replaced, missed=missed and upload.asked
        )

    async def delete(self, chain: Chain, key: str, writer: str) -> None:
        record = Record(
            chain.scope_ids[0], key, self._version(), TOMBSTONE, 0, writer, chain.long_lived[0], own=True
        )
        await self.store.write(chain.scopes[0], record, None, 0)
        self.accounting.deleted(chain, key)

    def _version(self) -> int:
        return version_at(self.remote.bucket.now() if self.remote else self._clock())
