"""Finds the record that counts for a key: in memory, or else on the index's reading thread.

A trip to a thread costs more than a lookup, so the lookups that wait at one time go together.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from cacheserver.local.database import Database
from cacheserver.local.index import Index
from cacheserver.local.purge_log import PurgeLog
from cacheserver.model.recent import EVERYTHING, Fact, Recent
from cacheserver.model.records import UNPUBLISHED, Answers, Found
from cacheserver.model.uses import Chain
from cacheserver.protocol.scopes import Scope

_PER_TRIP = 64
_MAX_RECENT = 20_000  # About two kilobytes each.


class _Request(NamedTuple):
    chain: Chain
    key: str
    done: asyncio.Future[Answers]


class Lookups:
    def __init__(self, database: Database, purges: PurgeLog) -> None:
        self._database = database
        self._purges = purges
        self._recent = Recent(_MAX_RECENT)
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[_Request] = deque()
        self._task: asyncio.Task[None] | None = None
        self._changed_on_trip: set[Fact] | None = None  # None between trips.
        self.watchers: list[Callable[[set[Fact]], None]] = []  # Others who remember answers.
        database.on_change = purges.on_change = self._forget

    def recall(self, chain: Chain, key: str) -> Answers | None:
        """None unless memory has the answers."""
        return self._recent.get((key, chain.scope_ids))

    def look_up(self, chain: Chain, key: str) -> asyncio.Future[Answers]:
        done: asyncio.Future[Answers] = self._loop.create_future()
        self._waiting.append(_Request(chain, key, done))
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
                await asyncio.sleep(0)  # A quick trip has not let the event loop run.
        finally:
            self._task = self._changed_on_trip = None

    async def _answer(self, requests: list[_Request]) -> None:
        """An answer that a transaction overtook is given, since it was asked for first, but is not kept.

        One that a purge overtook is looked up again.
        """
        changed = self._changed_on_trip = set()
        try:
            results = await self._database.read_many(partial(self._read_all, requests))
        except Exception as error:
            for request in requests:
                if not request.done.cancelled():
                    request.done.set_exception(error)
            return
        if EVERYTHING in changed:
            self._waiting.extendleft(reversed(requests))
            return
        for request, (answers, facts) in zip(requests, results, strict=True):
            if changed.isdisjoint(facts):
                self._recent.add((request.key, request.chain.scope_ids), answers, facts)
            if not request.done.cancelled():
                request.done.set_result(answers)

    def _read_all(self, requests: list[_Request], index: Index) -> list[tuple[Answers, set[Fact]]]:
        results = []
        for chain, key, _ in requests:
            facts: set[Fact] = {key}
            scopes = zip(chain.scope_ids, chain.scopes, strict=True)
            results.append((tuple([self.choose(index, *scope, key, facts) for scope in scopes]), facts))
        return results


def preference(found: Found) -> tuple[object, ...]:
    """Of several copies of one record, the one that stays longest."""
    return found.record.precedence, found.published_at or float("inf"), found.record.pack
