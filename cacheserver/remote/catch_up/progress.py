"""How far a replica has come in reading the bucket since its start."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Iterable, Iterator

from cacheserver.model import limits
from cacheserver.model.records import Pack
from cacheserver.remote import names
from cacheserver.remote.catch_up.mapped_records import MappedRecords

QUIET_SECONDS = 1  # After a lookup, the filling of the index waits this long for the next.
_LONGEST_REST = 1  # Then it takes one step all the same.


class CatchUp:
    """A pack is awaited if the first listing showed it, the key map does not cover it, and it is unread."""

    def __init__(self) -> None:
        self.mapped: MappedRecords | None = None
        self.has_listed_news = False
        self.unconfirmed: set[int] = set()  # Packs that an earlier run knew, and that may have gone since.
        self.over = asyncio.Event()
        self._awaited: dict[int, str] = {}  # The project of each.
        self._awaited_by_project: Counter[str] = Counter()
        self._opened = asyncio.Event()
        self._opening_until = 0.0
        self._asked_at = 0.0

    @property
    def can_serve(self) -> bool:
        """Whether every entry can be found."""
        return self.over.is_set() or (bool(self.mapped) and self.has_listed_news and not self._awaited)

    def covers(self, pack: Pack) -> bool:
        return self.mapped is not None and self.mapped.covers(pack.name)

    def awaits(self, project: str) -> bool:
        return self._awaited_by_project[project] > 0

    # For requests

    async def wait_for_opening(self) -> None:
        """A request that comes just before the replica can serve waits for that, though not for long."""
        if not self._opened.is_set() and (left := self._opening_until - time.monotonic()) > 0:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._opened.wait(), left)

    def note_lookup(self) -> None:
        self._asked_at = time.monotonic()

    # For the follower

    @contextlib.contextmanager
    def opening(self) -> Iterator[None]:
        """Around each round of following. The first is the one that requests wait for."""
        self._opening_until = self._opening_until or time.monotonic() + limits.WAIT_SECONDS
        try:
            yield
        finally:
            self._opened.set()

    def expect(self, unread: Iterable[Pack]) -> None:
        """Takes the packs that a listing has left unread. After the first, they are news like any other."""
        if not self.has_listed_news:
            self.has_listed_news = True
            for pack in unread:
                if not self.covers(pack) and (name := names.parse_pack(pack.name)):
                    self._awaited[pack.id] = name.project
            self._awaited_by_project.update(self._awaited.values())
            self._open_if_none_is_awaited()

    def stop_awaiting(self, pack_id: int) -> None:
        if project := self._awaited.pop(pack_id, None):
            self._awaited_by_project[project] -= 1
            self._open_if_none_is_awaited()

    async def give_way(self) -> None:
        """Filling the index takes a whole core, so it rests while builds are being served without it."""
        deadline = time.monotonic() + _LONGEST_REST
        while self.mapped and (now := time.monotonic()) < deadline:
            if not self._awaited and now - self._asked_at >= QUIET_SECONDS:
                return
            await asyncio.sleep(0.05)

    async def end(self) -> None:
        """The index has caught up."""
        self.over.set()
        self._opened.set()
        self.unconfirmed = set()
        mapped, self.mapped = self.mapped, None
        if mapped:
            await mapped.close()

    def _open_if_none_is_awaited(self) -> None:
        if not self._awaited:
            self.note_lookup()  # The first are about to come.
            self._opened.set()
