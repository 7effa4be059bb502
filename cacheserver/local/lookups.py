"""Finds the record that counts for a key: in memory, or else on the index's reading thread.

A trip to a thread costs more than a lookup, so the lookups that wait at one time go together, and each
brings its blob along.
"""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from cacheserver.local.blobs import BlobFiles
from cacheserver.local.database import Database
from cacheserver.local.index import EVERYTHING, Fact, Index
from cacheserver.local.purge_log import PurgeLog
from cacheserver.local.recent import Recent
from cacheserver.model.limits import SMALL_ENTRY_SIZE
from cacheserver.model.records import UNPUBLISHED, Answers, Content, Found
from cacheserver.model.uses import Chain
from cacheserver.protocol.scopes import Scope

_PER_TRIP = 64

# Says whether a blob is worth reading. It is called in a thread.
WantsBlob = Callable[[Content], bool]
Blobs = Mapping[bytes, bytes | bytearray]  # By digest.


class Lookup(NamedTuple):
    answers: Answers
    blobs: Blobs  # The first answer's blob, if it is small, is wanted, and was in the kernel's cache.


class _Request(NamedTuple):
    chain: Chain
    key: str
    wants_blob: WantsBlob | None
    done: asyncio.Future[Lookup]


class Lookups:
    def __init__(self, database: Database, files: BlobFiles, purges: PurgeLog, recent_limit: int) -> None:
        self._database = database
        self._files = files
        self._purges = purges
        self._recent = Recent(recent_limit)
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[_Request] = deque()
        self._task: asyncio.Task[None] | None = None
        self._changed_on_trip: set[Fact] | None = None  # None between trips.
        self.watchers: list[Callable[[set[Fact]], None]] = []  # Others who remember answers.
        database.on_change = purges.on_change = self._forget

    def recall(self, chain: Chain, key: str) -> Answers | None:
        """None unless memory has the answers."""
        return self._recent.get((key, chain.scope_ids))

    def look_up(self, chain: Chain, key: str, wants_blob: WantsBlob | None = None) -> asyncio.Future[Lookup]:
        done: asyncio.Future[Lookup] = self._loop.create_future()
        self._waiting.append(_Request(chain, key, wants_blob, done))
        self._task = self._task or self._loop.create_task(self._answer_all())
        return done

    def choose(self, index: Index, scope_id: bytes, scope: Scope, key: str, facts: set[Fact]) -> Found | None:
        """The record that counts, unless it is a tombstone. Adds what the answer rests on to `facts`."""
        purges, best = self._purges, None
        for found, counts in index.candidates(scope_id, key):
            record = found.record
            if best and record.version < best.record.version:
                break
            if record.pack != UNPUBLISHED:
                facts.add(record.pack)
            if counts and record.version > purges.rules.horizon(scope, key, record.writer):
                best = max(best, found, key=preference) if best else found
        if not best or best.record.version <= purges.doubts.get(scope.project, 0):
            return None
        if not best.record.content.digest or not (purges.is_complete or best.record.own):
            return None
        facts.add(best.record.content.digest)
        return best

    def _forget(self, changed: set[Fact]) -> None:
        self._recent.forget(changed)
        for watcher in self.watchers:
            watcher(changed)
        if self._changed_on_trip is not None:
            self._changed_on_trip |= changed

    async def _answer_all(self) -> None:
        try:
            while self._waiting:
                count = min(len(self._waiting), _PER_TRIP)
                await self._answer([self._waiting.popleft() for _ in range(count)])
        finally:
            self._task = self._changed_on_trip = None

    async def _answer(self, requests: list[_Request]) -> None:
        """An answer that a transaction overtook is given, since it was asked for first, but is not kept.

        One that a purge overtook is looked up again.
        """
        changed = self._changed_on_trip = set()
        known = [self.recall(request.chain, request.key) for request in requests]
        try:
            results = await self._database.read(partial(self._read_all, requests, known))
        except Exception as error:
            for request in requests:
                if not request.done.cancelled():
                    request.done.set_exception(error)
            return
        if EVERYTHING in changed:
            self._waiting.extendleft(reversed(requests))
            return
        for request, (lookup, facts) in zip(requests, results, strict=True):
            if facts and changed.isdisjoint(facts):
                self._recent.add((request.key, request.chain.scope_ids), lookup.answers, facts)
            if not request.done.cancelled():
                request.done.set_result(lookup)

    def _read_all(
        self, requests: list[_Request], known: list[Answers | None], index: Index
    ) -> list[tuple[Lookup, set[Fact]]]:
        results = []
        for (chain, key, wants_blob, _), answers in zip(requests, known, strict=True):
            facts: set[Fact] = set()
            if not answers:
                facts.add(key)
                scopes = zip(chain.scope_ids, chain.scopes, strict=True)
                answers = tuple([self.choose(index, *scope, key, facts) for scope in scopes])
            results.append((Lookup(answers, self._first_blob(answers, wants_blob)), facts))
        return results

    def _first_blob(self, answers: Answers, wants_blob: WantsBlob | None) -> Blobs:
        found = next(filter(None, answers), None)
        if not wants_blob or not found or found.slot is None:
            return {}
        content = found.record.content
        if content.size <= SMALL_ENTRY_SIZE and wants_blob(content):
            with contextlib.suppress(OSError):  # The caller meets it again.
                if (blob := self._files.read_cached(content.digest, content.blob_size)) is not None:
                    return {content.digest: blob}
        return {}


def preference(found: Found) -> tuple[object, ...]:
    """Of several copies of one record, the one that stays longest."""
    return found.record.rank, found.published_at or float("inf"), found.record.pack
