"""What the status page shows of the past: this replica's totals and the recent jobs, kept across restarts."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from cacheserver.model.records import Kind
from cacheserver.model.threads import in_thread
from cacheserver.model.uses import Chain, Use
from cacheserver.protocol.scopes import BRANCH_PREFIX, Scope
from cacheserver.status import old_history, totals
from cacheserver.status.job_list import JobList, KeptJob
from cacheserver.status.jobs import Job
from cacheserver.status.series import Counts
from cacheserver.status.totals import Totals

log = logging.getLogger(__name__)

_MAX_PENDING = 64  # Bounds the work that one event can cause.
_BLOCK = 4096
_FIXED_JOB_ROOM = 32 << 10  # It is part of what `local.budget` reserves on a disk of any size.


class Snapshot(NamedTuple):
    totals: Totals
    jobs: list[KeptJob]  # Oldest first.


class History:
    """An `Observer`. An event only adds to the current minute's counts, which reach the totals later."""

    def __init__(self, path: Path, job_folder: Path, max_bytes: int) -> None:
        self._path = path
        self._draft = path.with_name(path.name + ".new")
        self._old_journal = path.with_name(path.name + ".jobs")
        self._max_file_bytes = max(max_bytes // 4 // _BLOCK, 1) * _BLOCK  # The draft takes as much.
        self._minute = 0.0
        self._pending: dict[tuple[Scope, bool], list[int]] = {}
        self._changed = False
        self._failing = False
        self._saving = asyncio.Lock()
        self.jobs = JobList(job_folder, max_bytes - 2 * self._max_file_bytes + _FIXED_JOB_ROOM)
        self._totals = self._load()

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

    async def add_job(self, job: Job, long_lived: bool) -> None:
        """For a job that has reported to this replica. Returns once it would survive a killed process."""
        self._totals.add_job(job, long_lived)
        self._changed = True
        self.jobs.add([job])
        await self.jobs.save()

    def snapshot(self) -> Snapshot:
        """A copy that another thread may read and change."""
        self._add_pending()
        return Snapshot(self._totals.copy(), self.jobs.kept)

    async def save(self) -> None:
        """The jobs go first, since a file of an older format has their only copy."""
        async with self._saving:
            if await self.jobs.save() and self._changed:
                await self._save_totals()

    async def _save_totals(self) -> None:
        self._changed = False
        try:
            await in_thread(partial(self._write, self.snapshot().totals))
        except asyncio.CancelledError:
            self._changed = True
            raise
        except OSError as error:
            if not self._failing:
                log.warning("cannot save the status page's history, and will keep trying: %s", error)
            self._changed = self._failing = True
        else:
            self._failing = False

    def _counts(self, now: float, chain: Chain) -> list[int]:
        """Hits, misses and milliseconds saved."""
        if not 0 <= now - self._minute < 60:
            self._add_pending()
            self._minute = now // 60 * 60
        row = chain.scopes[0], chain.long_lived[0]
        counts = self._pending.get(row)
        if counts is None:
            if len(self._pending) >= _MAX_PENDING:
                self._add_pending()
            counts = self._pending[row] = [0, 0, 0]
        self._changed = True
        return counts

    def _add_pending(self) -> None:
        for (scope, long_lived), counts in self._pending.items():
            self._totals.add(self._minute, scope, long_lived, Counts(*counts))
        self._pending.clear()

    def _load(self) -> Totals:
        try:
            self._draft.unlink(missing_ok=True)
            data = self._path.read_bytes() if self._path.exists() else None
            if data is None or data.startswith(old_history.HEADERS):
                return self._take_over(data)
            self._changed = len(data) > self._max_file_bytes  # The limit is lower than it was.
            return totals.decode(data)
        except (OSError, ValueError) as error:
            log.warning("the status page's history starts again, since %s is unusable: %s", self._path, error)
            with suppress(OSError):
                self._path.unlink()
            return Totals()

    def _take_over(self, data: bytes | None) -> Totals:
        """Reads the files of an older format, if there are any. The next save replaces them."""
        scopes, jobs = old_history.decode(data) if data else ({}, [])
        with suppress(FileNotFoundError):
            jobs += old_history.decode_journal(self._old_journal.read_bytes())
        found = Totals(scopes)
        for job in {job.id: job for job in jobs}.values():
            found.add_job(job, job.ref.startswith(BRANCH_PREFIX))
        self.jobs.add(jobs)
        self._changed = bool(data or jobs)
        return found

    def _write(self, found: Totals) -> None:
        try:
            if data := totals.encode(found, self._max_file_bytes):
                self._draft.write_bytes(data)
                self._draft.replace(self._path)
            else:
                self._path.unlink(missing_ok=True)
            self._old_journal.unlink(missing_ok=True)
        finally:
            self._draft.unlink(missing_ok=True)
