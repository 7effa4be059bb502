"""Reads the records of the packs that listings show into the index.

A pack that cannot be read holds up nothing but itself: it is tried again, less and less often.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import NamedTuple

from cacheserver.model.errors import UnavailableError
from cacheserver.model.records import Pack, PackState
from cacheserver.model.threads import cancel_all
from cacheserver.remote import codec
from cacheserver.remote.bucket import Bucket, read_table
from cacheserver.remote.catch_up.progress import CatchUp
from cacheserver.remote.objects import StoreError

log = logging.getLogger(__name__)

_AT_ONCE = 24
_FIRST_PAUSE, _LONGEST_PAUSE = 3, 600
_LASTING_FAILURES = 3  # A pack that has failed this often no longer counts as lag.


class _Failure(NamedTuple):
    times: int
    retry_at: float
    error: Exception


class PackReader:
    def __init__(self, bucket: Bucket, catch_up: CatchUp, clock: Callable[[], float]) -> None:
        self.unread: dict[int, Pack] = {}
        self._bucket = bucket
        self._catalog = bucket.store.catalog
        self._catch_up = catch_up
        self._clock = clock
        self._reading: dict[int, asyncio.Task[None]] = {}
        self._failures: dict[int, _Failure] = {}

    @property
    def is_reading(self) -> bool:
        return bool(self._reading)

    @property
    def may_yet_catch_up(self) -> bool:
        """Whether a pack has failed, though not so often that it has been given up on."""
        return any(failure.times < _LASTING_FAILURES for failure in self._failures.values())

    def due(self) -> list[Pack]:
        now = self._clock()
        longest = now + _LONGEST_PAUSE  # The clock may have been set back.
        resting = {each for each, failure in self._failures.items() if now < failure.retry_at <= longest}
        return [
            pack for pack in self.unread.values() if pack.id not in resting and pack.id not in self._reading
        ]

    async def read(self, packs: list[Pack], deadline: float) -> None:
        """The newest first. A read that outlasts the deadline goes on beside the next round."""
        queue = sorted(packs, key=lambda pack: pack.modified)
        while (queue or self._reading) and (left := deadline - time.monotonic()) > 0:
            while queue and len(self._reading) < _AT_ONCE:
                if (pack := queue.pop()).id not in self._reading:
                    self._reading[pack.id] = asyncio.create_task(self._try_to_read(pack))
            await asyncio.wait(self._reading.values(), timeout=left, return_when=asyncio.FIRST_COMPLETED)

    def settle(self, pack_id: int) -> None:
        """The pack needs no more reading."""
        self.unread.pop(pack_id, None)
        self._failures.pop(pack_id, None)
        self._catch_up.stop_awaiting(pack_id)

    def check(self) -> None:
        """Raises what keeps a pack from being read."""
        for failure in self._failures.values():
            raise failure.error

    async def close(self) -> None:
        await cancel_all(self._reading.values())

    async def _try_to_read(self, pack: Pack) -> None:
        try:
            await self._read(pack)
            self.settle(pack.id)
        except Exception as error:
            if pack.id in self.unread:
                self._note_failure(pack, error)
        finally:
            del self._reading[pack.id]

    def _note_failure(self, pack: Pack, error: Exception) -> None:
        count = self._failures[pack.id].times + 1 if pack.id in self._failures else 1
        pause = min(_FIRST_PAUSE * 2 ** (count - 1) - 1, _LONGEST_PAUSE)
        if isinstance(error, StoreError):
            error = StoreError(f"pack {pack.name} cannot be read: {error}")
        self._failures[pack.id] = _Failure(count, self._clock() + pause, error)
        if count >= _LASTING_FAILURES:
            self._catch_up.stop_awaiting(pack.id)

    async def _read(self, pack: Pack) -> None:
        known = await self._catalog.pack(pack.id)
        if not known or known.state != PackState.UNREAD:
            return
        if self._catalog.is_full:
            raise UnavailableError("the index takes half of --disk-size, so new packs wait", "no_room")
        try:
            table = await read_table(self._bucket.objects, pack.name, pack.size)
        except codec.FormatError as error:
            log.warning("pack %s is skipped: %s", pack.name, error)
            self._bucket.metrics.error("corrupt_pack")
            if not isinstance(error, codec.NewerFormatError):  # That is tried again after an upgrade.
                await self._catalog.mark([pack.id], PackState.DAMAGED)
            return
        if table is None:
            await self._catalog.remove([pack.id])
        else:
            self._catch_up.unconfirmed.discard(pack.id)
            await self._catalog.add_rows(table)
            await self._catalog.mark([pack.id], PackState.WHOLE)
