"""What eviction knows: the blobs that are on disk, and the keys that have lost theirs.

The policy's state is loaded after the server is ready, and saved now and then.
"""

import asyncio
import contextlib
import logging
from array import array
from collections.abc import Container, Iterator
from pathlib import Path

import aiofiles

from cacheserver.eviction.evictor import Evictor
from cacheserver.local.index import Index
from cacheserver.model.deferred import Deferred

log = logging.getLogger(__name__)

_ROWS_PER_QUERY = 500
_MAX_EARLY_HITS = 100_000
_CELLS = 1 << 20  # 4 MiB. A newer key takes an older one's cell.


class Residents:
    """While the policy loads, what happens to blobs is noted, and told to it afterwards."""

    def __init__(self, evictor: Evictor, index: Index, state_path: Path) -> None:
        self._evictor = evictor
        self._index = index
        self._state_path = state_path
        self.loaded = asyncio.Event()
        self._last_old_slot = index.last_slot()
        self._next_slot = self._last_old_slot + 1
        self._known = bytearray(self._next_slot)  # 1 for each slot that the policy has.
        self._early_adds: dict[int, tuple[int, int, int, float]] = {}
        self._early_hits: list[tuple[int, int, float]] = []
        self._early_removals: set[int] = set()
        self._hits = Deferred(self._apply_hits)  # Flushed before any slot changes hands.
        self._changed = False

    def free_slot(self) -> int:
        """Not given out again before it has been added, though several may wait for one commit."""
        slot = self._known.find(0, self._next_slot) if self.loaded.is_set() else -1
        if slot < 0:
            slot = max(len(self._known), self._next_slot)
        self._next_slot = slot + 1
        return slot

    def add(self, slot: int, room: int, compile_ms: int, traits: int, now: float) -> None:
        self._hits.flush()
        if not self.loaded.is_set():
            self._early_adds[slot] = room, compile_ms, traits, now
            return
        if slot >= len(self._known):
            self._known.extend(bytes(slot + 1 - len(self._known)))
        self._known[slot] = self._changed = True
        self._evictor.add(slot, room, compile_ms, traits, now)

    def hit(self, slot: int, traits: int, now: float) -> None:
        self._hits.add((slot, traits, now))

    def remove(self, slot: int) -> None:
        self._hits.flush()
        if not self.loaded.is_set():
            self._early_removals.add(slot)
        elif slot < len(self._known) and self._known[slot]:
            self._evictor.remove(slot)
            self._free(slot)

    def evict(self, now: float, pinned: Container[int], incoming_short: int) -> tuple[int, float] | None:
        self._hits.flush()
        if victim := self._evictor.evict(now, pinned, incoming_short):
            self._free(victim[0])
        return victim

    async def load(self) -> None:
        saved = None
        with contextlib.suppress(OSError):
            saved = await asyncio.to_thread(self._state_path.read_bytes)
        for _ in self._evictor.load(self._old_rows(), saved):
            await asyncio.sleep(0)
        self._hits.flush()
        self.loaded.set()
        self._next_slot = 1
        for slot, details in self._early_adds.items():
            self.add(slot, *details)
        self._apply_hits(self._early_hits)
        for slot in self._early_removals:
            self.remove(slot)
        self._early_adds, self._early_hits, self._early_removals = {}, [], set()

    async def save(self) -> None:
        self._hits.flush()
        if not self._changed:
            return
        self._changed = False
        unfinished = self._state_path.with_suffix(".new")
        try:
            async with aiofiles.open(unfinished, "wb") as file:
                for part in self._evictor.snapshot():
                    await file.write(part)
            await asyncio.to_thread(unfinished.replace, self._state_path)
        except OSError as error:
            log.warning("cannot save what the eviction policy has learned: %s", error)
        finally:
            with contextlib.suppress(OSError):
                unfinished.unlink()

    def _apply_hits(self, hits: list[tuple[int, int, float]]) -> None:
        if not self.loaded.is_set():
            self._early_hits += hits[: _MAX_EARLY_HITS - len(self._early_hits)]
            return
        known, tell = self._known, self._evictor.hit
        for slot, traits, now in hits:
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
