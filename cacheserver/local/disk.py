"""Which blobs are on disk: the size limit, room for uploads, and eviction."""

import asyncio
import contextlib
import shutil
import sqlite3
from collections.abc import AsyncIterator, Callable, Container, Iterable, Iterator, Sequence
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
from cacheserver.model.limits import SMALL_ENTRY_SIZE, WAIT_SECONDS
from cacheserver.model.records import UNPUBLISHED, Content, PackState, Record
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
    def __init__(
        self,
        directory: DataDirectory,
        database: Database,
        index: Index,
        settings: Settings,
        metrics: Metrics,
        clock: Callable[[], float],
    ) -> None:
        self._directory = directory
        self._database = database
        self._index = index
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
        self.residents = Residents(evictor, self._index, directory.eviction)
        self._reserve = budget.reserve(settings)
        self._incoming = [0, 0]  # Short-lived and long-lived.
        self._after_commit: list[Callable[[], object]] = []
        self._after_rollback: list[Callable[[], object]] = []
        self._freeing: set[asyncio.Future[None]] = set()
        self._others = 0
        self.measure()

    @property
    def used(self) -> int:
        """What is on disk or on its way, without the room that is only kept free."""
        blobs, room, *_ = self._index.totals()
        return (
            room
            + blobs * budget.STATE_BYTES_PER_BLOB
            + self._database.size
            + self._others
            + sum(self._incoming)
        )

    def measure(self) -> None:
        self._others = self.files.folder_size() + size_on_disk(self._directory.damaged_index)
        if shutil.disk_usage(self._directory.root).free < _NEARLY_FULL:
            self._give_way()
            return
        if self._database.is_makeshift:
            self._database.reopen()
            self._index.use(self._database.connection)
        if self._ceiling is not None:
            self._set_ceiling(max(self._ceiling, self._what_fits()))

    async def claim(self, room: int, long_lived: bool) -> None:
        """Makes room, and holds it until `release`."""
        if not long_lived and self._incoming[0] + room > self._short_limit:
            raise UnavailableError(
                f"uploads from short-lived refs may hold {format_size(self._short_limit)} of the disk",
                "share",
            )
        self._incoming[long_lived] += room
        try:
            if self._excess() > 0:
                await self._make_room(long_lived)
            if self._freeing:
                await asyncio.wait(self._freeing)
        except BaseException:
            self.release(room, long_lived)
            raise

    def release(self, room: int, long_lived: bool) -> None:
        self._incoming[long_lived] -= room

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Turns the file system's ways of saying that it is full into one error."""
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
        """Runs `work` in a transaction, in which it may call `keep`, `drop` and `forget`."""
        await self._database.turn()
        with self._transaction():
            return work()

    async def change_each(
        self, items: Sequence[T], work: Callable[[Sequence[T]], object], step: int = 0
    ) -> None:
        """A transaction for each `step` items, so that other requests get their turns."""
        step = step or self._database.batch_rows
        for start in range(0, len(items), step):
            await self.change(partial(work, items[start : start + step]))
            await asyncio.sleep(0)

    @contextlib.asynccontextmanager
    async def adopting(self, content: Content, source: Path) -> AsyncIterator[None]:
        """Moves a file into place. It stays only if a `keep` commits meanwhile."""
        try:
            with self.files.arriving(content.digest):
                with self.writing():
                    await self.files.adopt(content.digest, source)
                yield
        finally:
            self._remove_unless_named(content.digest, content.blob_size)

    def keep(self, content: Content, blob: bytes | None, compile_ms: int, traits: int) -> bool:
        """Puts a blob on disk, in room that has been claimed, and says whether it is new.

        Without `blob`, its file is already there, from `adopting`.
        """
        digest, now = content.digest, self._clock()
        slot = self._index.slot_of(digest)
        if slot is None:
            self._after_rollback.append(lambda: self._remove_unless_named(digest, content.blob_size))
        # A copy that is there already may be damaged.
        if blob is not None and (slot is None or not self.files.holds(digest, blob)):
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
            room = self._index.blob(slot).room
            self._index.remove_blob(slot)
            self._after_commit.append(lambda: self.residents.remove(slot))
            self._after_commit.append(lambda: self._remove_unless_named(digest, room))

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
        self._after_commit, self._after_rollback = [], []
        try:
            with self.writing(), self._database.transaction():
                yield
        except BaseException:
            for undo in self._after_rollback:
                undo()
            raise
        for effect in self._after_commit:
            effect()

    def _excess(self) -> int:
        limit = self._size - self._reserve
        return self.used - (limit if self._ceiling is None else min(limit, self._ceiling))

    async def _make_room(self, long_lived: bool) -> None:
        await self._wait_for_policy()
        await self._database.turn()
        searches = 0
        while (excess := self._excess()) > 0:
            victims = self._choose_victims(excess, long_lived)
            searches = 0 if victims else searches + 1
            if searches == _MAX_SEARCHES:
                raise UnavailableError(_NO_ROOM, "no_room")
            if victims:
                self._evict(victims)
            if len(victims) in (0, _VICTIMS_PER_STEP):
                await (asyncio.wait(self._freeing) if self._freeing else asyncio.sleep(0))
            await self._database.turn()

    def _choose_victims(self, excess: int, long_lived: bool) -> list[Blob]:
        now, victims, totals = self._clock(), list[Blob](), self._index.totals()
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
                    self._index.remove_blob(blob.slot)
        except BaseException:
            for blob in victims:
                self.residents.add(blob.slot, blob.room, blob.compile_ms, blob.traits, blob.stored_at)
            raise
        self._remove_soon([blob.digest for blob in victims])
        self._metrics.evicted_bytes.inc(sum(blob.room for blob in victims))
        self._metrics.evictions.inc(len(victims))

    def _remove_unless_named(self, digest: bytes, room: int) -> None:
        """One transaction may drop a blob and then keep it again."""
        if self._index.slot_of(digest) is None:
            if room <= SMALL_ENTRY_SIZE:
                self.files.remove(digest)
            else:
                self._remove_soon([digest])

    def _remove_soon(self, digests: list[bytes]) -> None:
        """A claim waits for this, so the room is not used before it is free."""
        self._freeing.add(removal := self.files.remove_soon(digests))
        removal.add_done_callback(self._freeing.discard)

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
