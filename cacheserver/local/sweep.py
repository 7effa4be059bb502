"""Walks over all rows or files, a short step at a time, and removes what no longer counts."""

import asyncio
import itertools
import os
import re
import time
from collections.abc import AsyncIterator, Callable

from cacheserver.local.index import Index, Listed, PackState
from cacheserver.local.store import LocalStore
from cacheserver.model.records import UNPUBLISHED, Purge, Record
from cacheserver.protocol.scopes import Scope

_STEP = 200
_FILES_PER_STEP = 32  # Each is a lookup at a random place in the index.
_BLOB_NAME = re.compile(r"[0-9a-f]{64}")


async def scopes(index: Index) -> AsyncIterator[tuple[bytes, Scope]]:
    after = b""
    while page := index.scopes_after(after, _STEP):
        for each in page:
            yield each
        after = page[-1][0]
        await asyncio.sleep(0)


async def _pages(store: LocalStore, scope_id: bytes) -> AsyncIterator[list[Listed]]:
    """A scope's records. Each page is fresh, and a change may be made before the next `await`."""
    await store.database.turn()
    for page in store.index.pages(scope_id, store.database.batch_rows):
        yield page
        await asyncio.sleep(0)
        await store.database.turn()


def _remove(store: LocalStore, records: list[Record]) -> None:
    if records:
        with store.disk.change():
            store.forget(records)


async def matching(store: LocalStore, purge: Purge) -> AsyncIterator[tuple[Scope, Record]]:
    """The entries that a purge would hide."""
    async for scope_id, scope in scopes(store.index):
        if not purge.spans(scope):
            continue
        last_key = None
        async for page in _pages(store, scope_id):
            for key in dict.fromkeys(each.record.key for each in page):
                found = key != last_key and purge.key in (None, key) and store.find(scope_id, scope, key)
                if found and purge.matches(scope, key, found.record.writer):
                    yield scope, found.record
                last_key = key


async def remove_where(store: LocalStore, purge: Purge, doomed: Callable[[Record], bool]) -> None:
    async for scope_id, scope in scopes(store.index):
        if purge.spans(scope):
            async for page in _pages(store, scope_id):
                matched = (record for record, *_ in page if purge.matches(scope, record.key, record.writer))
                _remove(store, list(filter(doomed, matched)))


async def sweep_rows(store: LocalStore, *, rest: float) -> None:
    """Removes rows that are purged or whose pack is gone. Rests `rest` times as long as it works."""
    async for scope_id, scope in scopes(store.index):
        async for page in _pages(store, scope_id):
            started, doomed = time.perf_counter(), []
            for record, slot, state in page:
                gone = state in (None, PackState.UNREADABLE) or (not store.backed and slot is None)
                if record.pack != UNPUBLISHED and gone:
                    store.disk.ghosts.add(scope_id, record.key)
                    doomed.append(record)
                elif record.version <= store.purges.horizon(scope, record.key, record.writer):
                    doomed.append(record)
            _remove(store, doomed)
            await asyncio.sleep(rest * (time.perf_counter() - started))
        await _remove_if_empty(store, scope_id)
    await store.database.shrink()


async def trim_short_lived(store: LocalStore) -> None:
    """Near their limit, removes the older half of the short-lived refs' rows.

    Eviction cannot: many rows may name one blob, or a blob that a branch keeps in use.
    """
    if store.index.totals().short_lived_rows < 0.8 * store.short_lived_rows_limit:
        return

    def removable(page: list[Listed]) -> list[Record]:
        records = (each.record for each in page if not each.record.long_lived)
        return [each for each in records if each.pack != UNPUBLISHED or not store.backed]

    versions: list[int] = []
    scope_ids = []
    async for scope_id, _ in scopes(store.index):
        async for page in _pages(store, scope_id):
            if page[0].record.long_lived and page[-1].record.long_lived:
                break
            versions += (record.version for record in removable(page)[::10])
            scope_ids.append(scope_id)
    median = sorted(versions)[len(versions) // 2] if versions else 0
    for scope_id in dict.fromkeys(scope_ids):
        async for page in _pages(store, scope_id):
            _remove(store, [record for record in removable(page) if record.version <= median])
        await _remove_if_empty(store, scope_id)


async def _remove_if_empty(store: LocalStore, scope_id: bytes) -> None:
    await store.database.turn()
    if store.index.is_empty(scope_id):
        with store.disk.change():
            store.index.remove_scope(scope_id)


async def sweep_files(store: LocalStore) -> None:
    """Removes blob files that the index does not name, as a kill or a lost index leaves them."""
    for folder in store.disk.files.folders:
        with os.scandir(folder) as entries:
            while names := await asyncio.to_thread(
                lambda: [each.name for each in itertools.islice(entries, _FILES_PER_STEP)]
            ):
                digests = map(bytes.fromhex, filter(_BLOB_NAME.fullmatch, names))
                if orphans := [digest for digest in digests if store.index.slot_of(digest) is None]:
                    await store.disk.files.remove_soon(orphans)
                await asyncio.sleep(0.002)
