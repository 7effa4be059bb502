"""Which blobs are on disk: the size limit, room for uploads, and eviction."""

import asyncio
import contextlib
import shutil
import sqlite3
import threading
from collections.abc import Awaitable, Callable, Container, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from cacheserver.eviction.evictor import Evictor
from cacheserver.eviction.traits import SHARED
from cacheserver.local import budget
from cacheserver.local.blobs import BlobFiles
from cacheserver.local.database import Database, is_full
from cacheserver.local.directory import DataDirectory, size_on_disk
from cacheserver.local.index import Blob, Index, row_key
from cacheserver.local.residents import EvictedKeys, Residents
from cacheserver.model.errors import DiskFullError, UnavailableError
from cacheserver.model.limits import WAIT_SECONDS
from cacheserver.model.records import UNPUBLISHED, Content, PackState, Record
from cacheserver.model.threads import in_thread, to_its_end
from cacheserver.protocol.units import format_size
from cacheserver.settings.server import Settings
from cacheserver.telemetry.metrics import Metrics

T = TypeVar("T")

_NEARLY_FULL = 64 << 10  # Free bytes of the file system.
_WORTH_SHRINKING = 256 << 20
_VICTIMS_PER_STEP = 16
_MAX_SEARCHES = 100  # A search gives up after some hundreds of pinned blobs, and the next goes on from there.
_NO_ROOM = "no room within --disk-size: the index, uploads in flight and what waits for S3 take it all"


class _Pinned:
    """The slots of the blobs that are acknowledged, and not yet in the bucket."""

    def __init__(self, index: Index) -> None:
        self._index = index

    def __contains__(self, slot: object) -> bool:
        return isinstance(slot, int) and self._index.is_needed(self._index.blob(slot).digest)


