"""Reads all that the bucket holds, and says what is damaged. Changes nothing."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from functools import partial

from cacheserver.local.inspection import Problem, Progress
from cacheserver.model.records import from_row
from cacheserver.remote import codec, names
from cacheserver.remote.bucket import read_table
from cacheserver.remote.objects import ObjectInfo, ObjectStore, pages, persist

_RANGE_SIZE = 16 << 20


async def list_ours(objects: ObjectStore) -> list[ObjectInfo]:
    kinds = names.parse_pack, names.purged_project, names.parse_part, names.is_jobs
    return [
        each
        async for page in pages(objects, "v1/")
        for each in page
        if any(kind(each.name) for kind in kinds)
    ]


async def check_bucket(
    objects: ObjectStore, listed: list[ObjectInfo], progress: Progress
) -> AsyncIterator[Problem]:
    async def check(info: ObjectInfo) -> Problem | None:
        try:
            if names.parse_pack(info.name):
                await _check_pack(objects, info)
            elif (data := await objects.get(info.name)) is not None:
                await asyncio.to_thread(codec.unseal, data)
        except codec.FormatError as error:
            return Problem(info.name, str(error))
        finally:
            progress(info.size)
        return None

    for start in range(0, len(listed), 8):
        for problem in filter(None, await asyncio.gather(*map(check, listed[start : start + 8]))):
            yield problem


async def _check_pack(objects: ObjectStore, info: ObjectInfo) -> None:
    """A pack that expires meanwhile is not damaged."""
    table = await read_table(objects, info.name, info.size)
    records = [record for record in map(from_row, table.rows) if record.content.digest] if table else []
    held, held_at, damaged = b"", 0, 0
    for offset, size, expected in sorted(
        {(each.offset, each.content.blob_size, each.content.digest) for each in records}
    ):
        digest, end = hashlib.sha256(), offset + size
        while offset < end:
            if not held_at <= offset < held_at + len(held):
                fetched = await persist(partial(objects.get, info.name, offset, _RANGE_SIZE), attempts=3)
                if fetched is None:
                    return
                if not fetched:
                    break
                held, held_at = fetched, offset
            digest.update(part := held[offset - held_at : end - held_at])
            offset += len(part)
        damaged += digest.digest() != expected
    if damaged:
        raise codec.FormatError(f"{damaged} of its blobs do not match their digests")
