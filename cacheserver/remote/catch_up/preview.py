"""Answers lookups from a replica's start until its index has caught up, and then passes them on to it.

An index that lacks packs may hold a record that one of those has replaced. So a lookup is answered only
with a key's highest record of all, and only if that is known to count. The highest is either in a pack
that the key map covers, and the map says which, or else in one of the few others, which are read first.
Whatever is in doubt is a miss, and so is the rest of its chain. A bucket without a key map works the same
way, as if it had one that covers nothing.
"""

import asyncio
import logging
import time
from collections import deque

from cacheserver.model import limits
from cacheserver.model.errors import RequestError
from cacheserver.model.recent import EVERYTHING, Fact, Recent
from cacheserver.model.records import Answers, Found, Kind, Record, version_at
from cacheserver.model.uses import Chain
from cacheserver.protocol.scopes import Scope
from cacheserver.remote.bucket import Bucket
from cacheserver.remote.catch_up.mapped_records import LostError, MappedRecords
from cacheserver.remote.catch_up.progress import CatchUp
from cacheserver.remote.objects import StoreError
from cacheserver.remote.packs.fetcher import OUTAGE_WAIT_SECONDS

log = logging.getLogger(__name__)

_MAX_RECENT = 20_000
_KEPT_CHANGES = 32
# An answer with a doubt in it rests on this, which is no key, and is kept just long enough for a batch.
_DOUBT: Fact = "?"
DOUBT_SECONDS = 0.5

# For each scope that has been looked up in the key map, its highest record there.
_Mapped = dict[bytes, Record | None]


class _InDoubtError(Exception):
    """A replica that has caught up might answer otherwise."""


