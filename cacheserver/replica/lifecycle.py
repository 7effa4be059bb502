"""One replica's storage, put together, with the background work that keeps it in order."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from functools import partial

from cacheserver.local.store import LocalStore
from cacheserver.model.limits import WAIT_SECONDS
from cacheserver.model.records import Purge
from cacheserver.model.uses import Observer
from cacheserver.remote.objects import ObjectStore
from cacheserver.remote.tier import RemoteTier
from cacheserver.remote.upkeep.job_exchange import JobExchange
from cacheserver.replica import purging
from cacheserver.replica.accounting import Accounting
from cacheserver.replica.background import Background
from cacheserver.replica.memory import MemoryTier
from cacheserver.replica.reading import Reader
from cacheserver.replica.writing import Writer
from cacheserver.settings.server import Settings
from cacheserver.status.history import History
from cacheserver.status.jobs import Job
from cacheserver.status.report import S3Storage, Storage
from cacheserver.telemetry.metrics import Metrics, UseMetrics
from cacheserver.telemetry.trace import ServerTraceWriter
from cacheserver.telemetry.traced_settings import TracedSettings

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
        self.history = History(store.directory.history, store.directory.jobs, settings.history_limit)
        self.job_exchange = (
            JobExchange(self.remote.bucket, self.history.jobs, settings.s3_ttl) if self.remote else None
        )
        self._trace = None
        if settings.trace_limit:
            on_gap = partial(metrics.error, "trace_dropped")
            traced = TracedSettings.of(settings)
            self._trace = ServerTraceWriter(store.directory.trace, settings.trace_limit, traced, on_gap)
        observers: list[Observer] = [UseMetrics(metrics), self.history, *filter(None, [self._trace])]
        self.accounting = accounting = Accounting(observers, metrics, store.was_evicted, clock)
        self._memory = MemoryTier(settings.memory_size)
        self.reader = Reader(store, self._memory, self.remote, accounting, metrics, clock)
        self.writer = Writer(store, self.remote, accounting, clock)
        self.background = Background(metrics)

    def start(self) -> None:
        background, store = self.background, self.store
        background.once(self._load)
        background.every(1, self._write_telemetry)
        background.every(1, store.keep_within_size, first=0)
        background.every(0.5, store.trim_index)
        background.every(30, self.history.save, first=0)
        background.every(120, store.save_policy)
        background.every(60, partial(store.sweep, rest=_SWEEP_REST, only_if_due=True), first=5)
        background.every(86400, partial(store.sweep, rest=_SWEEP_REST))
        for seconds, work, first in self.remote.routines() if self.remote else ():
            background.every(seconds, work, first=first)
        if self.job_exchange:
            background.every(1, self.job_exchange.tend)

    async def stop(self, drain_seconds: float) -> None:
        """A step that fails is logged, and the others still run."""
        await self.background.stop()
        if self.remote:
            await self.background.attempt(partial(self.remote.drain, drain_seconds))
            await self.background.attempt(self.remote.close)
        await self.background.attempt(self._share_last_jobs)
        for step in (self._write_telemetry, self.store.save_policy, self.history.save, self.store.close):
            await self.background.attempt(step)

    async def purge(self, rule: Purge, dry_run: bool) -> purging.Purged:
        return await purging.purge(self.store, self.remote, rule, self._clock, dry_run=dry_run)

    async def add_job(self, job: Job, *, long_lived: bool, is_trusted: bool) -> None:
        """Only a trusted job's wrong hits reach the metric, since an alert wakes somebody for those."""
        for cause in job.causes:
            self._metrics.count_cause(cause.kind, cause.seconds)
        self._metrics.device_reused.inc(job.device_reused)
        self._metrics.device_saved.inc(job.device_seconds_saved)
        self._metrics.objects_reused.inc(job.objects_reused)
        self._metrics.objects_saved.inc(job.object_seconds_saved)
        self._metrics.shared.inc(job.shared)
        self._metrics.shared_wait.inc(job.seconds_waited)
        if is_trusted:
            self._metrics.wrong_hits.inc(job.wrong_hits)
        await self.history.add_job(job, long_lived)
        if self.job_exchange:
            self.job_exchange.note_new_job()

    async def refresh_jobs(self) -> None:
        if self.job_exchange:
            await self.job_exchange.refresh()

    def flush(self) -> None:
        """Brings the metrics, the history and the trace up to date."""
        self.accounting.flush()
        self._metrics.fast_replies.flush()

    def measure(self) -> Storage:
        """Reads how full everything is, for the status page, and sets the gauges."""
        self.flush()
        metrics, settings, memory = self._metrics, self._settings, self._memory
        usage, s3 = self.store.usage(), None
        metrics.disk_used.set(usage.disk_bytes)
        metrics.disk_size.set(settings.disk_size)
        metrics.index_size.set(usage.index_bytes)
        metrics.blobs.set(usage.blobs)
        metrics.memory_used.set(memory.used)
        metrics.memory_size.set(memory.size)
        if remote := self.remote:
            age, lag = remote.uploader.backlog_age, remote.follower.lag
            url, problem = str(settings.s3_url), remote.bucket.problem
            used, packs, backlog = remote.expirer.used, remote.expirer.packs, self.store.catalog.backlog_size
            s3 = S3Storage(
                url, used, settings.s3_size, packs, backlog, age, lag, problem, remote.follower.has_listed
            )
            metrics.s3_used.set(used)
            metrics.s3_size.set(settings.s3_size)
            metrics.s3_packs.set(packs)
            metrics.s3_backlog.set(backlog)
            metrics.s3_backlog_age.set(age)
            metrics.s3_follow_lag.set(lag)
            metrics.s3_clock_skew.set(remote.bucket.objects.skew)
        sizes = usage.disk_bytes, settings.disk_size, memory.used, memory.size
        return Storage(*sizes, usage.blobs, settings.eviction, self._started_at, s3)

    async def _share_last_jobs(self) -> None:
        if self.job_exchange:
            await self.job_exchange.close()
            with contextlib.suppress(TimeoutError):  # Then the next start shares them.
                await asyncio.wait_for(self.job_exchange.flush(), WAIT_SECONDS)

    async def _load(self) -> None:
        await self.store.load()
        await self.store.sweep_files()

    async def _write_telemetry(self) -> None:
        self.flush()
        if self._trace:
            await self._trace.save()
