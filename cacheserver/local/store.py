"""This replica's records: finding the one that counts, and writing new ones."""

import asyncio
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from cacheserver.local.commits import Commits
from cacheserver.local.database import Database
from cacheserver.local.directory import DataDirectory
from cacheserver.local.disk import Disk
from cacheserver.local.index import Found, Index, row_key, to_row
from cacheserver.local.spool import Spool
from cacheserver.model.errors import UnavailableError
from cacheserver.model.records import MICROSECONDS, UNPUBLISHED, Content, Kind, Purge, Purges, Record
from cacheserver.protocol.scopes import Scope
from cacheserver.protocol.units import format_size
from cacheserver.settings.server import Settings
from cacheserver.telemetry.metrics import Metrics

T = TypeVar("T")

_MAX_RECENT = 20_000  # About a kilobyte each.


class Written(NamedTuple):
    is_new: bool  # The blob was not on disk.
    replaced: bool  # The scope had the key.


class LocalStore:
    def __init__(self, settings: Settings, metrics: Metrics, clock: Callable[[], float]) -> None:
        self.directory = DataDirectory(settings.data_dir)
        self.database = Database(self.directory, settings.disk_size)
        self.index = Index(self.database.connection, min(settings.memory_size // 8192, _MAX_RECENT))
        self._recent = self.index.recent.answers
        self.disk = Disk(self.directory, self.database, self.index, settings, metrics, clock)
        self._commits = Commits(self.database, self.disk)
        self.backed = settings.s3_url is not None
        self.purges = Purges(self.index.purges())
        # Until the bucket's purges have been read, a record from elsewhere may be one that they hide.
        self.knows_purges = not self.backed
        self.needs_sweep = self.backed  # A kill may have cut one short.
        self.short_lived_rows_limit = settings.disk_size * settings.short_lived_share / 4
        self._backlog_limit = settings.backlog_limit
        self._short_lived_share = settings.short_lived_share

    def find(self, scope_id: bytes, scope: Scope, key: str) -> Found | None:
        """The record that counts, unless it is a tombstone."""
        answers = self._recent.get(key)
        if answers and scope_id in answers:
            found = answers[scope_id]
        elif not (found := self._query(scope_id, scope, key)) or found.slot is not None:
            self.index.recent.add(scope_id, key, found, found.slot if found else None)
        return found if found and (self.knows_purges or found.record.own) else None

    def _query(self, scope_id: bytes, scope: Scope, key: str) -> Found | None:
        best = None
        for found in self.index.candidates(scope_id, key):
            record = found.record
            if best and record.version < best.record.version:
                break
            if record.version > self.purges.horizon(scope, key, record.writer):
                best = found if not best or _preference(found) > _preference(best) else best
        return best if best and best.record.content.digest else None

    def check_room(self, size: int, long_lived: bool, share: float = 1) -> None:
        """Raises unless a record may be added. One larger than the backlog's limit may, when none waits."""
        if long_lived and not self.backed:
            return
        totals, limit = self.index.totals(), self._backlog_limit * share
        if not long_lived and totals.short_lived_rows > self.short_lived_rows_limit:
            raise UnavailableError(
                "short-lived refs have their share of the index; old ones are going", "share"
            )
        if not self.backed:
            return
        waiting = totals.backlog
        if not long_lived and totals.backlog + size <= limit:
            waiting, limit = totals.short_lived_backlog, limit * self._short_lived_share
        if waiting and waiting + size > limit:
            raise UnavailableError(
                f"{format_size(waiting)} wait for upload to S3, and the limit is {format_size(limit)}: "
                "stores are refused until the backlog shrinks",
                "backlog_full",
            )

    async def write(self, scope: Scope, draft: Record, blob: bytes | Spool | None, traits: int) -> Written:
        """Commits a record, or a tombstone if there is no blob.

        The draft's version is the time, and is raised past what the record replaces.
        """

        def work() -> Written:
            replaced = self.index.records_of(draft.scope_id, draft.key)
            floor = max(
                [self.purges.horizon(scope, draft.key, draft.writer), *(old.version for old in replaced)]
            )
            record = draft if draft.version > floor else draft._replace(version=floor + 1)
            is_new = blob is not None and self._keep(record, blob, traits)
            if blob is not None or self.backed:
                self.index.add_scope(record.scope_id, scope)
                self.index.add_rows([to_row(record)])
            if replaced:
                self.forget(old for old in replaced if old.pack == UNPUBLISHED or not self.backed)
                self._drop_superseded(replaced, record.content)
            return Written(is_new, any(old.content.digest for old in replaced))

        self.check_room(draft.content.blob_size, draft.long_lived)
        return await self._commit(work, blob, draft.long_lived)

    async def admit(self, record: Record, blob: bytes | Spool, traits: int) -> None:
        """Keeps a blob that came from the bucket."""
        await self._commit(lambda: self._keep(record, blob, traits), blob, record.long_lived)

    async def republish(self, record: Record) -> bool:
        """Puts a published record in the backlog again, with its version, if its blob is on disk."""
        await self.database.turn()
        self.check_room(record.content.blob_size, record.long_lived, share=0.5)
        still_there = row_key(record) in map(row_key, self.index.records_of(record.scope_id, record.key))
        if not still_there or self.index.slot_of(record.content.digest) is None:
            return False
        with self.disk.change():
            self.index.add_rows([to_row(record._replace(pack=UNPUBLISHED, offset=0))])
        return True

    def forget(self, records: Iterable[Record]) -> None:
        """Removes rows, inside a change. Without a bucket, a blob goes with the last row that names it."""
        for record in list(records):
            self.index.remove_rows([row_key(record)])
            if not self.backed and not self.index.is_needed(record.content.digest):
                self.disk.drop(record.content.digest)

    async def heal(self, record: Record) -> bool:
        """Removes whichever is damaged, the blob or the record, and says whether one was.

        Both are read again, since a store may have mended the blob, and been acknowledged, meanwhile.
        """
        files, digest = self.disk.files, record.content.digest
        stamp = files.stamp(digest)
        blob_is_sound, record_fits = await asyncio.to_thread(files.examine, record)
        await self.database.turn()
        if record_fits or stamp != files.stamp(digest):
            return False
        with self.disk.change():
            if blob_is_sound:
                self.forget([record])
                return True
            was_expected = self.index.slot_of(digest) is not None or self.index.is_needed(digest)
            self.disk.drop(digest)
        return was_expected

    async def add_purge(self, name: str, purge: Purge) -> None:
        await self.database.turn()
        # In memory first, so that it holds even when the disk is full.
        self.purges.add(purge)
        self.index.recent.clear()
        with self.disk.change():
            self.index.add_purge(name, purge)

    def _keep(self, record: Record, blob: bytes | Spool, traits: int) -> bool:
        if isinstance(blob, bytes):
            return self.disk.keep(record.content, blob, record.compile_ms, traits)
        blob.release()
        return self.disk.keep(record.content, blob.path, record.compile_ms, traits)

    def _drop_superseded(self, replaced: list[Record], current: Content) -> None:
        """An old manifest is seldom any other record's blob, and the bucket has it if it is."""
        for content in {old.content for old in replaced if old.content.kind != Kind.RESULT}:
            if content.digest != current.digest and not self.index.is_needed(content.digest):
                self.disk.drop(content.digest)

    async def _commit(self, work: Callable[[], T], blob: bytes | Spool | None, long_lived: bool) -> T:
        room = self.disk.files.room(len(blob)) if isinstance(blob, bytes) else 0
        await self.disk.claim(room, long_lived)
        try:
            return await self._commits.submit(work)
        finally:
            self.disk.release(room, long_lived)


def version_at(now: float) -> int:
    return int(now * MICROSECONDS)


def _preference(found: Found) -> tuple[object, ...]:
    """Of several copies of one record, the one that stays longest."""
    return found.record.rank, found.published_at or float("inf"), found.record.pack
