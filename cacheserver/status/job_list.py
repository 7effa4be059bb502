"""The recent jobs: compressed in memory, and on disk as one file each, which is written once."""

import asyncio
import contextlib
import logging
from collections import defaultdict, deque
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

from cacheserver.model.threads import in_thread
from cacheserver.status import stored
from cacheserver.status.jobs import JOB_ID, Job

log = logging.getLogger(__name__)

MAX_JOBS = 1000
MAX_BYTES = 8 << 20

_HEADER = b"CSJOB\x01"
_BLOCK = 4096
_FOLDER_BYTES_PER_FILE = 64


class KeptJob(NamedTuple):
    brief: Job  # Without its details.
    data: bytes

    @classmethod
    def of(cls, job: Job) -> Self:
        return cls(job.without_details(), stored.encode(_HEADER, job))

    def whole(self) -> Job:
        return stored.decode(_HEADER, self.data, Job)

    @property
    def room(self) -> int:
        return -(-len(self.data) // _BLOCK) * _BLOCK + _FOLDER_BYTES_PER_FILE


class JobList:
    def __init__(self, folder: Path, max_disk_bytes: int) -> None:
        self._folder = folder
        self._disk_room = max_disk_bytes - _BLOCK  # The folder has one of its own.
        self._on_disk: set[str] = set()
        self._saving = asyncio.Lock()
        self._is_saved = self._is_failing = False
        self.kept: list[KeptJob] = []  # Oldest first. It is replaced, and never changed.
        self._add(self._read_files())

    def find(self, job_id: str) -> KeptJob | None:
        return next((each for each in self.kept if each.brief.id == job_id), None)

    def add(self, jobs: Iterable[Job]) -> None:
        self._add(map(KeptJob.of, jobs))

    async def save(self) -> bool:
        """Writes the new jobs and deletes the dropped ones. Says whether that worked."""
        async with self._saving:
            if not self._is_saved:
                kept = self.kept
                await in_thread(partial(self._try_to_write, kept))
                self._is_saved = kept is self.kept and not self._is_failing
            return not self._is_failing

    def _add(self, jobs: Iterable[KeptJob]) -> None:
        known = {each.brief.id for each in self.kept}
        if new := {each.brief.id: each for each in jobs if each.brief.id not in known}:
            everything = sorted([*self.kept, *new.values()], key=lambda each: each.brief.ended_at)
            self.kept, self._is_saved = _retained(everything, MAX_BYTES), False

    def _read_files(self) -> list[KeptJob]:
        jobs = []
        for path in self._folder.glob("*"):
            if JOB_ID.fullmatch(path.name):
                try:
                    data = path.read_bytes()
                    jobs.append(KeptJob(stored.decode(_HEADER, data, Job).without_details(), data))
                    self._on_disk.add(path.name)
                except (OSError, ValueError):  # A full disk or a power cut has left half of it.
                    with contextlib.suppress(OSError):
                        path.unlink()
        return jobs

    def _try_to_write(self, kept: list[KeptJob]) -> None:
        try:
            self._write({each.brief.id: each.data for each in _retained(kept, self._disk_room)})
            self._is_failing = False
        except OSError as error:
            if not self._is_failing:
                log.warning("cannot save the status page's jobs, and will keep trying: %s", error)
            self._is_failing = True

    def _write(self, wanted: dict[str, bytes]) -> None:
        for name in self._on_disk - wanted.keys():
            (self._folder / name).unlink(missing_ok=True)
            self._on_disk.remove(name)
        for name in wanted.keys() - self._on_disk:
            self._folder.mkdir(exist_ok=True)
            try:
                (self._folder / name).write_bytes(wanted[name])
            except OSError:
                (self._folder / name).unlink(missing_ok=True)
                raise
            self._on_disk.add(name)


def _retained(jobs: list[KeptJob], max_bytes: int) -> list[KeptJob]:
    """While there are too many, the project that takes the most room loses its oldest.

    A project's read-only jobs count as a project of their own, since anyone may be able to report those.
    """
    groups: dict[tuple[str, bool], deque[KeptJob]] = defaultdict(deque)
    rooms: dict[tuple[str, bool], int] = defaultdict(int)
    for each in jobs:
        group = each.brief.project, each.brief.read_only
        groups[group].append(each)
        rooms[group] += each.room
    dropped: set[str] = set()
    excess = sum(rooms.values()) - max(max_bytes, 0)
    while excess > 0 or len(jobs) - len(dropped) > MAX_JOBS:
        largest = max(rooms, key=lambda group: (rooms[group], group))
        oldest = groups[largest].popleft()
        dropped.add(oldest.brief.id)
        rooms[largest] -= oldest.room
        excess -= oldest.room
    return [each for each in jobs if each.brief.id not in dropped]
