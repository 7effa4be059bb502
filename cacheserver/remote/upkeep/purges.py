"""Reads the purges that listings show. Until one has been read, all that it could hide is hidden."""

import asyncio
import contextlib
import logging
from functools import partial

from cacheserver.model.errors import DiskFullError
from cacheserver.model.records import MAX_SKEW, MICROSECONDS, UNPUBLISHED, Purge
from cacheserver.model.threads import cancel_all
from cacheserver.remote import codec, names
from cacheserver.remote.bucket import Bucket
from cacheserver.remote.objects import ObjectInfo, StoreError, persist

log = logging.getLogger(__name__)

WAIT_SECONDS = 1.5  # A read that takes longer goes on beside the following of packs.


class PurgeReader:
    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket
        self._purges = bucket.store.purges
        self._unread: dict[str, ObjectInfo] = {}
        self._reading: dict[str, asyncio.Task[None]] = {}
        self._last_error: Exception | None = None

    def note(self, page: list[ObjectInfo]) -> None:
        for info in page:
            if names.purged_project(info.name) and info.name not in self._purges:
                self._unread[info.name] = info

    async def read(self) -> None:
        for name in sorted(self._unread.keys() - self._reading.keys()):
            self._reading[name] = asyncio.create_task(self._try_to_read(self._unread[name]))
        try:
            if self._reading:
                await asyncio.wait(self._reading.values(), timeout=WAIT_SECONDS)
        finally:
            doubts: dict[str, int] = {}
            for widest in map(_widest_purge, self._unread.values()):
                doubts[widest.project] = max(widest.horizon, doubts.get(widest.project, 0))
            self._purges.set_doubts(doubts)
        with contextlib.suppress(DiskFullError):  # They hold all the same, and a start reads them again.
            await self._purges.save()

    def check(self) -> None:
        """Raises while a purge is unread."""
        for name in self._unread:
            reason = self._last_error or "S3 has not answered yet"
            raise StoreError(f"purge {name} cannot be read, so its project's older entries miss: {reason}")

    async def close(self) -> None:
        await cancel_all(self._reading.values())

    async def _try_to_read(self, info: ObjectInfo) -> None:
        try:
            await self._read(info)
            del self._unread[info.name]
        except Exception as error:
            self._last_error = error
        finally:
            del self._reading[info.name]

    async def _read(self, info: ObjectInfo) -> None:
        data = await persist(partial(self._bucket.objects.get, info.name), attempts=3)
        try:
            purge = codec.decode_purge(data or b"")
        except codec.FormatError as error:
            purge = _widest_purge(info)
            log.error(
                "purge %s is damaged (%s), so its whole project up to its time is hidden", info.name, error
            )
            self._bucket.metrics.error("corrupt_purge")
        if self._bucket.clock_is_off:  # The backlog's versions may be from a future that the purge misses.
            await self._bucket.store.remove_matching(purge, lambda record: record.pack == UNPUBLISHED)
        self._purges.add(info.name, purge)


def _widest_purge(info: ObjectInfo) -> Purge:
    """All that a purge of this name and time could hide."""
    horizon = int((info.modified + 3 * MAX_SKEW) * MICROSECONDS)
    return Purge(names.purged_project(info.name) or "", horizon=horizon)
