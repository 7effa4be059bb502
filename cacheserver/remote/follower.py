"""Applies what other replicas have put in the bucket."""

import asyncio
import logging
import time
from collections.abc import Callable

from cacheserver.local import sweep
from cacheserver.local.index import Pack, PackState
from cacheserver.model.errors import UnavailableError
from cacheserver.model.limits import WAIT_SECONDS
from cacheserver.model.records import MAX_SKEW, MICROSECONDS, UNPUBLISHED, Purge
from cacheserver.remote import codec, names
from cacheserver.remote.bucket import Bucket, read_table
from cacheserver.remote.checkpoints import Checkpoints
from cacheserver.remote.objects import ObjectInfo, StoreError, pages

log = logging.getLogger(__name__)

FOLLOW_SECONDS = 3
FULL_LISTING_SECONDS = 600
# A pack is named when its upload starts, by a clock that may be behind ours by twice the allowed skew.
LOOK_BACK_SECONDS = 2 * MAX_SKEW + 120

_AT_ONCE = 16
_WORTH_A_CHECKPOINT = 50  # Unread packs.


class Follower:
    def __init__(
        self, bucket: Bucket, checkpoints: Checkpoints, index_limit: int, clock: Callable[[], float]
    ) -> None:
        self._bucket = bucket
        self._store = bucket.store
        self._checkpoints = checkpoints
        self._index_limit = index_limit
        self._clock = clock
        self._unread: dict[int, Pack] = {}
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
        """One listing, and a few seconds of reading packs. Says whether more are unread."""
        started = self._clock()
        await self._list()
        if len(self._unread) >= _WORTH_A_CHECKPOINT and not self._tried_checkpoint:
            for pack_id in await self._checkpoints.restore(set(self._unread)):
                self._unread.pop(pack_id, None)
            self._tried_checkpoint = True
        await self._read_unread()
        if not self._unread:
            self._current_at, self.has_caught_up, self._tried_checkpoint = started, True, True
        return bool(self._unread)

    async def catch_up_briefly(self) -> None:
        """So that a purge's horizon passes every earlier one, and its count is of recent records too."""
        try:
            async with asyncio.timeout(2 * WAIT_SECONDS):
                await self._list()
                await self._read_unread()
        except TimeoutError:
            raise StoreError("S3 did not answer in time") from None

    async def _list(self) -> None:
        async with self._listing:
            now = self._bucket.now()
            full = self._listed_fully_at is None or abs(now - self._listed_fully_at) > FULL_LISTING_SECONDS
            # Only a pack known before the listing began can be taken for gone when it is not listed.
            unseen = {pack.id async for pack in self._bucket.packs()} if full else set()
            after = "" if full else names.packs_since(min(self._listed_at, now) - LOOK_BACK_SECONDS)
            async for page in pages(self._bucket.objects, names.PACKS_AND_PURGES, after):
                self.has_answered = True
                packs = [each for each in page if names.parse_pack(each.name)]
                unseen.difference_update(names.pack_id(each.name) for each in packs)
                self._unread |= {pack.id: pack for pack in await self._bucket.learn(packs)}
                for each in page:
                    if (project := names.purged_project(each.name)) and not self._store.index.has_purge(
                        each.name
                    ):
                        await self._read_purge(each, project)
            self._store.knows_purges = True
            self._listed_at = now
            if full:
                await self._bucket.mark(list(unseen), None)
                self._unread = {
                    pack.id: pack async for pack in self._bucket.packs() if pack.state == PackState.UNREAD
                }
                self._listed_fully_at = now

    async def _read_purge(self, info: ObjectInfo, project: str) -> None:
        try:
            purge = codec.decode_purge(await self._bucket.objects.get(info.name) or b"")
        except codec.FormatError as error:
            log.error(
                "purge %s is unreadable (%s), so all of %s up to its time is hidden",
                info.name,
                error,
                project,
            )
            self._bucket.metrics.error("corrupt_purge")
            purge = Purge(project, horizon=int((info.modified + 3 * MAX_SKEW) * MICROSECONDS))
        if self._bucket.clock_is_off:  # The backlog's versions may be from a future that the purge misses.
            await sweep.remove_where(self._store, purge, lambda record: record.pack == UNPUBLISHED)
        await self._store.add_purge(info.name, purge)
        self._store.needs_sweep = True

    async def _read_unread(self) -> None:
        queue = sorted(self._unread.values(), key=lambda pack: pack.modified)  # The newest is taken first.
        deadline = time.monotonic() + FOLLOW_SECONDS

        async def work() -> None:
            while queue and time.monotonic() < deadline:
                await self._read(queue.pop())

        for outcome in await asyncio.gather(*(work() for _ in range(_AT_ONCE)), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome

    async def _read(self, pack: Pack) -> None:
        known = self._store.index.pack(pack.id)
        if known and known.state == PackState.UNREAD:
            if self._store.database.size > self._index_limit:
                raise UnavailableError(
                    "the index takes half of --disk-size, so new packs are not read: "
                    "raise it, or lower --s3-size",
                    "no_room",
                )
            try:
                table = await read_table(self._bucket.objects, pack.name, pack.size)
            except codec.FormatError as error:
                log.warning("pack %s is skipped: %s", pack.name, error)
                self._bucket.metrics.error("corrupt_pack")
                if not isinstance(error, codec.NewerFormatError):  # That is tried again after an upgrade.
                    await self._bucket.mark([pack.id], PackState.UNREADABLE)
            else:
                if table:
                    await self._bucket.add_rows(table)
                await self._bucket.mark([pack.id], PackState.LIVE if table else None)
        self._unread.pop(pack.id, None)
