"""This replica's traffic over time and its recent jobs, kept across restarts in one small file."""

import asyncio
import logging
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from cacheserver.model.records import Kind
from cacheserver.model.uses import Chain, Use
from cacheserver.protocol.scopes import Scope
from cacheserver.status.jobs import Job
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
        self._table, self._jobs = self._load()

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

    def add_job(self, job: Job) -> None:
        """When there are too many, the project with the most loses its oldest."""
        self._changed = True
        self._jobs.append(job)
        if len(self._jobs) > MAX_JOBS:
            [(busiest, _)] = Counter(job.project for job in self._jobs).most_common(1)
            self._jobs.remove(next(job for job in self._jobs if job.project == busiest))

    def snapshot(self) -> Snapshot:
        """A copy that another thread may read and change."""
        self._settle()
        return Snapshot({scope: series.copy() for scope, series in self._table.items()}, list(self._jobs))

    async def save(self) -> None:
        if not self._changed:
            return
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

    def _counts(self, now: float, chain: Chain) -> list[int]:
        if not 0 <= now - self._minute < 60:
            self._settle()
            self._minute = now // 60 * 60
        scope = chain.scopes[0]
        counts = self._pending.get(scope)
        if counts is None:
            if len(self._pending) >= _MAX_PENDING:
                self._settle()
            if scope not in self._table:
                self._table[scope] = Series(chain.long_lived[0])
            counts = self._pending[scope] = [0, 0, 0]
        self._changed = True
        return counts

    def _settle(self) -> None:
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
