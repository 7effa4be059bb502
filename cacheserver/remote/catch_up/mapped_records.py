"""Finds a key's newest record through a key map: first its pack, and then its row in the pack's table.

Lookups that need the same object share one read, which goes on when they have given up.
"""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from cacheserver.model import limits
from cacheserver.model.records import Record, Row, from_row
from cacheserver.model.threads import cancel_all
from cacheserver.remote import codec
from cacheserver.remote.bucket import Bucket, read_table, unread_pack
from cacheserver.remote.catch_up import key_map_codec
from cacheserver.remote.catch_up.key_map_codec import Head, Part
from cacheserver.remote.objects import ObjectInfo, StoreError, persist
from cacheserver.remote.packs import fetcher

log = logging.getLogger(__name__)

K = TypeVar("K")
T = TypeVar("T")

_MAX_PARTS = 72  # 126 MB, for 18 million keys.
_MAX_ROWS = 40_000  # Of packs' tables. About 700 bytes each.
_MAX_ANSWERS = 20_000
_MAX_READS = 512
_PARTS_AHEAD, _TABLES_AT_ONCE = 6, 32
_SILENT_IN_AN_OUTAGE = 2  # Reads.

_Rows = dict[tuple[bytes, str], Row]


class LostError(Exception):
    """An object that a lookup needs is gone or damaged."""


class _Kept(Generic[K, T]):
    """What was used last, up to a total weight."""

    def __init__(self, limit: int, weigh: Callable[[T], int] = lambda _: 1) -> None:
        self._room = limit
        self._weigh = weigh
        self._values: OrderedDict[K, T] = OrderedDict()

    def get(self, name: K) -> T | None:
        if name in self._values:
            self._values.move_to_end(name)
        return self._values.get(name)

    def add(self, name: K, value: T) -> T:
        if name not in self._values:
            self._values[name] = value
            self._room -= self._weigh(value)
        while self._room < 0:
            self._room += self._weigh(self._values.popitem(last=False)[1])
        return value


class _Read(NamedTuple):
    task: asyncio.Task[Any]
    started: float


class MappedRecords:
    def __init__(self, bucket: Bucket, folder: str, head: Head) -> None:
        self.head = head
        self._bucket = bucket
        self._folder = folder
        self._covered = {pack.name for pack in head.packs} - {pack.name for pack in head.left_out}
        self._parts: _Kept[int, Part] = _Kept(_MAX_PARTS)
        self._tables: _Kept[str, _Rows] = _Kept(_MAX_ROWS, lambda rows: len(rows) + 1)
        self._answers: _Kept[tuple[bytes, str], Record] = _Kept(_MAX_ANSWERS)
        self._reads: dict[str, _Read] = {}  # By the object's name.
        self._lost: set[str] = set()  # Objects that are gone or damaged.
        self._silent: set[str] = set()  # Objects that were waited for in vain since the last answer.
        self._table_reads = asyncio.Semaphore(_TABLES_AT_ONCE)
        # A build's keys are spread over all parts of their scope, so waiting to be asked would gain little.
        self._ahead = iter(range(len(head.firsts) if len(head.firsts) <= _MAX_PARTS else 0))
        for _ in range(_PARTS_AHEAD):
            self._read_ahead()

    def covers(self, pack_name: str) -> bool:
        return pack_name in self._covered

    async def newest(self, scope_id: bytes, key: str, deadline: float) -> Record | None:
        """The key's highest record in the map's packs. Raises LostError, or StoreError by the deadline.

        The record's pack is then in the index, read or not, until it is found to have left the bucket.
        """
        if record := self._answers.get((scope_id, key)):
            return record
        if (number := self.head.part_of(scope_id, key)) is None:
            return None
        part = self._parts.get(number)
        if part is None:
            part = await self._wait(f"{self._folder}{number}", partial(self._read_part, number), deadline)
        try:
            packs = self.head.packs_of(part, scope_id, key)
        except codec.FormatError:
            raise LostError(f"{self._folder}{number}") from None
        records = []
        for pack in packs:
            rows = self._tables.get(pack.name)
            if rows is None:
                rows = await self._wait(pack.name, partial(self._read_table, pack), deadline)
            if row := rows.get((scope_id, key)):
                records.append(from_row(row))
        if not records:
            return None
        return self._answers.add((scope_id, key), max(records, key=lambda record: record.precedence))

    async def close(self) -> None:
        self._ahead = iter(())
        await cancel_all(read.task for read in self._reads.values())

    # Waiting

    async def _wait(self, name: str, work: Callable[[], Awaitable[T]], deadline: float) -> T:
        """A read that has been silent for long holds up no further lookup."""
        if name in self._lost:
            raise LostError(name)
        read, now = self._start(name, work), time.monotonic()
        is_outage = len(self._silent) >= _SILENT_IN_AN_OUTAGE
        limit = fetcher.OUTAGE_WAIT_SECONDS if is_outage else limits.WAIT_SECONDS
        await asyncio.wait([read.task], timeout=max(min(deadline, read.started + limit) - now, 0))
        if not read.task.done() or read.task.cancelled():
            self._silent.add(name)
            raise StoreError("S3 did not answer in time")
        result: T = read.task.result()
        return result

    def _start(self, name: str, work: Callable[[], Awaitable[object]]) -> _Read:
        def finish(task: asyncio.Task[object]) -> None:
            del self._reads[name]
            if not task.cancelled() and not task.exception():
                self._silent.clear()

        if name not in self._reads:
            if len(self._reads) >= _MAX_READS:
                raise StoreError("too many lookups are waiting for S3")
            self._reads[name] = _Read(asyncio.create_task(persist(work, attempts=2)), time.monotonic())
            self._reads[name].task.add_done_callback(finish)
        return self._reads[name]

    def _read_ahead(self) -> None:
        for number in self._ahead:
            if self._parts.get(number) is None and len(self._reads) < _MAX_READS:
                read = self._start(f"{self._folder}{number}", partial(self._read_part, number))
                read.task.add_done_callback(lambda _: self._read_ahead())
                return

    # Reading

    async def _read_part(self, number: int) -> Part:
        name = f"{self._folder}{number}"
        data = await self._bucket.objects.get(name)
        try:
            return self._parts.add(number, await asyncio.to_thread(key_map_codec.decode_part, data or b""))
        except codec.FormatError as error:
            log.warning("%s is damaged or gone, so its keys miss until the index is read: %s", name, error)
            self._bucket.metrics.error("corrupt_checkpoint")
            raise self._lose(name) from None

    async def _read_table(self, pack: ObjectInfo) -> _Rows:
        try:
            async with self._table_reads:
                table = await read_table(self._bucket.objects, pack.name, pack.size)
        except codec.FormatError:
            table = None  # The follower reports it, if it comes to read the pack.
        if table is None:
            raise self._lose(pack.name)
        await self._bucket.store.catalog.learn([unread_pack(pack)])
        rows = sorted(table.rows, key=lambda row: (row.version, row.digest, row.envelope))
        return self._tables.add(pack.name, {(row.scope_id, row.key): row for row in rows})

    def _lose(self, name: str) -> LostError:
        self._lost.add(name)
        return LostError(name)
