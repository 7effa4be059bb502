"""The one read path: along the chain, and for each record through memory, disk and S3.

`read_now` makes a hit of what can be had without waiting, and `finish` goes on from there. `read` is a lookup
and those two, and `read_many` is `read` for each key of a batch.
"""

import asyncio
import contextlib
import logging
from collections import OrderedDict
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from cacheserver.entries.join import CorruptError, join
from cacheserver.entries.split import file_reader
from cacheserver.entries.streams import Stream, open_in_thread
from cacheserver.eviction.traits import traits
from cacheserver.local.store import LocalStore
from cacheserver.model.errors import RequestError
from cacheserver.model.limits import MAX_PREFETCH_ENTRY_SIZE, SMALL_ENTRY_SIZE
from cacheserver.model.records import UNPUBLISHED, Answers, Encoding, Found, Kind, Record, version_at
from cacheserver.model.threads import in_thread
from cacheserver.model.uses import Chain, Tier
from cacheserver.protocol.keys import LAUNCHER_FORMS, Form
from cacheserver.remote.objects import StoreError
from cacheserver.remote.packs.fetcher import OnWait, Wanted
from cacheserver.remote.tier import RemoteTier
from cacheserver.replica.accounting import Accounting, Visit
from cacheserver.replica.memory import MemoryTier
from cacheserver.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

KEYS_PER_TURN = 64  # Then other requests get the event loop.

_CHECKED_FIRST = 64 << 20  # Up to here, damage is found before the reply starts, and is a plain miss.
_MAX_UNCOUNTED = 50_000
_READ_AHEAD_KEYS = 200
_READ_AHEAD_SIZE = 16 << 20


@dataclass(slots=True)
class Hit:
    position: int  # In the chain.
    found: Found
    tier: Tier = "disk"
    body: bytes | Stream | None = None  # None until the entry has been read.
    zstd: bool = False  # Whether the body is left compressed.

    @property
    def size(self) -> int:
        content = self.found.record.content
        return content.blob_size if self.zstd else content.size

    def close(self) -> None:
        if isinstance(self.body, Stream):
            self.body.close()


class Answer(NamedTuple):
    """What a batch has for one of its keys."""

    key_index: int
    hit: Hit | None
    is_skipped: bool = False  # A prefetch leaves the entry out, though it exists.


