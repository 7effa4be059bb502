"""The one write path: an entry is checked, split, and committed to the disk, from where it goes to S3."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from cacheserver.entries import split
from cacheserver.eviction.traits import traits
from cacheserver.local.spool import Spool
from cacheserver.local.store import LocalStore
from cacheserver.model.records import TOMBSTONE, Content, Record, version_at
from cacheserver.model.uses import Chain
from cacheserver.protocol.keys import Form
from cacheserver.remote.tier import RemoteTier
from cacheserver.replica.accounting import Accounting, Visit

_SPLIT_ON_LOOP = 256 << 10  # Up to here, hashing takes less time than a trip to a thread.


class Upload(NamedTuple):
    """What comes with an entry."""

    writer: str
    reported_ms: int | None = None
    asked: bool = True


class Writer:
    def __init__(
        self, store: LocalStore, remote: RemoteTier | None, accounting: Accounting, clock: Callable[[], float]
    ) -> None:
        self._store = store
        self._accounting = accounting
        self._remote = remote
        self._clock = remote.bucket.now if remote else clock  # Versions are compared between replicas.

    def check_room(self, chain: Chain) -> None:
        """Raises if no store would be taken, so that its body need not be read."""
        self._store.check_room(0, chain.long_lived[0])

    def spool(self, chain: Chain) -> Spool:
        """A file for an entry that is too large for memory."""
        return self._store.spool(chain.long_lived[0])

    async def put(
        self, chain: Chain, form: Form, key: str, body: bytes | Spool, upload: Upload, visit: Visit
    ) -> None:
        """Returns once the entry would survive a killed process."""
        compile_ms, missed = self._accounting.judge_store(chain, form, key, upload.reported_ms, visit)
        blob: bytes | Spool = body
        if isinstance(body, Spool):
            content = await body.make_blob(key, form)
        elif len(body) <= _SPLIT_ON_LOOP:
            content, blob = split.split(key, form, body)
        else:
            content, blob = await asyncio.to_thread(split.split, key, form, body)
        record = await self._record(chain, key, content, compile_ms, upload.writer)
        is_new, replaced = await self._store.write(
            chain.scopes[0], record, blob, traits(content.kind, chain.ref_kind, record.long_lived)
        )
        self._accounting.stored(
            chain, form, record, is_new=is_new, replaced=replaced, missed=missed and upload.asked
        )

    async def delete(self, chain: Chain, key: str, writer: str) -> None:
        record = await self._record(chain, key, TOMBSTONE, 0, writer)
        await self._store.write(chain.scopes[0], record, None, 0)
        self._accounting.deleted(chain, key)

    async def _record(self, chain: Chain, key: str, content: Content, compile_ms: int, writer: str) -> Record:
        floor = await self._remote.preview.version_floor(chain.scope_ids[0], key) if self._remote else 0
        version = max(version_at(self._clock()), floor + 1)
        return Record(
            chain.scope_ids[0], key, version, content, compile_ms, writer, chain.long_lived[0], own=True
        )
