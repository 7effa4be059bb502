"""Deletes the packs that are too old or too many, unless the limits look like a mistake."""

import asyncio
import logging
import math
from collections.abc import Callable, Sequence

from cacheserver.model.errors import UnavailableError
from cacheserver.model.records import Pack
from cacheserver.protocol.units import format_duration, format_size
from cacheserver.remote.bucket import Bucket
from cacheserver.remote.generations import Generations
from cacheserver.remote.objects import StoreError
from cacheserver.remote.upkeep import expiry
from cacheserver.remote.upkeep.copier import Copier
from cacheserver.settings.server import Settings

log = logging.getLogger(__name__)

_FAILURES_IN_AN_OUTAGE = 5  # Deletes in a row. Then the round ends.


class Expirer:
    def __init__(
        self,
        bucket: Bucket,
        generations: Sequence[Generations],
        copier: Copier,
        settings: Settings,
        clock: Callable[[], float],
    ) -> None:
        self._bucket = bucket
        self._catalog = bucket.store.catalog
        self._generations = generations
        self._copier = copier
        self._retention = expiry.Retention(settings.s3_ttl, settings.s3_size, settings.short_lived_share)
        self._started_at = clock()
        self._limits_are_trusted = settings.s3_allow_shrink
        self._failed_at: dict[int, float] = {}
        self.packs = self.used = 0

    async def expire(self) -> None:
        packs = [pack async for pack in self._catalog.packs()]
        retention, refusal = self._safe_retention(packs)
        # Checkpoints and key maps take their room from the packs, but never most of it.
        taken = sum(each.size for each in self._generations)
        room = max(retention.size - taken, retention.size / 2)
        now = self._bucket.now()
        plan = await asyncio.to_thread(expiry.plan, packs, retention._replace(size=room), now)
        self._copier.old_until = plan.old_until
        self.packs, self.used = plan.kept, plan.kept_size + taken
        await self._delete(plan.doomed, now)
        if refusal:
            raise refusal

    def _safe_retention(self, packs: list[Pack]) -> tuple[expiry.Retention, UnavailableError | None]:
        """The limits, without one that would delete most of what was found, and why that one is left out."""
        retention, flag = self._retention, None
        if self._limits_are_trusted:
            return retention, None
        started_at = self._started_at + self._bucket.objects.skew + 1  # By S3's clock, known to a second.
        found = [pack for pack in packs if pack.modified <= started_at]
        if expiry.ttl_is_drastic(found, retention.ttl):
            retention, flag = retention._replace(ttl=math.inf), f"--s3-ttl {format_duration(retention.ttl)}"
        now = self._bucket.now()
        if expiry.size_is_drastic(
            [pack for pack in found if now - pack.modified <= retention.ttl], retention.size
        ):
            retention, flag = retention._replace(size=math.inf), f"--s3-size {format_size(retention.size)}"
        if not flag:
            self._limits_are_trusted = True
            return retention, None
        size = format_size(sum(pack.size for pack in found))
        return retention, UnavailableError(
            f"{flag} would delete most of the {size} that this replica found in the bucket, so it is not "
            "applied. Correct it, or start once with --s3-allow-shrink",
            "shrink_unconfirmed",
        )

    async def _delete(self, doomed: list[Pack], now: float) -> None:
        """A pack that cannot be deleted does not keep the others from going."""
        self._failed_at = {pack.id: self._failed_at[pack.id] for pack in doomed if pack.id in self._failed_at}
        failure, failures_in_a_row = None, 0
        for pack in sorted(doomed, key=lambda pack: self._failed_at.get(pack.id, 0)):
            try:
                await self._bucket.objects.delete(pack.name)
            except StoreError as error:
                self._failed_at[pack.id] = now
                failure, failures_in_a_row = error, failures_in_a_row + 1
                if failures_in_a_row == _FAILURES_IN_AN_OUTAGE:
                    break
                continue
            failures_in_a_row = 0
            self._count(pack, now)
            await self._catalog.remove([pack.id])
        if failure:
            raise failure

    def _count(self, pack: Pack, now: float) -> None:
        age = now - pack.modified
        limit = "ttl" if age > self._retention.ttl else "size"
        self._bucket.metrics.s3_expired.inc()
        self._bucket.metrics.s3_expired_bytes.labels(limit).inc(pack.size)
        log.info(
            "deleted pack %s (%s, %s old) because of --s3-%s",
            *(pack.name, format_size(pack.size), format_duration(age), limit),
        )
