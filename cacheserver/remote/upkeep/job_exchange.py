"""Shares the reports of finished jobs through the bucket, so that every replica lists the same ones.

A replica uploads each job that it keeps and has not seen in the bucket, and deletes each object none of
whose jobs it keeps. All replicas keep by one rule, so the bucket holds about as many jobs as one of them.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from cacheserver.model.threads import cancel_all
from cacheserver.remote import codec, names
from cacheserver.remote.bucket import FULL_LISTING_SECONDS, LOOK_BACK_SECONDS, Bucket
from cacheserver.remote.objects import ObjectInfo, pages
from cacheserver.status.job_list import JobList, KeptJob
from cacheserver.status.jobs import Job, restore_job

log = logging.getLogger(__name__)

_ACTIVITY = "sharing jobs"
_READ_SECONDS = 60  # While nobody looks at the status page.
_FRESH_SECONDS = 1
_VIEWER_SECONDS = 1  # The longest that the status page waits for the bucket.
_AT_ONCE = 8
_JOBS_PER_OBJECT = 50


class _Shared(NamedTuple):
    modified: float
    job_ids: frozenset[str]


class JobExchange:
    def __init__(self, bucket: Bucket, jobs: JobList, ttl: float) -> None:
        self._bucket = bucket
        self._jobs = jobs
        self._ttl = ttl
        self._objects: dict[str, _Shared] = {}
        self._listed_at: float | None = None
        self._listed_fully_at = 0.0
        self._tried_at: float | None = None
        self._news = self._news_tried = 0
        self._busy = asyncio.Lock()
        self._refreshing: asyncio.Task[object] | None = None

    def note_new_job(self) -> None:
        self._news += 1

    async def tend(self) -> None:
        """A round of background work."""
        if self._tried_at is None or time.monotonic() - self._tried_at > _READ_SECONDS:
            await self._attempt(self.exchange)
        else:
            await self.flush()

    async def flush(self) -> None:
        """If this fails, the next exchange uploads the jobs."""
        if self._news != self._news_tried:
            news = self._news
            await self._attempt(self._upload if self._listed_at else self.exchange)
            self._news_tried = news

    async def refresh(self) -> None:
        """Waits a moment for the other replicas' latest jobs."""
        if self._tried_at is None or time.monotonic() - self._tried_at > _FRESH_SECONDS:
            if not self._refreshing or self._refreshing.done():
                self._refreshing = asyncio.create_task(self._attempt(self.exchange))
            await asyncio.wait([self._refreshing], timeout=_VIEWER_SECONDS)

    async def close(self) -> None:
        if self._refreshing:
            await cancel_all([self._refreshing])

    async def exchange(self) -> None:
        """An object that cannot be read or deleted holds up nothing else."""
        self._tried_at = time.monotonic()
        new, outcomes = await self._list(), []
        for start in range(0, len(new), _AT_ONCE):
            outcomes += await asyncio.gather(
                *map(self._read, new[start : start + _AT_ONCE]), return_exceptions=True
            )
        await self._upload()
        useless = self._useless()
        for start in range(0, len(useless), _AT_ONCE):
            deletes = map(self._delete, useless[start : start + _AT_ONCE])
            outcomes += await asyncio.gather(*deletes, return_exceptions=True)
        for outcome in filter(None, outcomes):
            raise outcome

    async def _attempt(self, work: Callable[[], Awaitable[None]]) -> object:
        async with self._busy:
            return await self._bucket.attempt(_ACTIVITY, work)

    async def _list(self) -> list[ObjectInfo]:
        """The objects that have not been read, newest first."""
        now = self._bucket.now()
        full = self._listed_at is None or abs(now - self._listed_fully_at) > FULL_LISTING_SECONDS
        after = "" if full else names.since(names.JOBS, min(self._listed_at or now, now) - LOOK_BACK_SECONDS)
        listed = {
            info.name: info
            async for page in pages(self._bucket.objects, names.JOBS, after)
            for info in page
            if names.is_jobs(info.name)
        }
        self._listed_at = now
        if full:
            self._listed_fully_at = now
            self._objects = {name: shared for name, shared in self._objects.items() if name in listed}
        return [info for name, info in reversed(listed.items()) if name not in self._objects]

    async def _read(self, info: ObjectInfo) -> None:
        if (data := await self._bucket.objects.get(info.name)) is None:
            return
        jobs: list[Job] = []
        try:
            jobs = await asyncio.to_thread(_unseal, data)
        except (codec.FormatError, ValueError, TypeError) as error:
            log.warning("%s is skipped: %s", info.name, error)
        self._jobs.add(jobs)
        self._objects[info.name] = _Shared(info.modified, frozenset(job.id for job in jobs))

    async def _upload(self) -> None:
        now = self._bucket.now()
        shared = {job_id for each in self._objects.values() for job_id in each.job_ids}
        new = [
            each
            for each in self._jobs.kept
            if each.brief.id not in shared and now - each.brief.ended_at < self._ttl
        ]
        for start in range(0, len(new), _JOBS_PER_OBJECT):
            some, name = new[start : start + _JOBS_PER_OBJECT], names.jobs_name(self._bucket.now())
            await self._bucket.objects.put(name, [await asyncio.to_thread(_seal, some)])
            self._objects[name] = _Shared(now, frozenset(each.brief.id for each in some))

    def _useless(self) -> list[str]:
        """One that could not be decoded may be a newer version's, and goes only with age."""
        kept, now = {each.brief.id for each in self._jobs.kept}, self._bucket.now()
        return [
            name
            for name, (modified, job_ids) in self._objects.items()
            if now - modified > self._ttl or (job_ids and kept.isdisjoint(job_ids))
        ]

    async def _delete(self, name: str) -> None:
        await self._bucket.objects.delete(name)
        del self._objects[name]


def _seal(jobs: list[KeptJob]) -> bytes:
    return codec.seal([each.whole().as_mapping() for each in jobs])


def _unseal(data: bytes) -> list[Job]:
    return list(map(restore_job, codec.unseal(data)))
