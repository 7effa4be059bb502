"""One replica's storage, put together, with the background work that keeps it in order."""

import contextlib
import sqlite3
import time
from collections.abc import Callable

from cacheserver.local import sweep
from cacheserver.local.memory import MemoryTier
from cacheserver.local.store import LocalStore
from cacheserver.model.records import Purge
from cacheserver.model.uses import Observer
from cacheserver.remote.objects import ObjectStore
from cacheserver.remote.tier import RemoteTier
from cacheserver.replica import purging
from cacheserver.replica.accounting import Accounting
from cacheserver.replica.background import Background
from cacheserver.replica.cache import Cache
from cacheserver.settings.server import Settings
from cacheserver.status.history import History
from cacheserver.status.report import S3Storage, Storage
from cacheserver.telemetry.metrics import Metrics, UseMetrics
from cacheserver.telemetry.trace import TraceWriter

_SWEEP_REST = 10  # The sweep takes a tenth of a core at most.


class Replica:
    def __init__(
        self,
        settings: Settings,
        objects: ObjectStore | None,
        metrics: Metrics,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._settings = settings
        self._metrics = metrics
        self._clock = clock
        self._started_at = clock()
        self.store = store = LocalStore(settings, metrics, clock)
        self.remote = RemoteTier(objects, store, settings, metrics, clock) if objects else None
        self.history = History(store.directory.history, settings.history_limit)
        self._trace = (
            TraceWriter(store.directory.trace, settings.trace_limit) if settings.trace_limit else None
        )
        observers: list[Observer] = [UseMetrics(metrics), self.history, *filter(None, [self._trace])]
        accounting = Accounting(observers, metrics, store.disk.ghosts, clock)
        self.cache = Cache(store, MemoryTier(settings.memory_size), self.remote, accounting, metrics, clock)
        self.background = Background(metrics)

    def start(self) -> None:
        background, disk = self.background, self.store.disk
        background.once(self._load)
        background.every(1, self._tick)
        background.every(30, self.history.save)
        background.every(120, disk.residents.save)
        background.every(60, self._sweep_if_needed, first=5)
        background.every(86400, lambda: sweep.sweep_rows(self.store, rest=_SWEEP_REST))
        background.every(0.5, lambda: sweep.trim_short_lived(self.store))
        if self.remote:
            self.remote.start(background)

    async def stop(self, drain_seconds: float) -> None:
        await self.background.stop()
        with contextlib.suppress(sqlite3.DatabaseError):
            if self.remote:
                await self.remote.drain(drain_seconds)
        if self.remote:
            await self.remote.fetcher.close()
        self.flush()
        await self.store.disk.residents.save()
        await self.history.save()
        if self._trace:
            self._trace.close()
        await self.store.database.close()

    async def purge(self, rule: Purge, dry_run: bool) -> purging.Purged:
        return await purging.purge(self.store, self.remote, rule, self._clock, dry_run=dry_run)

    def flush(self) -> None:
        """Brings the metrics, the history and the trace up to date."""
        self.cache.accounting.flush()
        self._metrics.quick_hits.flush()

    def measure(self) -> Storage:
        """Reads how full everything is, for the status page, and sets the gauges."""
        self.flush()
        metrics, settings, memory = self._metrics, self._settings, self.cache.memory
        totals, s3 = self.store.index.totals(), None
        metrics.disk_used.set(used := self.store.disk.used)
        metrics.disk_size.set(settings.disk_size)
        metrics.index_size.set(self.store.database.logical_size())
        metrics.blobs.set(totals.blobs)
        metrics.memory_used.set(memory.used)
        metrics.memory_size.set(memory.size)
        if remote := self.remote:
            age, lag = remote.uploader.backlog_age, remote.follower.lag
            url, problem = str(settings.s3_url), remote.bucket.problem
            s3 = S3Storage(
                url, remote.used, settings.s3_size, remote.packs, totals.backlog, age, lag, problem
            )
            metrics.s3_used.set(remote.used)
            metrics.s3_size.set(settings.s3_size)
            metrics.s3_packs.set(remote.packs)
            metrics.s3_backlog.set(totals.backlog)
            metrics.s3_backlog_age.set(age)
            metrics.s3_follow_lag.set(lag)
            metrics.s3_clock_skew.set(remote.bucket.objects.skew)
        sizes = used, settings.disk_size, memory.used, memory.size
        return Storage(*sizes, totals.blobs, settings.eviction, self._started_at, s3)

    async def _load(self) -> None:
        await self.store.disk.residents.load()
        await sweep.sweep_files(self.store)

    async def _tick(self) -> None:
        self.flush()
        if self._trace:
            self._trace.flush()
        self.store.disk.measure()
        if self.store.disk.residents.loaded.is_set():
            # The size may have been lowered, or the index grown.
            await self.store.disk.claim(0, long_lived=True)

    async def _sweep_if_needed(self) -> None:
        if self.store.needs_sweep:
            self.store.needs_sweep = False
            await sweep.sweep_rows(self.store, rest=_SWEEP_REST)
