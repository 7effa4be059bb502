"""The bucket as one replica sees it: its clock, its health, and the packs that the index knows."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable

from cacheserver.local.index import SCOPE, Pack, PackState
from cacheserver.local.store import LocalStore
from cacheserver.model.records import MAX_SKEW
from cacheserver.remote import codec, names
from cacheserver.remote.objects import ObjectInfo, ObjectStore, StoreError
from cacheserver.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

_TAIL_SIZE = 128 << 10  # Enough for nearly every pack's index, so that reading one is one request.


async def read_table(objects: ObjectStore, name: str, size: int) -> codec.Table | None:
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

    async def attempt(self, activity: str, work: Callable[[], Awaitable[object]]) -> object:
        """Runs one round of background work, and keeps the story of its failures short."""
        try:
            result = await work()
        except StoreError as error:
            self._problems[activity] = str(error)
            log.warning("%s: %s; trying again", activity, error, extra={"cause": activity})
            return None
        if self._problems.pop(activity, None):
            log.debug("%s works again", activity)
        return result

    async def packs(self) -> AsyncIterator[Pack]:
        after = 0
        while page := self.store.index.packs_after(after, 500):
            for pack in page:
                yield pack
            after = page[-1].id
            await asyncio.sleep(0)

    async def learn(self, objects: list[ObjectInfo]) -> list[Pack]:
        """Notes the packs that are new to the index, as unread."""
        index, new = self.store.index, []
        for name, size, modified in objects:
            if not index.pack(pack_id := names.pack_id(name)):
                new.append(Pack(pack_id, name, size, modified, PackState.UNREAD))
        for start in range(0, len(new), step := self.store.database.batch_rows):
            await self.store.database.turn()
            with self.store.disk.change():
                for pack in new[start : start + step]:
                    index.add_pack(pack)
        return new

    async def add_rows(self, table: codec.Table, *, ordered: bool = False) -> None:
        """Rows that are `ordered` lie side by side in the index, so many fit one transaction."""
        step = self.store.database.batch_rows * (5 if ordered else 1)
        for start in range(0, len(table.rows), step):
            rows = table.rows[start : start + step]
            await self.store.disk.claim(0, long_lived=True)
            await self.store.database.turn()
            with self.store.disk.change():
                for scope_id in {row[SCOPE] for row in rows}:
                    self.store.index.add_scope(scope_id, table.scopes[scope_id])
                self.store.index.add_rows(rows)
            await asyncio.sleep(0)

    async def mark(self, pack_ids: list[int], state: PackState | None) -> None:
        """Sets the state of packs. None: they are gone."""
        for start in range(0, len(pack_ids), step := self.store.database.batch_rows):
            await self.store.database.turn()
            with self.store.disk.change():
                self.store.index.set_pack_state(pack_ids[start : start + step], state)
            self.store.needs_sweep |= state != PackState.LIVE
