"""Puts the parts of the S3 tier together, and sets their pace."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable

from cacheserver.local.store import LocalStore
from cacheserver.model.limits import WAIT_SECONDS
from cacheserver.model.records import Purge
from cacheserver.protocol.units import format_size
from cacheserver.remote import codec, expiry
from cacheserver.remote.bucket import Bucket
from cacheserver.remote.checkpoints import Checkpoints
from cacheserver.remote.copier import Copier
from cacheserver.remote.fetcher import Fetcher
from cacheserver.remote.follower import FOLLOW_SECONDS, Follower
from cacheserver.remote.objects import ObjectStore, StoreError
from cacheserver.remote.uploader import PACK_SIZE, Uploader
from cacheserver.replica.background import Background
from cacheserver.settings.server import Settings
from cacheserver.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

_LONGEST_FIRST_READ = 60


class RemoteTier:
    def __init__(
        self,
        objects: ObjectStore,
        store: LocalStore,
        settings: Settings,
        metrics: Metrics,
        clock: Callable[[], float],
    ) -> None:
        self.bucket = Bucket(objects, store, metrics, clock)
        # Packs are the unit of expiry, so a small bucket needs small ones.
        pack_size = min(PACK_SIZE, settings.s3_size // 16, settings.backlog_limit // 4)
        self.uploader = Uploader(self.bucket, pack_size, clock)
        self.checkpoints = Checkpoints(self.bucket, settings.s3_ttl)
        self.follower = Follower(self.bucket, self.checkpoints, settings.disk_size // 2, clock)
        self.fetcher = Fetcher(self.bucket, clock)
        self.copier = Copier(self.bucket, self.fetcher)
        self._retention = expiry.Retention(settings.s3_ttl, settings.s3_size, settings.short_lived_share)
        self._started = time.monotonic()
        self.packs = self.used = 0

    @property
    def is_ready(self) -> bool:
        """A replica that is reading the bucket would only miss. One that cannot read it is all there is."""
        waited = time.monotonic() - self._started
        if self.follower.has_caught_up or self.bucket.problem:
            return True
        return waited > (_LONGEST_FIRST_READ if self.follower.has_answered else WAIT_SECONDS)

    def start(self, background: Background) -> None:
        def every(seconds: float, activity: str, work: Callable[[], Awaitable[object]], first: float) -> None:
            background.every(seconds, lambda: self.bucket.attempt(activity, work), first=first)

        every(FOLLOW_SECONDS, "following the bucket", self.follower.follow, 0)
        every(0.25, "uploading", self._upload, 0)
        every(min(5, self._retention.ttl / 10), "expiring packs", self._expire_at_leisure, 1)
        every(600, "keeping checkpoints", self._keep_checkpoints, random.uniform(30, 600))
        background.every(0.25, self.copier.copy)

    async def expire(self) -> None:
        self.fetcher.ranges.expire()
        if not self.follower.has_listed:
            return
        packs = [pack async for pack in self.bucket.packs()]
        # Checkpoints take their room from the packs, but never most of it.
        room = max(self._retention.size - self.checkpoints.size, self._retention.size // 2)
        plan = await asyncio.to_thread(
            expiry.plan, packs, self._retention._replace(size=room), self.bucket.now()
        )
        self.copier.old_until = plan.old_until
        self.packs, self.used = plan.kept, plan.kept_size + self.checkpoints.size
        for pack in plan.doomed:
            await self.bucket.objects.delete(pack.name)
            await self.bucket.mark([pack.id], None)
            self.bucket.metrics.s3_expired.inc()

    async def publish_purge(self, name: str, purge: Purge) -> None:
        try:
            async with asyncio.timeout(2 * WAIT_SECONDS):
                await self.bucket.objects.put(name, [codec.seal(purge)])
        except TimeoutError:
            raise StoreError("S3 did not answer in time") from None

    async def drain(self, seconds: float) -> None:
        totals = self.bucket.store.index.totals
        try:
            async with asyncio.timeout(seconds):
                while await self.copier.copy():
                    pass
                while totals().backlog:
                    await self.bucket.attempt("uploading", self.uploader.publish)
                    await asyncio.sleep(0.5 if self.bucket.problem and totals().backlog else 0)
        except TimeoutError:
            left = format_size(totals().backlog)
            log.error(
                "%s did not reach S3 in time; it stays on disk, and is uploaded after the next start", left
            )

    async def _upload(self) -> bool:
        try:
            return await self.uploader.publish_if_due()
        except StoreError:
            await asyncio.sleep(random.uniform(0.25, 1.5))
            raise

    async def _expire_at_leisure(self) -> None:
        """The plan looks at every pack, so a large bucket is planned less often."""
        await self.expire()
        await asyncio.sleep(self.packs / 2000)

    async def _keep_checkpoints(self) -> None:
        if self.follower.has_caught_up and not self.bucket.clock_is_off:
            await self.checkpoints.maintain()
