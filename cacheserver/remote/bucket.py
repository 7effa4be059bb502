"""The bucket as one replica sees it: its clock and its health."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from cacheserver.local.store import LocalStore
from cacheserver.model.errors import RequestError
from cacheserver.model.records import MAX_SKEW, Pack, PackState, Table
from cacheserver.remote import codec, names
from cacheserver.remote.objects import ObjectInfo, ObjectStore, StoreError
from cacheserver.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

FULL_LISTING_SECONDS = 600
# An object is named when its upload starts, by a clock that may be behind ours by twice the allowed skew.
LOOK_BACK_SECONDS = 2 * MAX_SKEW + 120

_TAIL_SIZE = 128 << 10  # Enough for nearly every pack's index, so that reading one is one request.


async def read_table(objects: ObjectStore, name: str, size: int) -> Table | None:
    """A pack's index, or None if the pack is gone. Raises FormatError."""
    wanted = min(size, _TAIL_SIZE)
    tail = await objects.get(name, size - wanted, wanted)
    if tail is not None and wanted < (needed := codec.sealed_size(tail)) <= size:
        tail = await objects.get(name, size - needed, needed)
    if tail is None:
        return None
    table = await asyncio.to_thread(codec.decode_table, tail, names.pack_id(name))
    parsed = names.parse_pack(name)
    if not parsed or any(scope.project != parsed.project for scope in table.scopes.values()):
        raise codec.FormatError("it holds records of another project than its name says")
    return table


def unread_pack(info: ObjectInfo) -> Pack:
    return Pack(names.pack_id(info.name), info.name, info.size, info.modified, PackState.UNREAD)


class Bucket:
    def __init__(
        self, objects: ObjectStore, store: LocalStore, metrics: Metrics, clock: Callable[[], float]
    ) -> None:
        self.objects = objects
        self.store = store
        self.metrics = metrics
        self._clock = clock
        self._problems: dict[str, str] = {}

    @property
    def clock_is_off(self) -> bool:
        return abs(self.objects.skew) > MAX_SKEW

    def now(self) -> float:
        """Our time, or S3's when ours is far off: a version from the future would outlive a purge."""
        return self._clock() + (self.objects.skew if self.clock_is_off else 0)

    @property
    def problem(self) -> str | None:
        return next(iter(self._problems.values()), None)

    def is_failing(self, activity: str) -> bool:
        return activity in self._problems

    async def attempt(self, activity: str, work: Callable[[], Awaitable[object]]) -> object:
        """Runs one round of background work, and keeps the story of its failures short."""
        try:
            result = await work()
        except (StoreError, RequestError) as error:
            if isinstance(error, RequestError):
                self.metrics.error(error.cause)
            self._problems[activity] = str(error)
            log.warning("%s: %s; trying again", activity, error, extra={"cause": activity})
            return None
        except Exception as error:
            self._problems[activity] = f"{activity} failed ({type(error).__name__}): the log has the cause"
            raise
        if self._problems.pop(activity, None):
            log.debug("%s works again", activity)
        return result
