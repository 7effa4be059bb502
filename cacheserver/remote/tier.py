"""Puts the parts of the S3 tier together, and sets their pace."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from cacheserver.local.store import LocalStore
from cacheserver.model.errors import SetupError
from cacheserver.model.limits import WAIT_SECONDS
from cacheserver.model.records import Purge
from cacheserver.protocol.units import format_size
from cacheserver.remote import codec, names
from cacheserver.remote.bucket import Bucket
from cacheserver.remote.catch_up.checkpoints import Checkpoints
from cacheserver.remote.catch_up.follower import FOLLOW_SECONDS, Follower
from cacheserver.remote.catch_up.key_maps import KeyMaps
from cacheserver.remote.catch_up.preview import Preview
from cacheserver.remote.catch_up.progress import CatchUp
from cacheserver.remote.objects import NoBucketError, ObjectStore, StoreError, pause_after, persist
from cacheserver.remote.packs.fetcher import Fetcher
from cacheserver.remote.packs.uploader import PACK_SIZE, Uploader
from cacheserver.remote.upkeep.copier import Copier
from cacheserver.remote.upkeep.expirer import Expirer
from cacheserver.settings.server import Settings
from cacheserver.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

_LONGEST_FIRST_READ = 60
_LONGEST_UPLOAD_PAUSE = 4  # The backlog goes on growing for this long after an outage.
_PURGE_ATTEMPTS = 5
_KEY_MAP_SECONDS = 300
_FOLLOWING, _UPLOADING = "following the bucket", "uploading"


class Routine(NamedTuple):
    """Background work. A round that returns True has more to do, and is followed at once."""

    seconds: float
    work: Callable[[], Awaitable[object]]
    first: float = 0  # Seconds before the first round.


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
        self.key_maps = KeyMaps(self.bucket, settings.s3_ttl)
        self.catch_up = CatchUp()
        self.preview = Preview(self.bucket, self.catch_up)
        self.follower = Follower(self.bucket, self.checkpoints, self.key_maps, self.catch_up, clock)
        self.fetcher = Fetcher(self.bucket, clock)
        self.copier = Copier(self.bucket, self.fetcher)
        generations = self.checkpoints.generations, self.key_maps.generations
        self.expirer = Expirer(self.bucket, generations, self.copier, settings, clock)
        self._ttl = settings.s3_ttl
        self._started = time.monotonic()
        self._failed_uploads = 0

    @property
    def is_ready(self) -> bool:
        """A replica that is reading the bucket would only miss. One that cannot read it is all there is."""
        waited = time.monotonic() - self._started
        if self.catch_up.can_serve or self.bucket.is_failing(_FOLLOWING):
            return True
        return waited > (_LONGEST_FIRST_READ if self.follower.has_answered else WAIT_SECONDS)

    def routines(self) -> list[Routine]:
        attempt = self.bucket.attempt
        return [
            Routine(FOLLOW_SECONDS, partial(attempt, _FOLLOWING, self.follower.follow)),
            Routine(0.25, partial(self._upload, self.uploader.publish_if_due)),
            Routine(min(5, self._ttl / 10), self._expire_at_leisure, 1),
            Routine(
                600, partial(attempt, "keeping checkpoints", self._keep_checkpoints), random.uniform(30, 600)
            ),
            Routine(_KEY_MAP_SECONDS, partial(attempt, "keeping key maps", self._keep_key_maps)),
            Routine(0.25, self._copy),
            Routine(5, self.fetcher.windows.expire),
        ]

    async def require_bucket(self) -> None:
        """A replica that has never seen a pack stops at a mistyped bucket. Any other fault may pass."""
        async for _ in self.bucket.store.catalog.packs():
            return
        try:
            await self.bucket.objects.page(names.PURGES, "", None)
        except NoBucketError as error:
            raise SetupError(str(error)) from None
        except StoreError:
            pass

    async def expire(self) -> None:
        if self.follower.has_listed:
            await self.expirer.expire()

    async def prepare_purge(self) -> None:
        """Only the earlier purges must be known. Whatever else is wrong makes the count less exact."""
        await self._insist(self.follower.list_purges)
        await self.follower.catch_up_briefly()

    async def publish_purge(self, name: str, purge: Purge) -> None:
        await self._insist(partial(self.bucket.objects.put, name, [codec.seal(purge)]))

    async def drain(self, seconds: float) -> None:
        """Uploads the backlog, until the time is up or only what cannot be read is left."""
        catalog, vain_rounds = self.bucket.store.catalog, 0
        try:
            async with asyncio.timeout(seconds):
                # Two rounds, since the first may start in the middle of the backlog.
                while vain_rounds < 2:
                    more_to_copy = not catalog.backlog_size and await self.copier.copy()
                    if not catalog.backlog_size and not more_to_copy:
                        return
                    is_vain = await self._upload(self.uploader.publish) is False and not more_to_copy
                    vain_rounds = vain_rounds + 1 if is_vain else 0
        except TimeoutError:
            pass
        if catalog.backlog_size:
            left = format_size(catalog.backlog_size)
            log.error("%s did not reach S3; it stays on disk, and is uploaded after the next start", left)

    async def close(self) -> None:
        await self.fetcher.close()
        await self.follower.close()

    async def _insist(self, request: Callable[[], Awaitable[None]]) -> None:
        try:
            async with asyncio.timeout(2 * WAIT_SECONDS):
                await persist(request, _PURGE_ATTEMPTS)
        except TimeoutError:
            raise StoreError("S3 did not answer in time") from None

    async def _upload(self, publish: Callable[[], Awaitable[bool]]) -> object:
        """None if the round failed. The pause then grows, unless some packs did get through."""
        packs_before = self.uploader.packs_published
        result = await self.bucket.attempt(_UPLOADING, publish)
        if self.uploader.packs_published > packs_before:
            self._failed_uploads = 0
        if result is None:
            self._failed_uploads += 1
            await asyncio.sleep(pause_after(self._failed_uploads, first=0.25, longest=_LONGEST_UPLOAD_PAUSE))
        return result

    async def _expire_at_leisure(self) -> None:
        """The plan looks at every pack, so a large bucket is planned less often."""
        await self.bucket.attempt("expiring packs", self.expire)
        await asyncio.sleep(self.expirer.packs / 2000)

    async def _keep_checkpoints(self) -> None:
        if self.catch_up.over.is_set() and not self.bucket.clock_is_off:
            await self.checkpoints.maintain()

    async def _keep_key_maps(self) -> None:
        await self.catch_up.over.wait()
        # So that replicas that start together do not all write one.
        await asyncio.sleep(random.uniform(2, 20))
        if not self.bucket.clock_is_off:
            await self.key_maps.maintain(self.follower.listed_at)

    async def _copy(self) -> bool:
        """A record is copied from the index, so the hits of a new replica wait until it is there."""
        return self.catch_up.over.is_set() and await self.copier.copy()
