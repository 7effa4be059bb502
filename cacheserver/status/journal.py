"""The jobs since the history was last saved, so that a kill loses none: JSON, one to a line."""

import contextlib
import json
from pathlib import Path

from cacheserver.status.jobs import Job, restore_job

MAX_SIZE = 32 << 10  # It is part of the fixed room that `local.budget` reserves.


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> list[Job]:
        jobs = []
        with contextlib.suppress(OSError):
            for line in self._path.read_bytes().splitlines():
                with contextlib.suppress(ValueError):  # A full disk or a power cut has left half a line.
                    jobs.append(restore_job(json.loads(line)))
        return jobs

    def append(self, job: Job) -> bool:
        """Says whether there was room."""
        line = b"\n" + json.dumps(job.as_mapping()).encode()
        with contextlib.suppress(OSError), self._path.open("ab", buffering=0) as file:
            return file.tell() + len(line) <= MAX_SIZE and file.write(line) == len(line)
        return False

    def clear(self) -> None:
        with contextlib.suppress(OSError):
            self._path.unlink()
