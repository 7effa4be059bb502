"""Walks over all rows or files, a short step at a time, and removes what no longer counts or fits."""

import asyncio
import contextlib
import itertools
import os
import re
import time
from collections.abc import AsyncIterator, Callable, Generator
from functools import partial
from pathlib import Path

from cacheserver.local import budget
from cacheserver.local.database import Database
from cacheserver.local.disk import Disk
from cacheserver.local.index import Index, Listed
from cacheserver.model.records import UNPUBLISHED, Pack, PackState, Purge, Purges, Record
from cacheserver.protocol.scopes import Scope
from cacheserver.settings.server import Settings

_SCOPES_PER_STEP = 200
_PACKS_PER_STEP = 500
_FILES_PER_STEP = 32  # Each is a lookup at a random place in the index.
_BLOB_NAME = re.compile(r"[0-9a-f]{64}")
_WITHOUT_ROWS = (None, PackState.DAMAGED, PackState.FORGOTTEN)  # None: the pack is gone.


async def all_scopes(database: Database, index: Index) -> AsyncIterator[tuple[bytes, Scope]]:
    after = b""
    while page := await database.run(partial(index.scopes_after, after, _SCOPES_PER_STEP)):
        for each in page:
            yield each
        after = page[-1][0]


async def all_packs(database: Database, index: Index) -> AsyncIterator[Pack]:
    after = 0
    while page := await database.run(partial(index.packs_after, after, _PACKS_PER_STEP)):
        for pack in page:
            yield pack
        after = page[-1].id


async def all_pages(
    database: Database, index: Index, scope_id: bytes, size: int
) -> AsyncIterator[list[Listed]]:
    """A scope's records. The index may change between two pages."""
    pages = index.pages(scope_id, size)
    while page := await database.run(lambda: next(pages, None)):
        yield page


class Sweeper:
    def __init__(
        self, database: Database, index: Index, disk: Disk, purges: Purges, settings: Settings
    ) -> None:
        self._database = database
        self._index = index
        self._disk = disk
        self._purges = purges
        self._backed = settings.s3_url is not None
        self._index_limit = budget.index_limit(settings.disk_size)
        self._short_lived_limit = budget.short_lived_rows_limit(settings)
        self.is_due = self._backed  # A kill may have cut a sweep short.

    async def remove_matching(self, purge: Purge, doomed: Callable[[Record], bool]) -> None:
        def clean(scope: Scope, page: list[Listed]) -> None:
            matched = (record for record, *_ in page if purge.matches(scope, record.key, record.writer))
            self._disk.forget(filter(doomed, matched), purged=True)

        async for scope_id, scope in all_scopes(self._database, self._index):
            if purge.spans(scope):
                await self._walk(scope_id, partial(clean, scope))

    async def sweep_rows(self, *, rest: float) -> None:
        """Removes rows that are purged or whose pack is gone. Rests `rest` times as long as it works."""

        def clean(scope: Scope, page: list[Listed]) -> None:
            for record, slot, state in page:
                out_of_reach = state in _WITHOUT_ROWS or (not self._backed and slot is None)
                if record.pack != UNPUBLISHED and out_of_reach:
                    self._disk.evicted_keys.add(record.scope_id, record.key)
                    self._disk.forget([record])
                elif record.version <= self._purges.horizon(scope, record.key, record.writer):
                    self._disk.forget([record], purged=True)

        self.is_due = False
        try:
            async for scope_id, scope in all_scopes(self._database, self._index):
                await self._walk(scope_id, partial(clean, scope), rest)
            await self._database.shrink(self._disk.writing)
        except Exception:
            self.is_due = True
            raise

    async def trim_short_lived(self) -> None:
        """Near their limit, removes the older half of the short-lived refs' rows.

        Eviction cannot: many rows may name one blob, or a blob that a branch keeps in use.
        """
        if self._disk.totals.short_lived_rows < 0.8 * self._short_lived_limit:
            return
        versions: list[int] = []
        scope_ids: set[bytes] = set()
        async for scope_id, _ in all_scopes(self._database, self._index):
            async for page in all_pages(self._database, self._index, scope_id, self._database.batch_rows):
                if page[0].record.long_lived and page[-1].record.long_lived:
                    break
                versions += (record.version for record in self._trimmable(page)[::10])
                scope_ids.add(scope_id)
        median = sorted(versions)[len(versions) // 2] if versions else 0

        def clean(page: list[Listed]) -> None:
            self._disk.forget(record for record in self._trimmable(page) if record.version <= median)

        for scope_id in scope_ids:
            await self._walk(scope_id, clean)

    async def forget_oldest_packs(self) -> int:
        """While the index is over its limit, treats the oldest packs as if they had expired. Counts them."""
        forgotten = 0
        while self._backed and self._database.occupied_size > self._index_limit:
            packs = [
                pack
                async for pack in all_packs(self._database, self._index)
                if pack.state not in _WITHOUT_ROWS
            ]
            if not packs:
                break
            packs.sort(key=lambda pack: pack.modified)
            # A quarter of those that were read, with the unread ones before them.
            places = [place for place, pack in enumerate(packs) if pack.state != PackState.UNREAD]
            last = places[len(places) // 4] if places else len(packs) // 4
            await self._set_state(packs[: last + 1], PackState.FORGOTTEN)
            await self.sweep_rows(rest=0)
            forgotten += last + 1
        return forgotten

    async def recall_forgotten_packs(self) -> None:
        if 2 * self._database.occupied_size < self._index_limit:
            packs = [
                pack
                async for pack in all_packs(self._database, self._index)
                if pack.state == PackState.FORGOTTEN
            ]
            await self._set_state(packs, PackState.UNREAD)

    async def sweep_files(self) -> None:
        """Removes blob files that the index does not name, as a kill or a lost index leaves them."""

        def steps(folder: Path) -> Generator[bool]:
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                while names := [each.name for each in itertools.islice(entries, _FILES_PER_STEP)]:
                    for name in filter(_BLOB_NAME.fullmatch, names):
                        self._disk.remove_unless_named(bytes.fromhex(name))
                    yield True

        for folder in self._disk.files.folders:
            with contextlib.closing(steps(folder)) as remaining:
                while await self._database.run(partial(next, remaining, False)):
                    await asyncio.sleep(0.002)

    async def _walk(self, scope_id: bytes, clean: Callable[[list[Listed]], None], rest: float = 0) -> None:
        """Each page is read and cleaned in one transaction. A scope that is left empty goes too."""

        def step(after: Record | None) -> Record | None:
            if page := self._index.page(scope_id, after, self._database.batch_rows):
                clean(page)
                return page[-1].record
            if self._index.is_empty(scope_id):
                self._index.remove_scope(scope_id)
            return None

        last, started = None, time.perf_counter()
        while last := await self._disk.change(partial(step, last)):
            await asyncio.sleep(rest * (time.perf_counter() - started))
            started = time.perf_counter()

    def _trimmable(self, page: list[Listed]) -> list[Record]:
        """Not what waits for upload, nor the rows of a pack that is still being read."""
        return [
            record
            for record, _, state in page
            if not record.long_lived
            and not (self._backed and (record.pack == UNPUBLISHED or state == PackState.UNREAD))
        ]

    async def _set_state(self, packs: list[Pack], state: PackState) -> None:
        await self._disk.change_each(
            [pack.id for pack in packs], lambda some: self._index.set_pack_state(some, state, was=None)
        )