class Preview:
    def __init__(self, bucket: Bucket, catch_up: CatchUp) -> None:
        self._bucket = bucket
        self._store = bucket.store
        self._catch_up = catch_up
        self._has_caught_up = catch_up.over.is_set
        self._first_version = version_at(bucket.now())
        self._recent = Recent(_MAX_RECENT)
        self._changes: deque[set[Fact]] = deque(maxlen=_KEPT_CHANGES)
        self._change_count = 0
        self._doubt_timer: asyncio.TimerHandle | None = None
        self._store.watch(self._forget)

    def recall(self, chain: Chain, key: str) -> Answers | None:
        """As `LocalStore.recall`."""
        if self._has_caught_up() or not self._catch_up.has_listed_news:
            return self._store.recall(chain, key)
        return self._recent.get((key, chain.scope_ids))

    def look_up(self, chain: Chain, key: str) -> asyncio.Future[Answers]:
        """As `LocalStore.look_up`. It may leave out what a chain has after a result."""
        if self._has_caught_up():
            return self._store.look_up(chain, key)
        return asyncio.create_task(self._look_up(chain, key))

    async def is_empty(self, scope_id: bytes) -> bool:
        return self._has_caught_up() and await self._store.is_empty(scope_id)

    async def version_floor(self, scope_id: bytes, key: str) -> int:
        """What a store's version must pass, besides the time and the records in the index."""
        await self._catch_up.wait_for_opening()
        mapped = self._catch_up.mapped
        # Versions run ahead of our clock only by another replica's, or after a purge: for minutes at most.
        if not mapped or mapped.head.highest_version < version_at(self._bucket.now()):
            return 0
        try:
            record = await self._newest(mapped, scope_id, key, time.monotonic() + OUTAGE_WAIT_SECONDS)
        except _InDoubtError:
            return mapped.head.highest_version
        return record.version if record else 0

    # Gathering

    async def _look_up(self, chain: Chain, key: str) -> Answers:
        catch_up, deadline = self._catch_up, time.monotonic() + limits.WAIT_SECONDS
        await catch_up.wait_for_opening()
        if not catch_up.has_listed_news:  # No purge is known, so the index gives only our own stores.
            answers = await self._store.look_up(chain, key)
            if not catch_up.has_listed_news:
                return answers
        catch_up.note_lookup()
        answers = self.recall(chain, key) or await self._answer(chain, key, deadline)
        if self._has_caught_up():
            return await self._store.look_up(chain, key)
        return answers

    async def _answer(self, chain: Chain, key: str, deadline: float) -> Answers:
        catalog, changes_before = self._store.catalog, self._change_count
        is_awaited = self._catch_up.awaits(chain.scopes[0].project)  # The index may gain packs meanwhile.
        highest = await catalog.highest(chain.scope_ids, key, ())
        mapped = {} if is_awaited else await self._ask_map(chain, key, highest, deadline)
        if records := [record for record in mapped.values() if record]:
            changes_before = self._change_count
            highest = await catalog.highest(chain.scope_ids, key, records)
        answers, facts = self._decide(chain, key, highest, mapped)
        if self._still_hold(facts, changes_before):
            self._remember(chain, key, answers, facts)
        return answers

    async def _ask_map(self, chain: Chain, key: str, indexed: list[Found | None], deadline: float) -> _Mapped:
        """Goes along the chain as far as the first result, or the first doubt."""
        key_map, mapped = self._catch_up.mapped, _Mapped()
        for scope_id, scope, found in zip(chain.scope_ids, chain.scopes, indexed, strict=True):
            record, hidden_up_to = found.record if found else None, self._hidden_up_to(scope, key)
            mapped[scope_id] = None
            may_count = key_map is not None and key_map.head.highest_version > hidden_up_to
            if key_map and may_count and not (record and self._is_past(key_map, record)):
                try:
                    mapped[scope_id] = await self._newest(key_map, scope_id, key, deadline)
                except _InDoubtError:
                    del mapped[scope_id]
                    break
            known = filter(None, (record, mapped[scope_id]))
            highest = max(known, key=lambda record: record.precedence, default=None)
            if highest and highest.version > hidden_up_to and _is_result(highest):
                break
        return mapped

    async def _newest(
        self, mapped: MappedRecords, scope_id: bytes, key: str, deadline: float
    ) -> Record | None:
        try:
            record = await mapped.newest(scope_id, key, deadline)
        except LostError:
            raise _InDoubtError from None
        except (StoreError, RequestError) as error:
            if not self._has_caught_up():
                self._bucket.metrics.error(
                    error.cause if isinstance(error, RequestError) else "s3_unavailable"
                )
                log.warning("a key that cannot be looked up in the bucket is answered as a miss: %s", error)
            raise _InDoubtError from None
        if record:
            self._catch_up.unconfirmed.discard(record.pack)
        return record

    # Deciding

    def _decide(
        self, chain: Chain, key: str, highest: list[Found | None], mapped: _Mapped
    ) -> tuple[Answers, set[Fact]]:
        """The answers, and what they rest on."""
        answers: list[Found | None] = [None] * len(highest)
        facts: set[Fact] = {key}
        for position, found in enumerate(highest):
            scope, record = chain.scopes[position], found.record if found else None
            if record and record.version <= self._hidden_up_to(scope, key):
                record = None
            if not self._is_certain(chain.scope_ids[position], scope, key, record, mapped):
                facts.add(_DOUBT)
                break
            if record:
                facts.add(record.pack)
            if record and record.content.digest:
                facts.add(record.content.digest)
                answers[position] = found
            if _is_result(record):
                break
        return tuple(answers), facts

    def _is_certain(
        self, scope_id: bytes, scope: Scope, key: str, record: Record | None, mapped: _Mapped
    ) -> bool:
        """Whether a replica that has caught up would find this record, or none if this is None."""
        if record and record.version <= self._store.purges.rules.horizon(scope, key, record.writer):
            return False  # Another writer's lower record may count, and the map does not lead to that.
        if record and self._is_our_store(record):
            return True
        if scope_id not in mapped or (record and record.pack in self._catch_up.unconfirmed):
            return False
        # The index leaves out the map's record if its pack has gone since it was read.
        in_map = mapped[scope_id]
        if not in_map or in_map.version <= self._hidden_up_to(scope, key):
            return True
        return record is not None and record.precedence >= in_map.precedence

    def _is_past(self, mapped: MappedRecords, record: Record) -> bool:
        return record.version > mapped.head.highest_version or self._is_our_store(record)

    def _is_our_store(self, record: Record) -> bool:
        """Since this start."""
        return bool(record.own) and record.version >= self._first_version

    def _hidden_up_to(self, scope: Scope, key: str) -> int:
        """No record of the key up to this version counts, whoever wrote it."""
        purges = self._store.purges
        return max(purges.rules.horizon(scope, key, writer=""), purges.doubts.get(scope.project, 0))

    # Remembering

    def _remember(self, chain: Chain, key: str, answers: Answers, facts: set[Fact]) -> None:
        self._recent.add((key, chain.scope_ids), answers, facts)
        if _DOUBT in facts and not self._doubt_timer:
            self._doubt_timer = asyncio.get_running_loop().call_later(DOUBT_SECONDS, self._forget_doubts)

    def _forget_doubts(self) -> None:
        self._doubt_timer = None
        self._recent.forget({_DOUBT})

    def _still_hold(self, facts: set[Fact], changes_before: int) -> bool:
        count = self._change_count - changes_before
        if count > len(self._changes):
            return False
        since = (self._changes[-1 - each] for each in range(count))
        return all(EVERYTHING not in changed and changed.isdisjoint(facts) for changed in since)

    def _forget(self, changed: set[Fact]) -> None:
        if self._has_caught_up():
            changed = {EVERYTHING}
        self._recent.forget(changed)
        self._changes.append(changed)
        self._change_count += 1


def _is_result(record: Record | None) -> bool:
    """A read takes no more from its chain after this. It does after a manifest, or a tombstone."""
    return record is not None and bool(record.content.digest) and record.content.kind != Kind.MANIFEST
