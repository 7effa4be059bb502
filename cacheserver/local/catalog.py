"""What the index knows of the bucket: its packs, their rows, and the backlog that is not in it yet."""

from collections.abc import AsyncIterator, Container, Iterable, Sequence
from functools import partial

from cacheserver.local import budget
from cacheserver.local.database import Database
from cacheserver.local.disk import Disk
from cacheserver.local.index import Index, row_key
from cacheserver.local.lookups import preference
from cacheserver.local.sweep import Sweeper, all_packs, all_pages, all_scopes
from cacheserver.model.errors import DiskFullError
from cacheserver.model.records import Found, Pack, PackState, Record, Row, Table, to_row
from cacheserver.protocol.scopes import Scope

_PAGE_ROWS = 250


class Catalog:
    def __init__(
        self, database: Database, index: Index, disk: Disk, sweeper: Sweeper, disk_size: int
    ) -> None:
        self._database = database
        self._index = index
        self._disk = disk
        self._sweeper = sweeper
        self._index_limit = budget.index_limit(disk_size)

    # Packs

    @property
    def is_full(self) -> bool:
        return self._database.occupied_size > self._index_limit

    @property
    def room(self) -> int:
        """The bytes that the index may still grow by."""
        return self._index_limit - self._database.occupied_size

    async def pack(self, pack_id: int) -> Pack | None:
        return await self._database.read(lambda index: index.pack(pack_id))

    async def unknown(self, packs: Iterable[Pack]) -> list[Pack]:
        return await self._database.run(lambda: [pack for pack in packs if not self._index.pack(pack.id)])

    def packs(self) -> AsyncIterator[Pack]:
        return all_packs(self._database, self._index)

    async def learn(self, packs: Iterable[Pack]) -> list[Pack]:
        """Notes the packs that are new to the index, and gives those."""
        new = await self.unknown(packs)
        await self._disk.change_each(new, lambda some: list(map(self._index.add_pack, some)))
        return new

    async def add_rows(self, table: Table, *, ordered: bool = False) -> None:
        """They count once their pack is marked WHOLE.

        Rows that are `ordered` lie side by side in the index, so many fit one transaction.
        """
        step = self._database.batch_rows * (5 if ordered else 1)
        for start in range(0, len(table.rows), step):
            await self._disk.reserve(0, long_lived=True)  # Blobs make way for the index.
            await self._insert(table, table.rows[start : start + step], step)

    async def mark(self, pack_ids: Sequence[int], state: PackState) -> None:
        """Says what came of reading packs that were unread."""
        await self._disk.change_each(
            pack_ids, lambda some: self._index.set_pack_state(some, state, was=PackState.UNREAD)
        )
        if pack_ids and state != PackState.WHOLE:
            self._sweeper.is_due = True

    async def remove(self, pack_ids: Sequence[int]) -> None:
        """For packs that have left the bucket."""
        await self._disk.change_each(pack_ids, self._index.remove_packs)
        if pack_ids:
            self._sweeper.is_due = True

    async def recall_forgotten_packs(self) -> None:
        """Makes them unread again, if the disk size has been raised."""
        await self._sweeper.recall_forgotten_packs()

    async def highest(
        self, scope_ids: Sequence[bytes], key: str, also: Sequence[Record]
    ) -> list[Found | None]:
        """Each scope's highest record of the key, though it be purged or a tombstone.

        The records in `also` count too, as long as their packs are known.
        """

        def work(index: Index, scope_id: bytes) -> Found | None:
            candidates = [found for found, counts in index.candidates(scope_id, key) if counts]
            for record in also:
                if record.scope_id == scope_id and (pack := index.pack(record.pack)):
                    candidates.append(Found(record, index.slot_of(record.content.digest), pack.modified))
            return max(candidates, key=preference, default=None)

        return await self._database.read(lambda index: [work(index, each) for each in scope_ids])

    async def forget_record(self, record: Record) -> None:
        await self._disk.change(lambda: self._disk.forget([record]))

    async def pages(self, pack_ids: Container[int]) -> AsyncIterator[Table]:
        """The rows of these packs, in the order of the index.

        Keep none for long: thousands of live rows set off full garbage collections, which stop every request.
        """
        async for scope_id, scope in all_scopes(self._database, self._index):
            async for page in all_pages(self._database, self._index, scope_id, _PAGE_ROWS):
                if rows := [to_row(each.record) for each in page if each.record.pack in pack_ids]:
                    yield Table({scope_id: scope}, rows)

    # The backlog

    @property
    def backlog_size(self) -> int:
        return self._disk.totals.backlog

    def first_of_backlog(self) -> list[Record]:
        """For the start: it holds up the event loop."""
        return self._database.wait_for(partial(self._index.unpublished, b"", _PAGE_ROWS))

    async def backlog_page(self, from_digest: bytes, max_sharing: int) -> tuple[list[Record], bytes]:
        """Some unpublished records, and the digest to go on from, which is empty after the last page.

        Records that share a blob come together, up to `max_sharing` of them.
        """
        page = await self._database.run(partial(self._index.unpublished, from_digest, _PAGE_ROWS))
        if len(page) < _PAGE_ROWS:
            return page, b""
        last = page[-1].content.digest
        earlier = [record for record in page if record.content.digest != last]
        sharing = await self._database.run(partial(self._index.unpublished_with, last, max_sharing))
        return earlier + sharing, last + b"\0"

    async def scope(self, scope_id: bytes) -> Scope | None:
        """None if its records have gone meanwhile."""
        return await self._database.run(partial(self._index.scope, scope_id))

    async def note_published(self, pack: Pack, scopes: dict[bytes, Scope], records: Sequence[Record]) -> None:
        """Moves records from the backlog to the pack that now holds them.

        The pack's rows count before the backlog's are removed, so a kill here costs a second upload.
        It reserves no room: on a full disk, this is what lets blobs be evicted.
        """
        try:
            await self._move_to_pack(pack, scopes, records)
        except DiskFullError:
            # Even the transaction has no room. The blobs are safe in the bucket, so they make way first.
            digests = await self._database.run(partial(self._remove_files_of, records))
            await self._database.merge()
            await self._move_to_pack(pack, scopes, records)
            await self._disk.change_each(digests, self._drop_unneeded)

    def _remove_files_of(self, records: Sequence[Record]) -> list[bytes]:
        digests = self._needed_only_by(records)
        for digest in digests:
            self._disk.files.remove(digest)
        return digests

    def _needed_only_by(self, records: Sequence[Record]) -> list[bytes]:
        keys = set(map(row_key, records))
        return [
            digest
            for digest in {record.content.digest for record in records if record.content.digest}
            if keys.issuperset(map(row_key, self._index.unpublished_with(digest, len(keys) + 1)))
        ]

    def _drop_unneeded(self, digests: Sequence[bytes]) -> None:
        for digest in digests:
            if not self._index.is_needed(digest):
                self._disk.drop(digest)

    async def _move_to_pack(self, pack: Pack, scopes: dict[bytes, Scope], records: Sequence[Record]) -> None:
        table = Table(scopes, [to_row(record._replace(pack=pack.id)) for record in records])
        await self.learn([pack])
        await self._insert(table, table.rows, self._database.batch_rows)
        await self.mark([pack.id], PackState.WHOLE)
        await self._disk.change_each(
            list(map(row_key, records)), self._index.remove_rows, self._database.batch_rows // 2
        )

    async def _insert(self, table: Table, rows: Sequence[Row], step: int) -> None:
        def work(some: Sequence[Row]) -> None:
            for scope_id in {row.scope_id for row in some}:
                self._index.add_scope(scope_id, table.scopes[scope_id])
            self._index.add_rows(some)

        await self._disk.change_each(rows, work, step)