class Disk:
    """Its coroutines are for the event loop. All that touches a blob's file runs on the index's thread."""

    def __init__(
        self,
        directory: DataDirectory,
        database: Database,
        settings: Settings,
        metrics: Metrics,
        clock: Callable[[], float],
    ) -> None:
        self._directory = directory
        self._database = database
        self._index = index = database.index
        self._metrics = metrics
        self._clock = clock
        self._size = settings.disk_size
        self._ceiling: int | None = None  # What fits the file system, once that has turned out to be less.
        self._lowest_ceiling = 0
        self._short_limit = settings.disk_size * settings.short_lived_share
        self._backed = settings.s3_url is not None
        self._pinned: Container[int] = _Pinned(index) if self._backed else ()
        self.files = BlobFiles(directory)
        self.files.create()
        self.evicted_keys = EvictedKeys()
        evictor = Evictor(
            settings.eviction, self._size, backed=self._backed, short_share=settings.short_lived_share
        )
        self.residents = Residents(evictor, database, directory.eviction)
        self._reserve = budget.reserve(settings)
        self._incoming = [0, 0]  # Short-lived and long-lived.
        self._counting = threading.Lock()  # For `_incoming`.
        self._after_commit: list[Callable[[], object]] = []
        self._after_rollback: list[Callable[[], object]] = []
        self._once_counted: list[Callable[[], object]] = []
        self._others = 0
        self.totals = database.wait_for(index.totals)  # As of the last transaction.
        database.wait_for(self._measure)

    @property
    def used(self) -> int:
        """What is on disk or on its way, without the room that is only kept free."""
        blobs, room, *_ = self.totals
        return (
            room
            + blobs * budget.STATE_BYTES_PER_BLOB
            + self._database.size
            + self._others
            + sum(self._incoming)
        )

    async def measure(self) -> None:
        await self._database.run(self._measure)

    def _measure(self) -> None:
        self._others = self.files.folder_size() + size_on_disk(self._directory.damaged_index)
        if shutil.disk_usage(self._directory.root).free < _NEARLY_FULL:
            self._give_way()
            return
        if self._database.is_makeshift:
            self._database.reopen()
        if self._ceiling is not None:
            self._set_ceiling(max(self._ceiling, self._what_fits()))

    async def reserve(self, room: int, long_lived: bool) -> None:
        """Makes room, and holds it until `release`."""
        if not long_lived and self._incoming[0] + room > self._short_limit:
            raise UnavailableError(
                f"uploads from short-lived refs may hold {format_size(self._short_limit)} of the disk",
                "share",
            )
        with self._counting:
            self._incoming[long_lived] += room
        try:
            if self._excess() > 0:
                await self._make_room(long_lived)
        except BaseException:
            self.release(room, long_lived)
            raise

    def release(self, room: int, long_lived: bool) -> None:
        with self._counting:
            self._incoming[long_lived] -= room

    async def write_in_thread(self, work: Callable[[], T]) -> T:
        """Runs work that writes a file of its own, beside the index's thread."""

        def guarded() -> T:
            with self.writing():
                return work()

        return await in_thread(guarded)

    async def finish_writing(self, work: Awaitable[None]) -> None:
        """The same for work that awaits its writes."""

        def fail(error: OSError) -> None:
            raise error

        try:
            await to_its_end(work)
        except OSError as error:
            await self.write_in_thread(partial(fail, error))

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Turns the file system's ways of saying that it is full into one error. Not for the event loop."""
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            if not is_full(error):
                raise
            self._give_way()
            self._database.merge_soon()
            raise DiskFullError(
                f"the file system under the data directory is full or failing ({error}); reads go on, and "
                "stores resume when there is room. Free some, or lower --disk-size"
            ) from error

    async def change(self, work: Callable[[], T]) -> T:
        """Runs `work` on the index's thread, in a transaction. It may call `keep`, `drop` and `forget`."""

        def transact() -> T:
            with self._transaction():
                return work()

        return await self._database.run(transact)

    async def change_each(
        self, items: Sequence[T], work: Callable[[Sequence[T]], object], step: int = 0
    ) -> None:
        """A transaction for each `step` items, so that stores get their turns."""
        step = step or self._database.batch_rows
        for start in range(0, len(items), step):
            await self.change(partial(work, items[start : start + step]))

    def once_counted(self, effect: Callable[[], object]) -> None:
        """Calls `effect` as soon as the present transaction has committed and shows in `used`."""
        self._once_counted.append(effect)

    def keep(self, content: Content, blob: bytes | Path, compile_ms: int, traits: int) -> bool:
        """Puts a blob on disk, in reserved room, and says whether it is new. A file is moved."""
        digest, now = content.digest, self._clock()
        slot = self._index.slot_of(digest)
        if slot is None:
            self._after_rollback.append(lambda: self.remove_unless_named(digest))
        # A copy that is there already may be damaged.
        if isinstance(blob, Path):
            self.files.adopt(digest, blob)
        elif slot is None or not self.files.holds(digest, blob):
            self.files.write(digest, blob)
        if slot is not None:
            self.residents.hit(slot, traits | SHARED, now)
            return False
        new_slot, room = self.residents.free_slot(), self.files.room(content.blob_size)
        self._index.add_blob(new_slot, digest, room, compile_ms, traits, now)
        self._after_commit.append(lambda: self.residents.add(new_slot, room, compile_ms, traits, now))
        return True

    def drop(self, digest: bytes) -> None:
        """Removes a blob, with the records that have no other copy of it."""
        self._index.remove_unpublished(digest)
        if (slot := self._index.slot_of(digest)) is not None:
            self._index.remove_blob(digest)
            self._after_commit.append(lambda: self.residents.remove(slot))
            # The same transaction may keep it again.
            self._after_commit.append(lambda: self.remove_unless_named(digest))

    def remove_unless_named(self, digest: bytes) -> None:
        """Removes a blob's file if the index does not have the blob."""
        if self._index.slot_of(digest) is None:
            self.files.remove(digest)

    def forget(self, records: Iterable[Record], *, purged: bool = False) -> None:
        """Removes rows. Without a bucket, a blob goes with the last row that names it."""
        for record in list(records):
            self._index.remove_rows([row_key(record)])
            if record.pack != UNPUBLISHED and not purged:  # Other replicas still want the row.
                self._index.set_pack_state([record.pack], PackState.PARTIAL, was=PackState.WHOLE)
            if not self._backed and not self._index.is_needed(record.content.digest):
                self.drop(record.content.digest)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        """The room of a blob that it removes counts as free only once the file is gone."""
        self._after_commit, self._after_rollback, self._once_counted = [], [], []
        try:
            with self.writing(), self._database.transaction():
                yield
                totals = self._index.totals()
        except BaseException:
            for undo in self._after_rollback:
                undo()
            raise
        for effect in self._after_commit:
            effect()
        self.totals = totals
        for effect in self._once_counted:
            effect()

    def _excess(self) -> int:
        limit = self._size - self._reserve
        return self.used - (limit if self._ceiling is None else min(limit, self._ceiling))

    async def _make_room(self, long_lived: bool) -> None:
        await self._wait_for_policy()
        vain_searches = 0
        while self._excess() > 0:
            has_helped = await self._database.run(partial(self._evict_some, long_lived))
            vain_searches = 0 if has_helped else vain_searches + 1
            if vain_searches == _MAX_SEARCHES:
                raise UnavailableError(_NO_ROOM, "no_room")

    def _evict_some(self, long_lived: bool) -> bool:
        """False if room is lacking and no victim was found."""
        if (excess := self._excess()) <= 0:
            return True
        if victims := self._choose_victims(excess, long_lived):
            self._evict(victims)
        return bool(victims)

    def _choose_victims(self, excess: int, long_lived: bool) -> list[Blob]:
        now, victims, totals = self._clock(), list[Blob](), self.totals
        # When nearly all is pinned, as on first being given a bucket, the search would be long and vain.
        if self._backed and totals.backlog >= 0.95 * totals.blob_room:
            raise UnavailableError(_NO_ROOM, "no_room")
        wanted = excess + budget.eviction_slack(min(self._size, self._ceiling or self._size))
        other_short_lived = 0 if long_lived else self._incoming[0] + totals.short_lived_rows
        while wanted > 0 and len(victims) < _VICTIMS_PER_STEP:
            if not (chosen := self.residents.evict(now, self._pinned, other_short_lived)):
                break
            slot, idle_seconds = chosen
            victims.append(self._index.blob(slot))
            wanted -= victims[-1].room
            self._metrics.eviction_age.observe(idle_seconds)
        return victims

    def _evict(self, victims: list[Blob]) -> None:
        try:
            if self._ceiling is not None:  # On a full file system the transaction itself needs the room.
                for blob in victims:
                    self.files.remove(blob.digest)
            with self._transaction():
                for blob in victims:
                    for scope_id, key in self._index.remove_unpublished(blob.digest):
                        self.evicted_keys.add(scope_id, key)
                    self._index.remove_blob(blob.digest)
                    self._after_commit.append(partial(self.files.remove, blob.digest))
        except BaseException:
            for blob in victims:
                self.residents.add(blob.slot, blob.room, blob.compile_ms, blob.traits, blob.stored_at)
            raise
        self._metrics.evicted_bytes.inc(sum(blob.room for blob in victims))
        self._metrics.evictions.inc(len(victims))

    async def _wait_for_policy(self) -> None:
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                await self.residents.loaded.wait()
        except TimeoutError:
            raise UnavailableError(
                "the disk is full, and the eviction policy is still loading", "no_room"
            ) from None

    def _give_way(self) -> None:
        """On a full file system, the cache shrinks until stores fit again.

        One that holds little cannot help, and none gives up more than half: what else fills the
        file system may go on taking whatever is freed.
        """
        if self.used >= min(shutil.disk_usage(self._directory.root).total // 8, _WORTH_SHRINKING):
            if self._ceiling is None:
                self._lowest_ceiling = self.used // 2
            self._set_ceiling(max(self._what_fits(), self._lowest_ceiling))

    def _set_ceiling(self, ceiling: int) -> None:
        self._ceiling = ceiling if ceiling < self._size - self._reserve else None
        self._database.fit_log_to(self._ceiling or self._size)

    def _what_fits(self) -> int:
        usage = shutil.disk_usage(self._directory.root)
        filled_it = 2 * self.used > usage.total  # Then --disk-size is too high.
        margin = min(self._reserve, usage.total // 4 if filled_it else self.used // 10)
        return self.used + usage.free - margin
