"""Checkpoints: the rows of many packs in a few objects, so that a new replica fills its index fast.

A pack's rows never change, so a checkpoint needs no snapshot: it lists the packs whose rows it has in full.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from functools import partial

from cacheserver.model.records import Pack, PackState, Table
from cacheserver.remote import codec, names
from cacheserver.remote.bucket import Bucket
from cacheserver.remote.generations import Generations
from cacheserver.remote.objects import StoreError, persist

log = logging.getLogger(__name__)

MIN_NEW_PACKS = 100
MIN_SECONDS_APART = 3600
_READ_AHEAD = 4
_MEASURED_PARTS = 10  # The index's growth over this many parts says how much the rest will take.
_PLANNED_SHARE = 0.8  # Of the index's room, when a checkpoint does not fit. The rest is for new packs.


class Checkpoints:
    def __init__(self, bucket: Bucket, ttl: float) -> None:
        self._bucket = bucket
        self._catalog = bucket.store.catalog
        self.generations = Generations(bucket, names.CHECKPOINTS, ttl)

    async def restore(self, wanted: dict[int, Pack], give_way: Callable[[], Awaitable[None]]) -> list[int]:
        """Takes the rows of the wanted packs from the newest sound checkpoint. Gives those packs' ids.

        A pack that the checkpoint will not supply is taken out of `wanted` as soon as that is known.
        `give_way` is awaited before each part.
        """
        candidates = dict(wanted)
        try:
            folders = await persist(self.generations.finished_folders, attempts=3)
        except StoreError as error:
            log.warning("the checkpoints cannot be listed, so the packs are read one by one: %s", error)
            return []
        for folder in folders:
            try:
                head = await self._get(folder + names.HEAD)
                count, covered = await asyncio.to_thread(_covered_by, head, candidates)
                if len(covered) < count:
                    return []  # Reading the packs themselves is less work.
                for pack_id in wanted.keys() - covered.keys():
                    del wanted[pack_id]
                if not await self._add_parts(folder, count, covered, give_way):
                    return []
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
        behind = await self.generations.tidy()
        if behind.seconds > MIN_SECONDS_APART and behind.packs >= MIN_NEW_PACKS:
            await self.write()

    async def write(self) -> None:
        folder, catalog = self.generations.new_folder(), self._catalog
        packs = {pack.id async for pack in catalog.packs() if pack.state == PackState.WHOLE}
        count = 0
        async for part in self._encode_parts(packs):
            await self.generations.put(f"{folder}{count}", part)
            count += 1
        # Meanwhile a pack may have gone, or lost rows.
        whole = [
            pack.name async for pack in catalog.packs() if pack.id in packs and pack.state == PackState.WHOLE
        ]
        await self.generations.put(folder + names.HEAD, await asyncio.to_thread(codec.seal, [count, whole]))
        log.info("wrote checkpoint %s, of %d packs", folder, len(whole))

    async def _encode_parts(self, packs: set[int]) -> AsyncIterator[bytes]:
        encoder = codec.TableEncoder()
        async for page in self._catalog.pages(packs):
            if encoder.row_count + len(page.rows) > codec.MAX_ROWS:
                yield await asyncio.to_thread(encoder.seal)
                encoder = codec.TableEncoder()
            encoder.add(page)
        if encoder.row_count:
            yield await asyncio.to_thread(encoder.seal)

    async def _add_parts(
        self, folder: str, count: int, covered: dict[int, Pack], give_way: Callable[[], Awaitable[None]]
    ) -> bool:
        """False if the index has filled up. Packs that are seen not to fit leave `covered` before that."""
        parts_left, room_before = count, self._catalog.room
        async for data in self._read_parts(folder, count):
            await give_way()
            if self._catalog.is_full:
                return False
            await self._catalog.add_rows(await asyncio.to_thread(_rows_of, data, covered), ordered=True)
            parts_left -= 1
            if (count - parts_left) % _MEASURED_PARTS == 0:
                room = self._catalog.room
                needed = (room_before - room) / _MEASURED_PARTS * parts_left
                if needed > room > 0:
                    await self._forget_oldest(covered, 1 - _PLANNED_SHARE * room / needed)
                room_before = room
        return True

    async def _forget_oldest(self, covered: dict[int, Pack], share: float) -> None:
        oldest = sorted(covered.values(), key=lambda pack: pack.modified)[: int(share * len(covered))]
        await self._catalog.mark([pack.id for pack in oldest], PackState.FORGOTTEN)
        for pack in oldest:
            del covered[pack.id]
        self._bucket.metrics.error("index_full")
        log.warning(
            "the index would take over half of --disk-size, so this replica leaves out the bucket's %d "
            "oldest packs, and misses their entries: raise --disk-size, or lower --s3-size",
            len(oldest),
        )

    async def _read_parts(self, folder: str, count: int) -> AsyncIterator[bytes]:
        for first in range(0, count, _READ_AHEAD):
            numbers = range(first, min(first + _READ_AHEAD, count))
            for data in await asyncio.gather(*(self._get(f"{folder}{each}") for each in numbers)):
                yield data

    async def _get(self, name: str) -> bytes:
        try:
            return await persist(partial(self._bucket.objects.get, name), attempts=6) or b""
        except StoreError as error:
            raise codec.FormatError(f"a part cannot be read: {error}") from None


def _covered_by(head: bytes, packs: Mapping[int, Pack]) -> tuple[int, dict[int, Pack]]:
    """The number of a checkpoint's parts, and which of the packs it has."""
    count, pack_names = codec.decode_head(head)
    listed = set(pack_names)
    return count, {pack.id: pack for pack in packs.values() if pack.name in listed}


def _rows_of(part: bytes, packs: Mapping[int, Pack]) -> Table:
    table = codec.decode_table(part)
    return Table(table.scopes, [row for row in table.rows if row.pack in packs])
