"""Writes key maps, and finds the newest. `key_map_codec` has their format, and `mapped_records` reads one."""

import asyncio
import logging
import secrets
from functools import partial

from cacheserver.model.records import PackState
from cacheserver.remote import codec, names
from cacheserver.remote.bucket import Bucket
from cacheserver.remote.catch_up import key_map_codec
from cacheserver.remote.catch_up.checkpoints import MIN_NEW_PACKS, MIN_SECONDS_APART
from cacheserver.remote.catch_up.mapped_records import MappedRecords
from cacheserver.remote.generations import Generations
from cacheserver.remote.objects import StoreError, persist

log = logging.getLogger(__name__)

# A new replica reads every pack that the map lacks before it serves, which takes seconds for this many.
_MANY_PACKS = 500
_BUSY_SECONDS_APART = 600
_OPENING_SECONDS = 6


class KeyMaps:
    def __init__(self, bucket: Bucket, ttl: float) -> None:
        self._bucket = bucket
        self._catalog = bucket.store.catalog
        self.generations = Generations(bucket, names.KEY_MAPS, ttl)

    async def open_newest(self) -> MappedRecords | None:
        """None if there is no sound one to be had."""
        try:
            async with asyncio.timeout(_OPENING_SECONDS):
                for folder in await persist(self.generations.finished_folders, attempts=2):
                    if mapped := await self._open(folder):
                        return mapped
        except (StoreError, TimeoutError) as error:
            # If the whole bucket is out of reach, the listing that comes next says why.
            log.info("no key map can be read: %s", str(error) or "S3 did not answer in time")
        return None

    async def maintain(self, listed_at: float) -> None:
        """Writes a key map if one is due, and deletes those that are no longer of use."""
        behind = await self.generations.tidy()
        pause = _BUSY_SECONDS_APART if behind.packs >= _MANY_PACKS else MIN_SECONDS_APART
        if behind.seconds > pause and behind.packs >= MIN_NEW_PACKS:
            await self.write(listed_at)

    async def write(self, listed_at: float) -> None:
        """`listed_at` is the time of a listing whose packs the index already knows of."""
        known = [pack async for pack in self._catalog.packs()]
        packs = [pack for pack in known if pack.state == PackState.WHOLE]
        if len(known) - len(packs) > _MANY_PACKS:
            return  # It would be of little use, and would keep a replica that has them from writing one.
        folder, pack_ids = self.generations.new_folder(), {pack.id for pack in packs}
        builder, count = key_map_codec.Builder(packs, secrets.randbits(63)), 0

        async def put(parts: list[bytes]) -> None:
            nonlocal count
            for part in parts:
                await self.generations.put(f"{folder}{count}", part)
                count += 1

        async for page in self._catalog.pages(pack_ids):
            await put(await asyncio.to_thread(builder.add, page.rows))
        await put(await asyncio.to_thread(builder.finish))
        # Meanwhile a pack may have come, or lost rows.
        left_out = [
            pack
            async for pack in self._catalog.packs()
            if pack.id not in pack_ids or pack.state != PackState.WHOLE
        ]
        await self.generations.put(
            folder + names.HEAD, await asyncio.to_thread(builder.head, listed_at, left_out)
        )
        log.info("wrote key map %s, of %d packs", folder, len(packs))

    async def _open(self, folder: str) -> MappedRecords | None:
        data = await persist(partial(self._bucket.objects.get, folder + names.HEAD), attempts=2)
        try:
            head = await asyncio.to_thread(key_map_codec.decode_head, data or b"")
        except codec.FormatError as error:
            log.warning("key map %s is skipped: %s", folder, error)
            self._bucket.metrics.error("corrupt_checkpoint")
            return None
        return MappedRecords(self._bucket, folder, head)