class Reader:
    def __init__(
        self,
        store: LocalStore,
        memory: MemoryTier,
        remote: RemoteTier | None,
        accounting: Accounting,
        metrics: Metrics,
        clock: Callable[[], float],
    ) -> None:
        self._store = store
        self._memory = memory
        self._remote = remote
        self._accounting = accounting
        self._metrics = metrics
        self._clock = clock
        self._lookups = remote.preview if remote else store
        self.is_empty = self._lookups.is_empty
        self.recall = self._lookups.recall
        self._uncounted_tiers: OrderedDict[str, Tier] = OrderedDict()  # By key, until a job says it used it.

    async def find_all(self, chain: Chain, keys: Iterable[str]) -> list[Answers]:
        """Reads no entry."""
        known = [self.recall(chain, key) or self._lookups.look_up(chain, key) for key in keys]
        if waiting := [each for each in known if not isinstance(each, tuple)]:
            await (waiting[0] if len(waiting) == 1 else asyncio.gather(*waiting))
        return [each if isinstance(each, tuple) else each.result() for each in known]

    def locate(self, chain: Chain, answers: Answers, start: int = 0) -> Hit | None:
        """The chain's first record, from position `start` on."""
        for position in range(start, len(answers)):
            if found := answers[position]:
                if chain.max_age and found.record.version < version_at(self._clock() - chain.max_age):
                    continue
                return Hit(position, found)
        return None

    def read_now(self, chain: Chain, answers: Answers, start: int = 0, *, zstd: bool = False) -> Hit | None:
        """The hit has no body unless that is in our memory or the kernel's, and is sound."""
        if not (hit := self.locate(chain, answers, start)):
            return None
        record = hit.found.record
        content = record.content
        hit.zstd = zstd and content.encoding == Encoding.ZSTD and not content.envelope
        if (entry := self._memory.get(content, hit.zstd)) is not None:
            hit.body, hit.tier = entry, "memory"
        elif hit.size <= SMALL_ENTRY_SIZE and hit.found.slot is not None:
            blob = self._store.read_cached(content.digest, content.blob_size)
            try:
                hit.body = None if blob is None else self._join(record, blob, zstd=hit.zstd)
            except CorruptError:
                return hit  # `finish` meets it again, and heals it.
        return hit

    def read_all_now(
        self, chain: Chain, form: Form, answers: Answers, *, takes_zstd: bool
    ) -> list[Hit] | None:
        """What a batch has for one key, or None if that would take waiting. It counts nothing."""
        hits: list[Hit] = []
        start, zstd = 0, takes_zstd and form in ("result", "part")
        while hit := self.read_now(chain, answers, start, zstd=zstd):
            if hit.body is None:
                return None
            hits.append(hit)
            if not _reads_on(form, hit):
                break
            start = hit.position + 1
        return hits

    async def read(self, chain: Chain, key: str, *, zstd: bool = False) -> Hit | None:
        """The first entry of the chain that can be read. `zstd`: the client takes it compressed."""
        return await self.finish(chain, await self.begin(chain, key, zstd=zstd), zstd=zstd)

    async def read_many(
        self,
        chain: Chain,
        keys: Sequence[tuple[str, Form]],
        *,
        prefetch: bool,
        takes_zstd: bool = False,
        on_wait: Callable[[int, Record], Awaitable[None]],
    ) -> AsyncGenerator[Answer]:
        """Each key gets an answer, and a manifest one for each scope. A prefetch counts nothing.

        Nor does a read of the launcher's entries: `count_used` counts those that the job has used.
        `on_wait` gets a key's index and record while that key waits for the bucket.
        """
        visit, read_ahead_to = Visit(), 0
        for index, (key, form) in enumerate(keys):
            if index % KEYS_PER_TURN == KEYS_PER_TURN - 1:
                await asyncio.sleep(0)
            if not (answers := self.recall(chain, key)):
                answers, *_ = await self.find_all(chain, _names(keys, index, KEYS_PER_TURN))
            zstd = takes_zstd and form in ("result", "part")
            hit = self.read_now(chain, answers, zstd=zstd)
            exists = hit is not None
            if hit and hit.body is None:
                if prefetch and hit.size > MAX_PREFETCH_ENTRY_SIZE:
                    yield Answer(index, None, is_skipped=True)
                    continue
                if hit.found.slot is None and index >= read_ahead_to:
                    read_ahead_to = await self._read_ahead(chain, keys, index)
                hit = await self.finish(chain, hit, zstd=zstd, bulk=prefetch, on_wait=partial(on_wait, index))
            if not hit:
                if not prefetch:
                    self.count_read(chain, key, form, (), visit)
                yield Answer(index, None, is_skipped=exists and prefetch)
                continue
            if not prefetch:
                self.count_read(chain, key, form, (hit,), visit)
            yield Answer(index, hit)
            while hit and _reads_on(form, hit):
                further = await self.begin(chain, key, hit.position + 1)
                if hit := await self.finish(chain, further, bulk=prefetch):
                    if not prefetch and form not in LAUNCHER_FORMS:
                        self._keep_warm(chain, hit)
                    yield Answer(index, hit)

    def chunks(self, hit: Hit, stream: Stream) -> AsyncIterator[bytes]:
        return stream.chunks(lambda: self._heal(hit.found.record, "corrupt_blob"), decompress=not hit.zstd)

    def count_hit(self, chain: Chain, form: Form, hit: Hit, visit: Visit) -> None:
        self._keep_warm(chain, hit)
        self._accounting.hit(chain, form, hit.found.record, hit.position, hit.tier, visit)

    def count_read(self, chain: Chain, key: str, form: Form, hits: Sequence[Hit], visit: Visit) -> None:
        """For a key of a batch that is no prefetch."""
        if not hits:
            self._accounting.not_found(chain, form, key, visit, will_store=True)
        elif form in LAUNCHER_FORMS:
            self._note_tier(hits[0])
        else:
            self.count_hit(chain, form, hits[0], visit)
            for further in hits[1:]:
                self._keep_warm(chain, further)

    def count_used(self, chain: Chain, form: Form, answers: Answers, visit: Visit) -> None:
        """A job has used an entry whose read was not counted."""
        if not (hit := self.locate(chain, answers)):
            return
        hit.tier = self._uncounted_tiers.pop(hit.found.record.key, "prefetch")
        self.count_hit(chain, form, hit, visit)
        while form == "receipts" and (hit := self.locate(chain, answers, hit.position + 1)):
            self._keep_warm(chain, hit)

    def _note_tier(self, hit: Hit) -> None:
        self._uncounted_tiers[hit.found.record.key] = hit.tier
        if len(self._uncounted_tiers) > _MAX_UNCOUNTED:
            self._uncounted_tiers.popitem(last=False)

    def _keep_warm(self, chain: Chain, hit: Hit) -> None:
        """Tells eviction and expiry of a hit."""
        found = hit.found
        hit_traits = _traits_of(chain, hit)
        if found.slot is not None:
            self._store.note_hit(found.slot, hit_traits, self._clock())
        if self._remote:
            self._remote.copier.note_hit(found, hit_traits)

    async def begin(self, chain: Chain, key: str, start: int = 0, *, zstd: bool = False) -> Hit | None:
        """`read_now`, after a lookup if memory lacks the answers."""
        answers = self.recall(chain, key) or await self._lookups.look_up(chain, key)
        return self.read_now(chain, answers, start, zstd=zstd)

    async def finish(
        self,
        chain: Chain,
        hit: Hit | None,
        *,
        zstd: bool = False,
        bulk: bool = False,
        on_wait: OnWait | None = None,
    ) -> Hit | None:
        """Reads a body that `read_now` left out. If it cannot be had, the chain goes on past it."""
        while hit and hit.body is None:
            key = hit.found.record.key
            if hit.found.slot is not None:
                hit.body = await self._from_disk(hit)
                if hit.body is None:  # An overwrite or an eviction may have come after the lookup.
                    latest = await self.begin(chain, key, hit.position, zstd=zstd)
                    if not latest or latest.found != hit.found:
                        hit = latest
                        continue
            if hit.body is None:
                hit.body, hit.tier = await self._from_bucket(chain, hit, bulk, on_wait), "s3"
            if hit.body is None:
                hit = await self.begin(chain, key, hit.position + 1, zstd=zstd)
        return hit

    async def _from_disk(self, hit: Hit) -> bytes | Stream | None:
        record = hit.found.record
        try:
            return await self._open_blob(record, hit.zstd)
        except FileNotFoundError:
            await self._heal(record, "missing_blob")
        except CorruptError:
            await self._heal(record, "corrupt_blob")
        except OSError as error:
            self._metrics.error("disk_read")
            log.warning("cannot read a blob: %s", error)
        return None

    async def _open_blob(self, record: Record, zstd: bool) -> bytes | Stream:
        content = record.content

        def read_whole() -> bytes:
            with self._store.open_blob(content.digest) as file:
                return file.read(content.blob_size)

        if (content.blob_size if zstd else content.size) <= SMALL_ENTRY_SIZE:
            return self._join(record, await in_thread(read_whole), zstd=zstd)
        file = await open_in_thread(partial(self._store.open_blob, content.digest))
        stream = Stream(record, file, file_reader(file))
        try:
            if content.blob_size <= _CHECKED_FIRST:
                await stream.check()
        except BaseException:
            stream.close()
            raise
        return stream

    async def _from_bucket(
        self, chain: Chain, hit: Hit, bulk: bool, on_wait: OnWait | None
    ) -> bytes | Stream | None:
        record = hit.found.record
        if not self._remote or record.pack == UNPUBLISHED:
            return None
        hit_traits = _traits_of(chain, hit)
        try:
            body = await self._remote.fetcher.fetch(record, hit_traits, bulk=bulk, on_wait=on_wait)
            return self._join(record, body, zstd=hit.zstd) if isinstance(body, bytes) else body
        except StoreError as error:
            self._metrics.error("s3_unavailable")
            log.warning("an entry in the bucket is answered as a miss: %s", error)
        except CorruptError:
            self._metrics.error("corrupt_pack")
        return None

    async def _read_ahead(self, chain: Chain, keys: Sequence[tuple[str, Form]], first: int) -> int:
        """Starts reading the next keys' ranges from S3, side by side. Gives the first key left out."""
        wanted: list[Wanted] = []
        size, end = 0, first
        for answers in await self.find_all(chain, _names(keys, first, _READ_AHEAD_KEYS)):
            if size >= _READ_AHEAD_SIZE:
                break
            if (hit := self.locate(chain, answers)) and hit.found.slot is None:
                wanted.append(Wanted(hit.found.record, _traits_of(chain, hit)))
                size += hit.found.record.content.blob_size
            end += 1
        if self._remote and len(wanted) > 1:
            await self._remote.fetcher.read_ahead(wanted)
        return end

    def _join(self, record: Record, blob: bytes | memoryview, *, zstd: bool) -> bytes:
        entry = join(record.key, record.content, blob, decompress=not zstd)
        self._memory.add(record.content, zstd, entry)
        return entry

    async def _heal(self, record: Record, cause: str) -> None:
        with contextlib.suppress(RequestError):
            if await self._store.heal(record):
                self._metrics.error(cause)
                what = "missing" if cause == "missing_blob" else "damaged"
                log.warning("the blob of %s is %s, and is dropped", record.key, what, extra={"cause": cause})


def _reads_on(form: Form, hit: Hit) -> bool:
    """Whether a batch also gives what the rest of the chain has: each scope has a manifest of its own."""
    return hit.found.record.content.kind == Kind.MANIFEST and form not in ("piece", "part")


def _traits_of(chain: Chain, hit: Hit) -> int:
    return traits(hit.found.record.content.kind, chain.ref_kind, chain.long_lived[hit.position])


def _names(keys: Sequence[tuple[str, Form]], first: int, count: int) -> list[str]:
    return [key for key, _ in keys[first : first + count]]
