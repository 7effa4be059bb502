"""Lists what other replicas have put in the bucket, and has it read."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Sequence

from cacheserver.model.errors import DiskFullError
from cacheserver.model.records import Pack, PackState
from cacheserver.model.threads import cancel_all
from cacheserver.remote import names
from cacheserver.remote.bucket import FULL_LISTING_SECONDS, LOOK_BACK_SECONDS, Bucket, unread_pack
from cacheserver.remote.catch_up.checkpoints import Checkpoints
from cacheserver.remote.catch_up.key_maps import KeyMaps
from cacheserver.remote.catch_up.pack_reader import PackReader
from cacheserver.remote.catch_up.progress import CatchUp
from cacheserver.remote.objects import ObjectInfo, StoreError, pages
from cacheserver.remote.upkeep.purges import PurgeReader

log = logging.getLogger(__name__)

FOLLOW_SECONDS = 3

_WORTH_A_CHECKPOINT = 50  # Unread packs.
_FEW_PURGES = 100  # Up to here, listing them all with the new packs is cheaper than a second request.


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
        self._pack_reader = PackReader(bucket, catch_up, clock)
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
        if self._pack_reader.is_reading or self._due():
            return True
        if not self._pack_reader.may_yet_catch_up:
            if self._catch_up.can_serve or not self._survey:
                self._current_at = started
            if not self._survey and not self._catch_up.over.is_set():
                log.info("the index has caught up with the bucket")
                await self._catch_up.end()
        if self._survey:
            return True
        self._purge_reader.check()
        self._pack_reader.check()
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
        if self._survey:
            await cancel_all([self._survey])
        await asyncio.gather(self._pack_reader.close(), self._purge_reader.close())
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
        self._pack_reader.unread |= {pack.id: pack for pack in known if pack.state == PackState.UNREAD}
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
            self._pack_reader.settle(pack_id)
        if not self.has_listed:
            await self._catalog.recall_forgotten_packs()
        self._pack_reader.unread |= {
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
        self._catch_up.expect(() if disk_error else self._pack_reader.unread.values())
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
        self._pack_reader.unread |= learning
        return None

    # The survey: work that grows with the bucket, and so goes on beside the rounds

    def _start_survey_if_due(self) -> None:
        if self._survey:
            return
        if self.has_listed and not self._tried_checkpoint:
            self._tried_checkpoint = len(self._pack_reader.unread) < _WORTH_A_CHECKPOINT
            self._restoring = {} if self._tried_checkpoint else dict(self._pack_reader.unread)
        if self._is_full_listing_due() or not self._tried_checkpoint:
            self._survey = asyncio.create_task(self._make_survey())

    def _is_full_listing_due(self) -> bool:
        last = self._listed_fully_at
        return last is None or abs(self._bucket.now() - last) > FULL_LISTING_SECONDS

    async def _make_survey(self) -> None:
        if self._is_full_listing_due():
            await self._list_fully()
        if not self._tried_checkpoint and len(self._pack_reader.unread) >= _WORTH_A_CHECKPOINT:
            self._restoring = dict(self._pack_reader.unread)
            for pack_id in await self._checkpoints.restore(self._restoring, self._catch_up.give_way):
                self._pack_reader.settle(pack_id)
        self._tried_checkpoint, self._restoring = True, {}

    def _is_left_to_checkpoint(self, pack: Pack) -> bool:
        if self._tried_checkpoint:
            return False
        return self._catch_up.covers(pack) if self._catch_up.mapped else pack.id in self._restoring

    # Packs

    def _due(self) -> list[Pack]:
        return [pack for pack in self._pack_reader.due() if not self._is_left_to_checkpoint(pack)]

    async def _read_unread(self, *, wait_for_survey: bool = True) -> None:
        deadline = time.monotonic() + FOLLOW_SECONDS
        await self._pack_reader.read(self._due(), deadline)
        if self._survey and wait_for_survey:
            await asyncio.wait([self._survey], timeout=max(deadline - time.monotonic(), 0))
