"""Checkpoints: the rows of many packs in a few objects, so that a new replica starts fast.

A pack's rows never change, so a checkpoint needs no snapshot: it lists the packs whose rows it has in
full. The head is written last, and a checkpoint without one is ignored.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from functools import partial

from cacheserver.model.records import PackState, Table
from cacheserver.remote import codec, names
from cacheserver.remote.bucket import Bucket
from cacheserver.remote.objects import ObjectInfo, StoreError, pages, persist

log = logging.getLogger(__name__)

MIN_NEW_PACKS = 100
MIN_SECONDS_APART = 3600
_KEPT = 2
_ABANDONED_SECONDS = 6 * 3600
_READ_AHEAD = 4


class Checkpoints:
    def __init__(self, bucket: Bucket, ttl: float) -> None:
        self._bucket = bucket
        self._objects = bucket.objects
        self._catalog = bucket.store.catalog
        self._ttl = ttl
        self.size = 0

    async def restore(self, wanted: set[int]) -> list[int]:
        """Takes the rows of the wanted packs from the newest sound checkpoint. Gives those packs' ids."""
        try:
            folders = await persist(self._list, attempts=3)
        except StoreError as error:
            log.warning("the checkpoints cannot be listed, so the packs are read one by one: %s", error)
            return []
        for folder in sorted((each for each in folders if names.HEAD in folders[each]), reverse=True):
            try:
                count, packs = codec.decode_head(await self._get(folder + names.HEAD))
                covered = wanted.intersection(map(names.pack_id, packs))
                if len(covered) < count:
                    return []  # Reading the packs themselves is less work.
                async for table in self._read_parts(folder, count):
                    if self._catalog.is_full:
                        return []  # Only the newest packs will fit.
                    rows = [row for row in table.rows if row.pack in covered]
                    await self._catalog.add_rows(Table(table.scopes, rows), ordered=True)
            except codec.FormatError as error:
                log.warning("checkpoint %s is skipped: %s", folder, error)
                self._bucket.metrics.error("corrupt_checkpoint")
                continue
            await self._catalog.mark(list(covered), PackState.WHOLE)
            log.info("read %d packs from checkpoint %s", len(covered), folder)
            return list(covered)
        return []

    async def maintain(self) -> None:
        """Writes a checkpoint if one is due, and deletes those that are no longer of use."""
        folders, now = await self._list(), self._bucket.now()
        times = {folder: max(part.modified for part in parts.values()) for folder, parts in folders.items()}
        complete = sorted((each for each in folders if names.HEAD in folders[each]), reverse=True)
        for folder, parts in folders.items():
            if folder in complete:
                lifetime = self._ttl if folder in complete[:_KEPT] else 0
            else:
                lifetime = _ABANDONED_SECONDS
            if now - times[folder] >= lifetime:
                for part in sorted(parts, reverse=True):  # The head first.
                    await self._objects.delete(parts[part].name)
                    self.size -= parts[part].size
        # One that is still being written counts too, or every replica would start its own.
        if now - max(times.values(), default=0) > MIN_SECONDS_APART:
            since = times[complete[0]] if complete else 0
            if sum([pack.modified > since async for pack in self._catalog.packs()]) >= MIN_NEW_PACKS:
                await self.write()

    async def write(self) -> None:
        folder, catalog = names.checkpoint_folder(self._bucket.now()), self._catalog
        packs = {pack.id: pack.name async for pack in catalog.packs() if pack.state == PackState.WHOLE}
        count = 0
        async for table in catalog.tables(packs, codec.MAX_ROWS):
            await self._put(f"{folder}{count}", await asyncio.to_thread(codec.encode_table, table))
            count += 1
        # Meanwhile a pack may have gone, or lost rows.
        whole = [
            pack.name async for pack in catalog.packs() if pack.id in packs and pack.state == PackState.WHOLE
        ]
        await self._put(folder + names.HEAD, await asyncio.to_thread(codec.seal, [count, whole]))
        log.info("wrote checkpoint %s, of %d packs", folder, len(whole))

    async def _put(self, name: str, data: bytes) -> None:
        await persist(partial(self._objects.put, name, [data]), attempts=6)
        self.size += len(data)

    async def _read_parts(self, folder: str, count: int) -> AsyncIterator[Table]:
        for first in range(0, count, _READ_AHEAD):
            numbers = range(first, min(first + _READ_AHEAD, count))
            for data in await asyncio.gather(*(self._get(f"{folder}{each}") for each in numbers)):
                yield await asyncio.to_thread(codec.decode_table, data)

    async def _get(self, name: str) -> bytes:
        try:
            return await persist(partial(self._objects.get, name), attempts=6) or b""
        except StoreError as error:
            raise codec.FormatError(f"a part cannot be read: {error}") from None

    async def _list(self) -> dict[str, dict[str, ObjectInfo]]:
        folders: dict[str, dict[str, ObjectInfo]] = {}
        async for page in pages(self._objects, names.CHECKPOINTS):
            for each in page:
                if parsed := names.parse_checkpoint(each.name):
                    folders.setdefault(parsed[0], {})[parsed[1]] = each
        self.size = sum(part.size for parts in folders.values() for part in parts.values())
        return folders
