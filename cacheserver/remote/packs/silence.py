"""Keeps a pack that does not answer from taking the places and threads that other packs' fetches need.

One build's entries lie together, so many reads come for one pack at once.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from cacheserver.model import limits
from cacheserver.remote.objects import StoreError

MAX_UNANSWERED = 8


@dataclass
class _Unanswered:
    """The fetches that have begun since a pack last answered."""

    count: int = 0
    last_began_at: float = 0
    over: asyncio.Event = field(default_factory=asyncio.Event)

    def allows_another(self) -> bool:
        """Now and then it allows one more, since only those connections may be dead."""
        return self.count < MAX_UNANSWERED or time.monotonic() - self.last_began_at > limits.WAIT_SECONDS


class SilentPacks:
    def __init__(self) -> None:
        self._unanswered: dict[int, _Unanswered] = {}

    @contextlib.asynccontextmanager
    async def admit(self, pack_id: int) -> AsyncIterator[None]:
        """Around a fetch. Raises StoreError if the pack stays silent."""
        unanswered = await self._wait_for_room(pack_id)
        unanswered.count += 1
        unanswered.last_began_at = time.monotonic()
        try:
            yield
        finally:
            unanswered.count -= 1
            if not unanswered.count and not unanswered.over.is_set():  # All have failed.
                self.note_answer(pack_id)

    def note_answer(self, pack_id: int) -> None:
        if unanswered := self._unanswered.pop(pack_id, None):
            unanswered.over.set()

    async def _wait_for_room(self, pack_id: int) -> _Unanswered:
        while True:
            unanswered = self._unanswered.setdefault(pack_id, _Unanswered())
            if unanswered.allows_another():
                return unanswered
            try:
                await asyncio.wait_for(unanswered.over.wait(), limits.WAIT_SECONDS)
            except TimeoutError:
                if not unanswered.allows_another():
                    raise StoreError("S3 does not answer for its pack") from None
