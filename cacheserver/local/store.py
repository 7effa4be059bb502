"""The disk tier's one door. It has its own threads and transactions, so callers know of neither."""

import asyncio
import errno
import logging
from collections.abc import AsyncIterator, Callable
from functools import partial
from io import BufferedReader
from typing import NamedTuple, TypeVar

from cacheserver.local import budget
from cacheserver.local.catalog import Catalog
from cacheserver.local.commits import Commits
from cacheserver.local.database import Database
from cacheserver.local.directory import DataDirectory
from cacheserver.local.disk import Disk
from cacheserver.local.index import row_key
from cacheserver.local.lookups import Lookups
from cacheserver.local.purge_log import PurgeLog
from cacheserver.local.spool import Spool
from cacheserver.local.sweep import Sweeper, all_pages, all_scopes
from cacheserver.model.errors import UnavailableError
from cacheserver.model.records import UNPUBLISHED, Content, Found, Kind, Purge, Record, to_row
from cacheserver.protocol.scopes import Scope
from cacheserver.protocol.units import format_size
from cacheserver.settings.server import Settings
from cacheserver.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

T = TypeVar("T")


class Written(NamedTuple):
    is_new: bool  # The blob was not on disk.
    replaced: bool  # The scope had the key.


class Usage(NamedTuple):
    disk_bytes: int
    index_bytes: int
    blobs: int


