"""Reads small blobs out of packs, a large range at a time where neighbours are wanted too."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable

from cacheserver.model.limits import SMALL_ENTRY_SIZE
from cacheserver.remote.objects import ObjectStore, get_twice

BLOCK_SIZE = 4 << 20
_MAX_WINDOWS = 12  # Each is a block and room for a small blob that starts at its end: 60 MiB in all.
_MAX_TOUCHED = 256
_LIFETIME = 30


class Ranges:
    """One build's entries lie together. The second blob wanted from a block fetches all of the block,
    so a build costs a few requests, and a lone hit no more bytes than its own."""

    def __init__(self, objects: ObjectStore, clock: Callable[[], float]) -> None:
        self._objects = objects
        self._clock = clock
        self._windows: OrderedDict[tuple[str, int], tuple[float, asyncio.Task[bytes | None]]] = OrderedDict()
        self._touched: OrderedDict[tuple[str, int], float] = OrderedDict()

    async def read(self, name: str, offset: int, size: int, *, bulk: bool) -> bytes | None:
        now, start = self._clock(), offset - offset % BLOCK_SIZE
        block = name, start
        wanted = bulk or now - self._touched.pop(block, now - _LIFETIME) < _LIFETIME
        self._touched[block] = now
        if len(self._touched) > _MAX_TOUCHED:
            self._touched.popitem(last=False)
        if wanted:
            self.open_window(name, offset)
        if block not in self._windows:
            return await get_twice(self._objects, name, offset, size)
        task = self._windows[block][1]
        self._windows[block] = now, task
        self._windows.move_to_end(block)
        window = await asyncio.shield(task)
        return None if window is None else window[offset - start : offset - start + size]

    def open_window(self, name: str, offset: int) -> None:
        now, start = self._clock(), offset - offset % BLOCK_SIZE
        block = name, start
        if block not in self._windows and self._make_room(now):
            task = asyncio.create_task(get_twice(self._objects, name, start, BLOCK_SIZE + SMALL_ENTRY_SIZE))
            task.add_done_callback(lambda done: self._forget_failure(block, done))
            self._windows[block] = now, task

    def expire(self) -> None:
        now = self._clock()
        for block, (used_at, task) in list(self._windows.items()):
            if task.done() and now - used_at > _LIFETIME:
                del self._windows[block]

    def close(self) -> None:
        for _, task in self._windows.values():
            task.cancel()

    def _make_room(self, now: float) -> bool:
        """A window that is still in use stays: scattered reads must not fetch block after block."""
        if len(self._windows) >= _MAX_WINDOWS:
            block, (used_at, task) = next(iter(self._windows.items()))
            if not task.done() or now - used_at < 0.5:
                return False
            del self._windows[block]
        return True

    def _forget_failure(self, block: tuple[str, int], task: asyncio.Task[bytes | None]) -> None:
        if not task.cancelled() and task.exception():
            self._windows.pop(block, None)
