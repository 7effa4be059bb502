"""Applies what other replicas have put in the bucket.

An object that cannot be read holds up nothing but itself: it is tried again, less and less often.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cacheserver.model.errors import DiskFullError, UnavailableError
from cacheserver.model.records import MAX_SKEW, Pack, PackState
from cacheserver.remote import codec, names
from cacheserver.remote.bucket import Bucket, read_table, unread_pack
from cacheserver.remote.catch_up import CatchUp
from cacheserver.remote.checkpoints import Checkpoints
from cacheserver.remote.key_maps import KeyMaps
from cacheserver.remote.objects import ObjectInfo, StoreError, pages
from cacheserver.remote.purges import PurgeReader

log = logging.getLogger(__name__)

FOLLOW_SECONDS = 3
FULL_LISTING_SECONDS = 600
# An object is named when its upload starts, by a clock that may be behind ours by twice the allowed skew.
LOOK_BACK_SECONDS = 2 * MAX_SKEW + 120

_AT_ONCE = 24
_WORTH_A_CHECKPOINT = 50  # Unread packs.
_FEW_PURGES = 100  # Up to here, listing them all with the new packs is cheaper than a second request.
_LASTING_FAILURES = 3  # A pack that has failed this often no longer counts as lag.


class _Failure(NamedTuple):
    times: int
    retry_at: float
    error: Exception


class Follower:
    def __init__(
        self,
        bucket: Bucket,
        checkpoints: Checkpoints,
        key_maps: KeyMaps,
        catch_up: CatchUp,
        clock: Callable[[], float],
    ) -> None:
        self._bucket = bucket
        self._catalog = bucket.store.catalog
        self._purges = bucket.store.purges
        self._checkpoints = checkpoints
        self._key_maps = key_maps
        self._catch_up = catch_up
        self._clock = clock
        self._learning: dict[int, Pack] = {}
        self._unread: dict[int, Pack] = {}
        self._reading: dict[int, asyncio.Task[None]] = {}
        self._failures: dict[int, _Failure] = {}
        self._purge_reader = PurgeReader(bucket)
        self._listed_fully_at: float | None = None
        self._survey: asyncio.Task[None] | None = None
        self._tried_checkpoint = False
        self._restoring: dict[int, Pack] = {}  # The packs that a checkpoint is expected to supply.
        self._listing = asyncio.Lock()
        self._current_at = clock()
        self.listed_at = 0.0
        self.has_answered = False

    @property
    def lag(self) -> float:
        return max(0, self._clock() - self._current_at)

    @property
    def has_listed(self) -> bool:
        return self._listed_fully_at is not None

    async def follow(self) -> bool:
        """One listing, and a few seconds of reading packs. Says whether more can be read at once."""
        started = self._clock()
        with self._catch_up.opening():
            await self._list_news()
            self._start_survey_if_due()
            await self._read_unread()
        if self._survey and self._survey.done():
            survey, self._survey = self._survey, None
            survey.result()
        if self._reading or self._due():
            return True
        self._failures = {each: failure for each, failure in self._failures.items() if each in self._unread}
        if all(failure.times >= _LASTING_FAILURES for failure in self._failures.values()):
            if self._catch_up.can_serve or not self._survey:
                self._current_at = started
            if not self._survey and not self._catch_up.over.is_set():
                log.info("the index has caught up with the bucket")
                await self._catch_up.end()
        if self._survey:
            return True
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
                await self._list_news()
                await self._read_unread(wait_for_survey=False)

    async def close(self) -> None:
        tasks = [*self._reading.values(), *filter(None, [self._survey])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, self._purge_reader.close(), return_exceptions=True)
        if self._catch_up.mapped:
            await self._catch_up.mapped.close()

    # Listing

    async def _list_news(self) -> None:
        """The first time, news is all that a key map does not cover, and every purge."""
        async with self._listing:
            now = self._bucket.now()
            if self.listed_at:
                await self._list(self._news_listings())
            else:
                await self._list_for_the_first_time()
            self.listed_at = now

    async def _list_for_the_first_time(self) -> None:
        known = [pack async for pack in self._catalog.packs()]
        self._catch_up.unconfirmed.update(pack.id for pack in known)
        self._unread |= {pack.id: pack for pack in known if pack.state == PackState.UNREAD}
        mapped = self._catch_up.mapped = self._catch_up.mapped or await self._key_maps.open_newest()
        if not mapped:
            await self._list_fully()
            return
        since = names.since(names.PACKS, max(mapped.head.listed_at - LOOK_BACK_SECONDS, 0))
        await self._list([(names.PACKS_AND_PURGES, since)], also=mapped.head.left_out)

    async def _list_fully(self) -> None:
        now = self._bucket.now()
        # Only a pack known before the listing began can be taken for gone when it is not listed.
        known = {pack.id async for pack in self._catalog.packs()}
        gone = known - await self._list([(names.PACKS_AND_PURGES, "")], at_leisure=bool(self.listed_at))
        await self._catalog.remove(list(gone))
        for pack_id in gone:
            self._settle(pack_id)
        if not self.has_listed:
            await self._catalog.recall_forgotten_packs()
        self._unread |= {
            pack.id: pack async for pack in self._catalog.packs() if pack.state == PackState.UNREAD
        }
        self._listed_fully_at = now

    async def _list(
        self, listings: list[tuple[str, str]], *, also: Sequence[ObjectInfo] = (), at_leisure: bool = False
    ) -> set[int]:
        """Takes the prefix of each listing, and the name after which it starts. Gives the listed packs."""
        listed: set[int] = set()
        disk_error = await self._learn(list(map(unread_pack, also)))
        for prefix, after in listings:
            async for page in pages(self._bucket.objects, prefix, after):
                self.has_answered = True
                self._purge_reader.note(page)
                packs = [unread_pack(each) for each in page if names.is_pack(each.name)]
                listed.update(pack.id for pack in packs)
                self._catch_up.unconfirmed.difference_update(pack.id for pack in packs)
                # After an error the listing goes on, since the purges come last, and still count.
                disk_error = await self._learn(packs) or disk_error
                if at_leisure:
                    await self._catch_up.give_way()
        await self._purge_reader.read()
        self._purges.is_complete = True
        # A full disk can take no pack, and reads go on from what it has.
        self._catch_up.expect(() if disk_error else self._unread.values())
        if disk_error:
            raise disk_error
        return listed

    def _news_listings(self) -> list[tuple[str, str]]:
        if len(self._purges) <= _FEW_PURGES:
            return [(names.PACKS_AND_PURGES, self._recent(names.PACKS))]
        return [(folder, self._recent(folder)) for folder in (names.PACKS, names.PURGES)]

    def _recent(self, folder: str) -> str:
        if not self.listed_at:
            return ""
        return names.since(folder, min(self.listed_at, self._bucket.now()) - LOOK_BACK_SECONDS)

    async def _learn(self, packs: list[Pack]) -> DiskFullError | None:
        new = await self._catalog.unknown(packs)
        # What reaches the index before a failure is not new to the next listing, so it is kept here.
        self._learning |= {pack.id: pack for pack in new}
        learning = dict(self._learning)
        try:
            await self._catalog.learn(learning.values())
        except DiskFullError as error:
            return error
        for pack_id in learning:
            self._learning.pop(pack_id, None)
        self._unread |= learning
        return None

    # The survey: work that grows with the bucket, and so goes on beside the rounds

    def _start_survey_if_due(self) -> None:
        if self._survey:
            return
        if self.has_listed and not self._tried_checkpoint:
            self._tried_checkpoint = len(self._unread) < _WORTH_A_CHECKPOINT
            self._restoring = {} if self._tried_checkpoint else dict(self._unread)
        if self._is_full_listing_due() or not self._tried_checkpoint:
            self._survey = asyncio.create_task(self._make_survey())

    def _is_full_listing_due(self) -> bool:
        last = self._listed_fully_at
        return last is None or abs(self._bucket.now() - last) > FULL_LISTING_SECONDS

    async def _make_survey(self) -> None:
        if self._is_full_listing_due():
            await self._list_fully()
        if not self._tried_checkpoint and len(self._unread) >= _WORTH_A_CHECKPOINT:
            self._restoring = dict(self._unread)
            for pack_id in await self._checkpoints.restore(self._restoring, self._catch_up.give_way):
                self._settle(pack_id)
        self._tried_checkpoint, self._restoring = True, {}

    def _is_left_to_checkpoint(self, pack: Pack) -> bool:
        if self._tried_checkpoint:
            return False
        return self._catch_up.covers(pack) if self._catch_up.mapped else pack.id in self._restoring

    # Packs

    def _due(self) -> list[Pack]:
        now = self._clock()
        longest = now + FULL_LISTING_SECONDS  # The clock may have been set back.
        resting = {each for each, failure in self._failures.items() if now < failure.retry_at <= longest}
        return [
            pack
            for pack in self._unread.values()
            if pack.id not in resting
            and pack.id not in self._reading
            and not self._is_left_to_checkpoint(pack)
        ]

    async def _read_unread(self, *, wait_for_survey: bool = True) -> None:
        """A read that outlasts the round goes on beside the next one."""
        queue = sorted(self._due(), key=lambda pack: pack.modified)  # The newest is taken first.
        deadline = time.monotonic() + FOLLOW_SECONDS
        while (queue or self._reading) and (left := deadline - time.monotonic()) > 0:
            while queue and len(self._reading) < _AT_ONCE:
                if (pack := queue.pop()).id not in self._reading:
                    self._reading[pack.id] = asyncio.create_task(self._try_to_read(pack))
            await asyncio.wait(self._reading.values(), timeout=left, return_when=asyncio.FIRST_COMPLETED)
        if self._survey and wait_for_survey:
            await asyncio.wait([self._survey], timeout=max(deadline - time.monotonic(), 0))

    def _settle(self, pack_id: int) -> None:
        """The pack needs no more reading."""
        self._unread.pop(pack_id, None)
        self._catch_up.stop_awaiting(pack_id)

    async def _try_to_read(self, pack: Pack) -> None:
        try:
            await self._read(pack)
            self._settle(pack.id)
        except Exception as error:  # `follow` raises it.
            count = self._failures[pack.id].times + 1 if pack.id in self._failures else 1
            pause = min(FOLLOW_SECONDS * 2 ** (count - 1) - 1, FULL_LISTING_SECONDS)
            if isinstance(error, StoreError):
                error = StoreError(f"pack {pack.name} cannot be read: {error}")
            self._failures[pack.id] = _Failure(count, self._clock() + pause, error)
            if count >= _LASTING_FAILURES:
                self._catch_up.stop_awaiting(pack.id)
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
            self._catch_up.unconfirmed.discard(pack.id)
            await self._catalog.add_rows(table)
            await self._catalog.mark([pack.id], PackState.WHOLE)
