"""Notices compiles that never reached the launcher, by the object files that they have left."""

from __future__ import annotations

import os
import re
import time
from collections import deque
from contextlib import suppress

_CMAKES_OWN = re.compile(r"CMakeFiles[/\\](?:\d|ShowIncludes)")  # It compiles these without a launcher.


def new_objects(folder: str, since: float, seconds: float) -> int:
    """How many it can find in so much time, the nearest first. A copy of an object counts once."""
    deadline, folders, found = time.monotonic() + seconds, deque([folder]), set()
    while folders and time.monotonic() < deadline:
        with suppress(OSError):
            for entry in os.scandir(folders.popleft()):
                if entry.name.endswith((".o", ".obj")):
                    if (status := entry.stat()).st_mtime >= since:
                        found.add((entry.name, status.st_size))
                elif entry.is_dir(follow_symlinks=False) and entry.name != ".git":
                    folders.extend([] if _CMAKES_OWN.search(entry.path) else [entry.path])
    return len(found)
