"""This replica's traffic over time, and recent jobs, kept across restarts in one small file."""

import asyncio
import logging
import threading
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path

from cacheserver.model.records import Kind
from cacheserver.model.threads import in_thread
from cacheserver.model.uses import Chain, Use
from cacheserver.protocol.scopes import Scope
from cacheserver.status.jobs import Job
from cacheserver.status.journal import Journal
from cacheserver.status.series import Series, merge_idle_rows
from cacheserver.status.snapshot import Snapshot, decode, encode

log = logging.getLogger(__name__)

MAX_SCOPES = 500
MAX_JOBS = 1000
_MAX_PENDING = 64  # Bounds the work that one event can cause.
_BLOCK = 4096


class History:
    """An `Observer`. An event only adds to the current minute's counts, which reach the series later."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        self._path = path
        self._draft = path.with_name(path.name + ".new")
        self._max_file_bytes = max_bytes // 2 // _BLOCK * _BLOCK  # The draft takes the other half.
        self._minute = 0.0
        self._pending: dict[Scope, list[int]] = {}
        self._changed = False
        self._failing = False
        self._writing = threading.Lock()  # A cancelled save's thread may still be at work.
        self._saving = asyncio.Lock()  # So that the journal is cleared only of jobs that were saved.
        self._table, self.jobs = self._load()
        self._journal = Journal(path.with_name(path.name + ".jobs"))
        self.merge_jobs(self._journal.read())

    def hits(self, uses: Sequence[Use]) -> None:
        for (chain, minute, kind), run in groupby(uses, lambda use: (use.chain, use.now // 60, use.kind)):
            if kind == Kind.RESULT:
                compile_times = [use.compile_ms for use in run]
                counts = self._counts(60 * minute, chain)
                counts[0] += len(compile_times)
                counts[2] += sum(compile_times)

    def missed(self, now: float, chain: Chain, tool: str, kind: Kind, count: int) -> None:
        if kind == Kind.RESULT and count:
            self._counts(now, chain)[1] += count

    def stored(self, use: Use) -> None:
        """The compile behind it arrives as a miss."""

    def deleted(self, now: float, chain: Chain, key: str) -> None:
        """Changes no hit rate."""

    async def add_job(self, job: Job) -> None:
        """Returns once the job would survive a killed process, if the disk has room."""
        async with self._saving:
            self.merge_jobs([job])
            if await in_thread(partial(self._journal.append, job)):
                return
        await self.save()

    def merge_jobs(self, jobs: Iterable[Job]) -> None:
        """When there are too many, the project with the most loses its oldest."""
        known = {job.id for job in self.jobs}
        if not (new := {job.id: job for job in jobs if job.id not in known}):
            return
        self._changed = True
        self.jobs = sorted([*self.jobs, *new.values()], key=lambda job: job.ended_at)
        counts = Counter(job.project for job in self.jobs)
        while len(self.jobs) > MAX_JOBS:
            busiest = max(counts, key=lambda project: (counts[project], project))
            del self.jobs[next(place for place, job in enumerate(self.jobs) if job.project == busiest)]
            counts[busiest] -= 1

    def snapshot(self) -> Snapshot:
        """A copy that another thread may read and change."""
        self._add_pending()
        return Snapshot({scope: series.copy() for scope, series in self._table.items()}, list(self.jobs))

    async def save(self) -> None:
        async with self._saving:
            if self._changed:
                await self._save()

    async def _save(self) -> None:
        self._changed = False
        try:
            await asyncio.to_thread(self._write, self.snapshot())
        except asyncio.CancelledError:
            self._changed = True
            raise
        except OSError as error:
            if not self._failing:
                log.warning("cannot save the status page's history, and will keep trying: %s", error)
            self._changed = self._failing = True
        else:
            self._failing = False
            await in_thread(self._journal.clear)

    def _counts(self, now: float, chain: Chain) -> list[int]:
        if not 0 <= now - self._minute < 60:
            self._add_pending()
            self._minute = now // 60 * 60
        scope = chain.scopes[0]
        counts = self._pending.get(scope)
        if counts is None:
            if len(self._pending) >= _MAX_PENDING:
                self._add_pending()
            if scope not in self._table:
                self._table[scope] = Series(chain.long_lived[0])
            counts = self._pending[scope] = [0, 0, 0]
        self._changed = True
        return counts

    def _add_pending(self) -> None:
        for scope, (hits, misses, saved_ms) in self._pending.items():
            self._table[scope].add(self._minute, (hits, misses, saved_ms))
        self._pending.clear()
        merge_idle_rows(self._table, MAX_SCOPES)

    def _load(self) -> Snapshot:
        try:
            self._draft.unlink(missing_ok=True)
            if self._path.stat().st_size > self._max_file_bytes:
                self._write(decode(self._path.read_bytes()))  # The limit is lower than it was.
            return decode(self._path.read_bytes())
        except FileNotFoundError:
            pass
        except (OSError, ValueError) as error:
            log.warning("the status page's history starts again, since %s is unusable: %s", self._path, error)
            with suppress(OSError):
                self._path.unlink()
        return Snapshot({}, [])

    def _write(self, snapshot: Snapshot) -> None:
        with self._writing:
            if not (data := encode(snapshot, self._max_file_bytes)):
                self._path.unlink(missing_ok=True)
                return
            try:
                self._draft.write_bytes(data)
                self._draft.replace(self._path)
            finally:
                self._draft.unlink(missing_ok=True)
