"""Keeps what is hit in the bucket, by copying it into a new pack before its own expires."""

import contextlib
from itertools import islice

from cacheserver.entries.join import CorruptError
from cacheserver.model.errors import RequestError
from cacheserver.model.records import Found, Record
from cacheserver.remote.bucket import Bucket
from cacheserver.remote.objects import StoreError
from cacheserver.remote.packs.fetcher import Fetcher

_MAX_WAITING = 50_000


class Copier:
    def __init__(self, bucket: Bucket, fetcher: Fetcher) -> None:
        self._bucket = bucket
        self._fetcher = fetcher
        self._waiting: dict[tuple[bytes, str], tuple[Record, int]] = {}
        self.old_until = (0.0, 0.0)

    def note_hit(self, found: Found, traits: int) -> None:
        record = found.record
        if found.published_at and found.published_at <= self.old_until[record.long_lived]:
            if len(self._waiting) < _MAX_WAITING:
                self._waiting[record.scope_id, record.key] = record, traits
            else:
                self._bucket.metrics.error("copy_dropped")

    async def copy(self) -> bool:
        """Moves some hits into the backlog, and says whether more wait. The next hit retries a failure."""
        store = self._bucket.store
        for record, traits in [self._waiting.pop(name) for name in list(islice(self._waiting, 20))]:
            copied = False
            with contextlib.suppress(StoreError, RequestError, CorruptError):
                if not await store.has_blob(record.content.digest):  # The hit came from memory.
                    await self._fetcher.bring_to_disk(record, traits)
                copied = await store.republish(record)
            if copied:
                self._bucket.metrics.s3_copied.inc()
            else:
                self._bucket.metrics.error("copy_dropped")
        return bool(self._waiting)
