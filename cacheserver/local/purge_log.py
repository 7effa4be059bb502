"""The purges that this replica knows."""

import contextlib
from collections.abc import Callable, Mapping
from functools import partial

from cacheserver.local.database import Database
from cacheserver.local.disk import Disk
from cacheserver.model.errors import DiskFullError, UnavailableError
from cacheserver.model.recent import EVERYTHING, Fact
from cacheserver.model.records import Purge, Purges


class PurgeLog:
    """A purge holds from the moment it is added, even when the disk has no room to save it."""

    def __init__(self, database: Database, disk: Disk, *, is_complete: bool) -> None:
        self._index = database.index
        self._disk = disk
        saved = database.wait_for(self._index.purges)
        self._names = set(saved)
        self._unsaved: dict[str, Purge] = {}
        self.rules = Purges(saved.values())
        self._is_complete = is_complete
        self.on_change: Callable[[set[Fact]], None] = lambda _: None
        # By project, the highest version that a purge may hide which is listed but cannot be read.
        self.doubts: Mapping[str, int] = {}

    @property
    def is_complete(self) -> bool:
        """Until the bucket's purges have been listed, a record from elsewhere may be one that they hide."""
        return self._is_complete

    @is_complete.setter
    def is_complete(self, is_complete: bool) -> None:
        if is_complete != self._is_complete:
            self._is_complete = is_complete
            self.on_change({EVERYTHING})

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def __len__(self) -> int:
        return len(self._names)

    def next_horizon(self, project: str, now: float) -> int:
        return max(self.rules.next_horizon(now), self.doubts.get(project, 0) + 1)

    def add(self, name: str, purge: Purge) -> None:
        if name not in self._names:
            self._names.add(name)
            self._unsaved[name] = purge
            self.rules.add(purge)
            self.on_change({EVERYTHING})

    def set_doubts(self, doubts: Mapping[str, int]) -> None:
        if doubts != self.doubts:
            self.doubts = doubts
            self.on_change({EVERYTHING})

    async def save(self) -> None:
        for name, purge in list(self._unsaved.items()):
            write = partial(self._index.add_purge, name, purge)
            try:
                await self._disk.change(write)
            except DiskFullError:
                with contextlib.suppress(UnavailableError):
                    await self._disk.reserve(0, long_lived=True)  # Evicts, if that can help.
                await self._disk.change(write)
            self._unsaved.pop(name, None)