class LocalStore:
    """`catalog` has what the bucket's tier needs to know and tell, and `purges` the purges."""

    def __init__(self, settings: Settings, metrics: Metrics, clock: Callable[[], float]) -> None:
        self._settings = settings
        self._metrics = metrics
        self._backed = settings.s3_url is not None
        self.directory = DataDirectory(settings.data_dir)
        self._database = database = Database(self.directory, settings.disk_size)
        self._index = index = database.index
        self._disk = disk = Disk(self.directory, database, settings, metrics, clock)
        self._files = disk.files
        self._commits = Commits(database, disk)
        self.purges = PurgeLog(database, disk, is_complete=not self._backed)
        self._lookups = Lookups(database, self.purges)
        self.recall, self.look_up = self._lookups.recall, self._lookups.look_up
        self.watch = self._lookups.watchers.append  # Takes what to call with the facts that have changed.
        self._sweeper = Sweeper(database, index, disk, self.purges.rules, settings)
        self._swept_purges = len(self.purges)
        self.catalog = Catalog(database, index, disk, self._sweeper, settings.disk_size)
        self.read_cached = disk.files.read_cached
        self.note_hit = disk.residents.hit  # Takes a slot, traits and the time.
        self.was_evicted = disk.evicted_keys.take  # Takes a scope id and a key, and says so once.

    # Reading

    async def is_empty(self, scope_id: bytes) -> bool:
        return await self._database.read(lambda index: index.is_empty(scope_id))

    async def has_blob(self, digest: bytes) -> bool:
        return await self._database.read(lambda index: index.slot_of(digest)) is not None

    def open_blob(self, digest: bytes) -> BufferedReader:
        """For any thread but the event loop's."""
        return open(self._files.path(digest), "rb")

    async def projects(self) -> set[str]:
        return {scope.project async for _, scope in all_scopes(self._database, self._index)}

    async def matching(self, purge: Purge) -> AsyncIterator[tuple[Scope, Record]]:
        """The entries that a purge would hide."""

        def choose(scope_id: bytes, scope: Scope, keys: list[str]) -> list[Found | None]:
            return [self._lookups.choose(self._index, scope_id, scope, key, set()) for key in keys]

        database = self._database
        async for scope_id, scope in all_scopes(database, self._index):
            if not purge.spans(scope):
                continue
            last_key = None
            async for page in all_pages(database, self._index, scope_id, database.batch_rows):
                listed = dict.fromkeys(each.record.key for each in page)
                keys = [key for key in listed if key != last_key and purge.key in (None, key)]
                last_key = page[-1].record.key
                for found in await database.run(partial(choose, scope_id, scope, keys)):
                    if found and purge.matches(scope, found.record.key, found.record.writer):
                        yield scope, found.record

    # Writing

    def check_room(self, size: int, long_lived: bool, share: float = 1) -> None:
        """Raises unless a record may be added. One larger than the backlog's limit may, when none waits."""
        if long_lived and not self._backed:
            return
        totals, limit = self._disk.totals, self._settings.backlog_limit * share
        if not long_lived and totals.short_lived_rows > budget.short_lived_rows_limit(self._settings):
            raise UnavailableError(
                "short-lived refs have their share of the index; old ones are going", "share"
            )
        if not self._backed:
            return
        waiting = totals.backlog
        if not long_lived and totals.backlog + size <= limit:
            waiting, limit = totals.short_lived_backlog, limit * self._settings.short_lived_share
        if waiting and waiting + size > limit:
            raise UnavailableError(
                f"{format_size(waiting)} wait for upload to S3, and the limit is {format_size(limit)}: "
                "stores are refused until the backlog shrinks",
                "backlog_full",
            )

    def spool(self, long_lived: bool) -> Spool:
        """A file for a large entry or blob to arrive in."""
        return Spool(self._disk, long_lived)

    async def write(self, scope: Scope, draft: Record, blob: bytes | Spool | None, traits: int) -> Written:
        """Commits a record, or a tombstone if there is no blob.

        The draft's version is the time, and is raised past what the record replaces.
        """

        def work() -> Written:
            replaced = self._index.records_of(draft.scope_id, draft.key)
            purged_up_to = self.purges.rules.horizon(scope, draft.key, draft.writer)
            floor = max([purged_up_to, *(old.version for old in replaced)])
            record = draft if draft.version > floor else draft._replace(version=floor + 1)
            is_new = blob is not None and self._keep(record, blob, traits)
            if blob is not None or self._backed:
                self._index.add_scope(record.scope_id, scope)
                self._index.add_rows([to_row(record)])
            if replaced:
                self._disk.forget(old for old in replaced if old.pack == UNPUBLISHED or not self._backed)
                self._drop_superseded(replaced, record.content)
            return Written(is_new, any(old.content.digest for old in replaced))

        self.check_room(draft.content.blob_size, draft.long_lived)
        return await self._commit(work, draft, blob)

    async def admit(self, record: Record, blob: bytes | Spool, traits: int) -> None:
        """Keeps a blob that came from the bucket."""
        await self._commit(lambda: self._keep(record, blob, traits), record, blob)

    async def republish(self, record: Record) -> bool:
        """Puts a published record in the backlog again, with its version, if its blob is on disk."""

        def work() -> bool:
            self.check_room(record.content.blob_size, record.long_lived, share=0.5)
            still_there = row_key(record) in map(row_key, self._index.records_of(record.scope_id, record.key))
            if not still_there or self._index.slot_of(record.content.digest) is None:
                return False
            self._index.add_rows([to_row(record._replace(pack=UNPUBLISHED, offset=0))])
            return True

        return await self._disk.change(work)

    async def heal(self, record: Record) -> bool:
        """Removes whichever is damaged, the blob or the record, and says whether one was.

        Both are read again, since a store may have mended the blob, and been acknowledged, meanwhile.
        A blob that cannot be read at all counts as damaged.
        """
        digest = record.content.digest
        stamp = await asyncio.to_thread(self._files.stamp, digest)
        blob_is_sound = record_fits = False
        try:
            blob_is_sound, record_fits = await asyncio.to_thread(self._files.examine, record)
        except OSError as error:
            if _is_shortage(error):
                return False

        def work() -> bool:
            if stamp != self._files.stamp(digest):
                return False
            if blob_is_sound:
                self._disk.forget([record])
                return True
            was_expected = self._index.slot_of(digest) is not None or self._index.is_needed(digest)
            self._disk.drop(digest)
            return was_expected

        return not record_fits and await self._disk.change(work)

    async def remove_matching(self, purge: Purge, doomed: Callable[[Record], bool]) -> None:
        await self._sweeper.remove_matching(purge, doomed)

    # Upkeep

    async def load(self) -> None:
        """What a start leaves for after the server is ready. Nothing is evicted before it."""
        await self._disk.residents.load()

    async def keep_within_size(self) -> None:
        """The size may have been lowered, the index may have grown, or the file system filled up."""
        await self._disk.measure()
        if self._disk.residents.loaded.is_set():
            await self._disk.reserve(0, long_lived=True)

    async def trim_index(self) -> None:
        await self._sweeper.trim_short_lived()
        if count := await self._sweeper.forget_oldest_packs():
            self._metrics.error("index_full")
            log.warning(
                "the index took half of --disk-size, so this replica has forgotten the bucket's %d oldest "
                "packs, and misses their entries: raise --disk-size, or lower --s3-size",
                count,
            )

    async def sweep(self, *, rest: float, only_if_due: bool = False) -> None:
        """Removes rows that no longer count, and rests `rest` times as long as it works."""
        if self._sweeper.is_due or len(self.purges) > self._swept_purges or not only_if_due:
            self._swept_purges = len(self.purges)
            await self._sweeper.sweep_rows(rest=rest)

    async def sweep_files(self) -> None:
        await self._sweeper.sweep_files()

    def usage(self) -> Usage:
        return Usage(self._disk.used, self._database.logical_size, self._disk.totals.blobs)

    async def save_policy(self) -> None:
        await self._disk.residents.save()

    async def close(self) -> None:
        await self._database.close()

    def _keep(self, record: Record, blob: bytes | Spool, traits: int) -> bool:
        if isinstance(blob, bytes):
            return self._disk.keep(record.content, blob, record.compile_ms, traits)
        self._disk.once_counted(blob.release)
        return self._disk.keep(record.content, blob.path, record.compile_ms, traits)

    def _drop_superseded(self, replaced: list[Record], current: Content) -> None:
        """An old manifest is seldom any other record's blob, and the bucket has it if it is."""
        for content in {old.content for old in replaced if old.content.kind != Kind.RESULT}:
            if content.digest != current.digest and not self._index.is_needed(content.digest):
                self._disk.drop(content.digest)

    async def _commit(self, work: Callable[[], T], record: Record, blob: bytes | Spool | None) -> T:
        room = self._files.room(len(blob)) if isinstance(blob, bytes) else 0  # A spool has reserved its own.
        await self._disk.reserve(room, record.long_lived)
        try:
            if isinstance(blob, Spool):  # A shared transaction may be run twice, and a file moves only once.
                return await self._disk.change(work)
            return await self._commits.submit(work)
        finally:
            self._disk.release(room, record.long_lived)


def _is_shortage(error: OSError) -> bool:
    """Whether the process is out of descriptors or memory, which says nothing about the file."""
    return error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
