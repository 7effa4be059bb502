"""What eviction knows: the blobs that are on disk, and the keys that have lost theirs.

The policy's state is loaded after the server is ready, and saved now and then.
"""

import asyncio
import contextlib
import logging
import threading
from array import array
from collections import deque
from collections.abc import Container, Iterator
from functools import partial
from pathlib import Path

from cacheserver.eviction.evictor import Evictor
from cacheserver.local.database import Database
from cacheserver.model.threads import in_thread

log = logging.getLogger(__name__)

_ROWS_PER_QUERY = 500
_HITS_AT_ONCE = 128  # See `model.deferred`.
_MAX_WAITING_HITS = 100_000  # Then the policy never hears of the oldest.
_CELLS = 1 << 20  # 4 MiB. A newer key takes an older one's cell.


class Residents:
    """Blobs come and go on the index's thread, and hits are noted on the event loop.

    Whoever uses the policy holds a lock, which the event loop never waits for. While the policy loads, what
    happens to blobs is noted, and told to it afterwards.
    """

    def __init__(self, evictor: Evictor, database: Database, state_path: Path) -> None:
        self._evictor = evictor
        self._database = database
        self._index = database.index
        self._state_path = state_path
        self.loaded = asyncio.Event()
        self._is_loaded = False  # The same, for the index's thread.
        self._last_old_slot = database.wait_for(self._index.last_slot)
        self._next_slot = self._last_old_slot + 1
        self._known = bytearray(self._next_slot)  # 1 for each slot that the policy has.
        self._early_adds: dict[int, tuple[int, int, int, float]] = {}
        self._early_removals: set[int] = set()
        self._hits: deque[tuple[int, int, float]] = deque(maxlen=_MAX_WAITING_HITS)
        self._lock = threading.RLock()
        self._changed = False

    def free_slot(self) -> int:
        """Not given out again before it has been added, though several may wait for one commit."""
        slot = self._known.find(0, self._next_slot) if self._is_loaded else -1
        if slot < 0:
            slot = max(len(self._known), self._next_slot)
        self._next_slot = slot + 1
        return slot

    def add(self, slot: int, room: int, compile_ms: int, traits: int, now: float) -> None:
        if not self._is_loaded:
            self._early_adds[slot] = room, compile_ms, traits, now
            return
        with self._lock:
            self._apply_hits()
            self._add(slot, room, compile_ms, traits, now)

    def hit(self, slot: int, traits: int, now: float) -> None:
        self._hits.append((slot, traits, now))
        if len(self._hits) >= _HITS_AT_ONCE and self._is_loaded and self._lock.acquire(blocking=False):
            try:
                self._apply_hits()
            finally:
                self._lock.release()

    def remove(self, slot: int) -> None:
        if not self._is_loaded:
            self._early_removals.add(slot)
        elif slot < len(self._known) and self._known[slot]:
            with self._lock:
                self._apply_hits()
                self._evictor.remove(slot)
                self._free(slot)

    def evict(self, now: float, pinned: Container[int], incoming_short: int) -> tuple[int, float] | None:
        with self._lock:
            self._apply_hits()
            if victim := self._evictor.evict(now, pinned, incoming_short):
                self._free(victim[0])
            return victim

    async def load(self) -> None:
        saved = None
        with contextlib.suppress(OSError):
            saved = await asyncio.to_thread(self._state_path.read_bytes)
        steps = self._evictor.load(self._old_rows(), saved)
        while await self._database.run(partial(_take_step, steps)):
            pass
        await self._database.run(self._catch_up)
        self.loaded.set()

    async def save(self) -> None:
        if not self._is_loaded or not (self._changed or self._hits):
            return
        try:
            await in_thread(self._write_state)
        except OSError as error:
            log.warning("cannot save what the eviction policy has learned: %s", error)

    def _write_state(self) -> None:
        with self._lock:
            self._apply_hits()
            self._changed = False
        parts, unfinished = self._evictor.snapshot(), self._state_path.with_suffix(".new")
        try:
            with unfinished.open("wb") as file:
                while True:
                    with self._lock:
                        part = next(parts, None)
                    if part is None:
                        break
                    file.write(part)
            unfinished.replace(self._state_path)
        finally:
            unfinished.unlink(missing_ok=True)

    def _catch_up(self) -> None:
        with self._lock:
            self._is_loaded = True
            self._next_slot = 1
            for slot, details in self._early_adds.items():
                self._add(slot, *details)
            self._apply_hits()
            for slot in self._early_removals:
                self.remove(slot)
            self._early_adds, self._early_removals = {}, set()

    def _add(self, slot: int, room: int, compile_ms: int, traits: int, now: float) -> None:
        if slot >= len(self._known):
            self._known.extend(bytes(slot + 1 - len(self._known)))
        self._known[slot] = self._changed = True
        self._evictor.add(slot, room, compile_ms, traits, now)

    def _apply_hits(self) -> None:
        known, tell, take = self._known, self._evictor.hit, self._hits.popleft
        for _ in range(len(self._hits)):
            slot, traits, now = take()
            if slot < len(known) and known[slot]:
                self._changed = True
                tell(slot, traits, now)

    def _old_rows(self) -> Iterator[tuple[int, int, int, int, int]]:
        for first in range(1, self._last_old_slot + 1, _ROWS_PER_QUERY):
            for row in self._index.blobs_between(
                first, min(first + _ROWS_PER_QUERY - 1, self._last_old_slot)
            ):
                self._known[row[0]] = 1
                yield row

    def _free(self, slot: int) -> None:
        self._known[slot] = 0
        self._next_slot = min(self._next_slot, slot)


def _take_step(steps: Iterator[None]) -> bool:
    """Says whether there was one."""
    return next(steps, False) is None


class EvictedKeys:
    """Remembers, in fixed memory, which keys were evicted, so that a miss can be put down to eviction."""

    def __init__(self) -> None:
        self._cells = array("I", bytes(4 * _CELLS))

    def add(self, scope_id: bytes, key: str) -> None:
        cell, mark = _place(scope_id, key)
        self._cells[cell] = mark

    def take(self, scope_id: bytes, key: str) -> bool:
        cell, mark = _place(scope_id, key)
        if self._cells[cell] != mark:
            return False
        self._cells[cell] = 0
        return True


def _place(scope_id: bytes, key: str) -> tuple[int, int]:
    hashed = hash((scope_id, key))
    return hashed % _CELLS, hashed >> 32 & 0xFFFFFFFF | 1
