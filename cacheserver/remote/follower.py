"""Applies what other replicas have put in the bucket.

An object that cannot be read holds up nothing but itself: it is tried again, less and less often.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import NamedTuple

from cacheserver.model.errors import DiskFullError, UnavailableError
from cacheserver.model.records import MAX_SKEW, Pack, PackState
from cacheserver.remote import codec, names
from cacheserver.remote.bucket import Bucket, read_table, unread_pack
from cacheserver.remote.checkpoints import Checkpoints
from cacheserver.remote.objects import StoreError, pages
from cacheserver.remote.purges import PurgeReader

log = logging.getLogger(__name__)

FOLLOW_SECONDS = 3
FULL_LISTING_SECONDS = 600
# An object is named when its upload starts, by a clock that may be behind ours by twice the allowed skew.
LOOK_BACK_SECONDS = 2 * MAX_SKEW + 120

_AT_ONCE = 16
_WORTH_A_CHECKPOINT = 50  # Unread packs.
_FEW_PURGES = 100  # Up to here, listing them all with the new packs is cheaper than a second request.
_LASTING_FAILURES = 3  # A pack that has failed this often no longer counts as lag.


class _Failure(NamedTuple):
    times: int
    retry_at: float
    error: Exception


class Follower:
    def __init__(self, bucket: Bucket, checkpoints: Checkpoints, clock: Callable[[], float]) -> None:
        self._bucket = bucket
        self._catalog = bucket.store.catalog
        self._purges = bucket.store.purges
        self._checkpoints = checkpoints
        self._clock = clock
        self._unread: dict[int, Pack] = {}
        self._reading: dict[int, asyncio.Task[None]] = {}
        self._failures: dict[int, _Failure] = {}
        self._purge_reader = PurgeReader(bucket)
        self._listed_at = 0.0
        self._listed_fully_at: float | None = None
        self._tried_checkpoint = False
        self._listing = asyncio.Lock()
        self._current_at = clock()
        self.has_answered = False
        self.has_caught_up = False

    @property
    def lag(self) -> float:
        return max(0, self._clock() - self._current_at)

    @property
    def has_listed(self) -> bool:
        return self._listed_fully_at is not None

    async def follow(self) -> bool:
        """One listing, and a few seconds of reading packs. Says whether more can be read at once."""
        started = self._clock()
        await self._list()
        if len(self._unread) >= _WORTH_A_CHECKPOINT and not self._tried_checkpoint:
            for pack_id in await self._checkpoints.restore(set(self._unread)):
                self._unread.pop(pack_id, None)
            self._tried_checkpoint = True
        await self._read_unread()
        if self._reading or self._due():
            return True
        self._failures = {each: failure for each, failure in self._failures.items() if each in self._unread}
        if all(failure.times >= _LASTING_FAILURES for failure in self._failures.values()):
            self._current_at, self.has_caught_up, self._tried_checkpoint = started, True, True
        self._purge_reader.check()
        if self._failures:
            raise next(iter(self._failures.values())).error
        return False

    async def list_purges(self) -> None:
        """So that a new purge's horizon passes every earlier one. It needs neither packs nor the disk."""
        async for page in pages(self._bucket.objects, names.PURGES, self._recent(names.PURGES)):
            self._purge_reader.note(page)
        await self._purge_reader.read()

    async def catch_up_briefly(self) -> None:
        """Reads what it can in a few seconds, so that a purge's count is of recent records too."""
        with contextlib.suppress(TimeoutError, StoreError, DiskFullError):
            async with asyncio.timeout(FOLLOW_SECONDS):
                await self._list()
                await self._read_unread()

    async def close(self) -> None:
        tasks = list(self._reading.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, self._purge_reader.close(), return_exceptions=True)

    # Listing

    async def _list(self) -> None:
        async with self._listing:
            now = self._bucket.now()
            full = self._listed_fully_at is None or abs(now - self._listed_fully_at) > FULL_LISTING_SECONDS
            # Only a pack known before the listing began can be taken for gone when it is not listed.
            unseen = {pack.id async for pack in self._catalog.packs()} if full else set()
            disk_error = None
            for prefix, after in self._listings(full):
                async for page in pages(self._bucket.objects, prefix, after):
                    self.has_answered = True
                    self._purge_reader.note(page)
                    packs = [unread_pack(each) for each in page if names.parse_pack(each.name)]
                    unseen.difference_update(pack.id for pack in packs)
                    try:
                        await self._learn(packs)
                    except DiskFullError as error:  # The purges, which come last, still count.
                        disk_error = error
            await self._purge_reader.read()
            self._purges.is_complete = True
            if disk_error:
                raise disk_error
            self._listed_at = now
            if full:
                await self._catalog.remove(list(unseen))
                if not self.has_listed:
                    await self._catalog.recall_forgotten_packs()
                self._unread = {
                    pack.id: pack async for pack in self._catalog.packs() if pack.state == PackState.UNREAD
                }
                self._listed_fully_at = now

    def _listings(self, full: bool) -> list[tuple[str, str]]:
        """The prefix of each listing, and the name after which it starts."""
        if full:
            return [(names.PACKS_AND_PURGES, "")]
        if len(self._purges) <= _FEW_PURGES:
            return [(names.PACKS_AND_PURGES, self._recent(names.PACKS))]
        return [(folder, self._recent(folder)) for folder in (names.PACKS, names.PURGES)]

    def _recent(self, folder: str) -> str:
        if not self._listed_at:
            return ""
        return names.since(folder, min(self._listed_at, self._bucket.now()) - LOOK_BACK_SECONDS)

    async def _learn(self, packs: list[Pack]) -> None:
        new = await self._catalog.unknown(packs)
        try:
            await self._catalog.learn(new)
        finally:  # What reached the index before a failure is not new to the next listing.
            left_out = set(await self._catalog.unknown(new))
            self._unread |= {pack.id: pack for pack in new if pack not in left_out}

    # Packs

    def _due(self) -> list[Pack]:
        now = self._clock()
        resting = {each for each, failure in self._failures.items() if failure.retry_at > now}
        return [
            pack for pack in self._unread.values() if pack.id not in resting and pack.id not in self._reading
        ]

    async def _read_unread(self) -> None:
        """A read that outlasts the round goes on beside the next one."""
        queue = sorted(self._due(), key=lambda pack: pack.modified)  # The newest is taken first.
        deadline = time.monotonic() + FOLLOW_SECONDS
        while (queue or self._reading) and (left := deadline - time.monotonic()) > 0:
            while queue and len(self._reading) < _AT_ONCE:
                if (pack := queue.pop()).id not in self._reading:
                    self._reading[pack.id] = asyncio.create_task(self._try_to_read(pack))
            await asyncio.wait(self._reading.values(), timeout=left, return_when=asyncio.FIRST_COMPLETED)

    async def _try_to_read(self, pack: Pack) -> None:
        try:
            await self._read(pack)
            self._unread.pop(pack.id, None)
        except Exception as error:  # `follow` raises it.
            count = self._failures[pack.id].times + 1 if pack.id in self._failures else 1
            pause = min(FOLLOW_SECONDS * 2 ** (count - 1) - 1, FULL_LISTING_SECONDS)
            if isinstance(error, StoreError):
                error = StoreError(f"pack {pack.name} cannot be read: {error}")
            self._failures[pack.id] = _Failure(count, self._clock() + pause, error)
        finally:
            del self._reading[pack.id]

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
            await self._catalog.add_rows(table)
            await self._catalog.mark([pack.id], PackState.WHOLE)
