"""Reads small blobs out of packs, a large range at a time where neighbours are wanted too."""

import asyncio
import contextlib
import mmap
import time
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from cacheserver.model.limits import SMALL_ENTRY_SIZE
from cacheserver.model.threads import cancel_all
from cacheserver.remote.objects import GoneError, ObjectStore, StoreError, download

BLOCK_SIZE = 4 << 20
MAX_WINDOWS = 12  # 60 MiB in all.
_WINDOW_SIZE = BLOCK_SIZE + SMALL_ENTRY_SIZE  # With room for a small blob that starts at the block's end.
_MAX_TOUCHED = 256
_LIFETIME = 30
_HEAD_START = 0.25  # Seconds after which a window that is still arriving is no longer waited for.


class _Block(NamedTuple):
    pack: str
    start: int


class _Window:
    """A block's bytes, as far as they have come."""

    def __init__(self, objects: ObjectStore, block: _Block, now: float) -> None:
        self.used_at = now
        self._start = block.start
        # Outside the heap, where buffers of this size and age would leave holes that add up.
        self._data = mmap.mmap(-1, _WINDOW_SIZE)
        self._waited_for_until = time.monotonic() + _HEAD_START
        self.task = asyncio.create_task(self._fill(objects, block))

    async def read(self, offset: int, size: int) -> bytes | None:
        start, end = offset - self._start, offset - self._start + size
        if self._data.tell() < end and (left := self._waited_for_until - time.monotonic()) > 0:
            await asyncio.wait([self.task], timeout=left)
        return self._data[start:end] if self._data.tell() >= end else None

    async def _fill(self, objects: ObjectStore, block: _Block) -> None:
        with contextlib.suppress(StoreError, GoneError):  # Whoever lacks bytes asks for them, and finds out.
            async for piece in download(objects, *block, _WINDOW_SIZE):
                self._data.write(piece)


class Windows:
    """One build's entries lie together. The second blob wanted from a block fetches all of the block,
    so a build costs a few requests, and a lone hit no more bytes than its own.

    A window only saves requests. When it is slow, a reader asks for its own blob beside it.
    """

    def __init__(self, objects: ObjectStore, clock: Callable[[], float]) -> None:
        self._objects = objects
        self._clock = clock
        self._windows: OrderedDict[_Block, _Window] = OrderedDict()
        self._touched: OrderedDict[_Block, float] = OrderedDict()

    async def read(self, pack: str, offset: int, size: int, *, bulk: bool) -> bytes | None:
        """The blob, if a window has it or soon will. `bulk`: its neighbours are surely wanted too."""
        now, block = self._clock(), _block_of(pack, offset)
        touched_at = self._touched.pop(block, None)
        self._touched[block] = now
        if len(self._touched) > _MAX_TOUCHED:
            self._touched.popitem(last=False)
        if bulk or (touched_at is not None and now - touched_at < _LIFETIME):
            self.open(pack, offset)
        if not (window := self._windows.get(block)):
            return None
        window.used_at = now
        self._windows.move_to_end(block)
        return await window.read(offset, size)

    def open(self, pack: str, offset: int) -> None:
        now, block = self._clock(), _block_of(pack, offset)
        if block not in self._windows and self._make_room(now):
            self._windows[block] = _Window(self._objects, block, now)

    async def expire(self) -> None:
        now = self._clock()
        for block, window in list(self._windows.items()):
            if now - window.used_at > _LIFETIME:
                self._windows.pop(block).task.cancel()

    async def close(self) -> None:
        await cancel_all(window.task for window in self._windows.values())

    def _make_room(self, now: float) -> bool:
        """A window that is still in use stays: scattered reads must not fetch block after block."""
        if len(self._windows) >= MAX_WINDOWS:
            block, window = next(iter(self._windows.items()))
            if not window.task.done() or now - window.used_at < 0.5:
                return False
            del self._windows[block]
        return True


def _block_of(pack: str, offset: int) -> _Block:
    return _Block(pack, offset - offset % BLOCK_SIZE)
