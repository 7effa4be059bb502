"""Reads all that the disk and the bucket hold, and says what is damaged. Changes nothing."""

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterator, Callable, Iterator
from typing import NamedTuple

from cacheserver.local.blobs import BlobFiles
from cacheserver.local.database import open_read_only
from cacheserver.local.directory import DataDirectory
from cacheserver.local.index import Index, from_row
from cacheserver.model.records import UNPUBLISHED, Record
from cacheserver.remote import codec, names
from cacheserver.remote.bucket import read_table
from cacheserver.remote.objects import ObjectInfo, ObjectStore, get_twice, pages

Progress = Callable[[int], object]

_RANGE_SIZE = 16 << 20


class Problem(NamedTuple):
    where: str
    what: str


def count_records(directory: DataDirectory) -> int:
    with contextlib.closing(open_read_only(directory.index)) as connection:
        return int(connection.execute("SELECT count(*) FROM records").fetchone()[0])


def check_disk(directory: DataDirectory, progress: Progress) -> Iterator[Problem]:
    """Safe beside a running server: what it removes meanwhile is not taken for damage."""
    files = BlobFiles(directory)
    with contextlib.closing(open_read_only(directory.index)) as connection:
        index = Index(connection)
        after_scope = b""
        while scopes := index.scopes_after(after_scope, 100):
            after_scope = scopes[-1][0]
            for scope_id, scope in scopes:
                for page in index.pages(scope_id, 100):
                    for record, slot, _ in page:
                        expected = slot is not None or record.pack == UNPUBLISHED
                        what = record.content.digest and expected and _check_blob(files, record)
                        if what and _is_still_expected(index, record):
                            yield Problem(f"{'/'.join(scope)}/{record.key}", what)
                    progress(len(page))


def _is_still_expected(index: Index, record: Record) -> bool:
    is_indexed = record in index.records_of(record.scope_id, record.key)
    return is_indexed and (record.pack == UNPUBLISHED or index.slot_of(record.content.digest) is not None)


def _check_blob(files: BlobFiles, record: Record) -> str | None:
    blob = f"blob {record.content.digest.hex()}"
    try:
        blob_is_sound, record_fits = files.examine(record)
    except OSError as error:
        return f"{blob} cannot be read: {error.strerror}"
    if blob_is_sound:
        return None if record_fits else "the record is damaged"
    return f"{blob} is {'damaged' if files.stamp(record.content.digest) else 'missing'}"


async def list_ours(objects: ObjectStore) -> list[ObjectInfo]:
    kinds = names.parse_pack, names.purged_project, names.parse_checkpoint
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
    window, window_at, damaged = b"", 0, 0
    for offset, size, expected in sorted(
        {(each.offset, each.content.blob_size, each.content.digest) for each in records}
    ):
        digest, end = hashlib.sha256(), offset + size
        while offset < end:
            if not window_at <= offset < window_at + len(window):
                fetched = await get_twice(objects, info.name, offset, _RANGE_SIZE)
                if fetched is None:
                    return
                if not fetched:
                    break
                window, window_at = fetched, offset
            digest.update(part := window[offset - window_at : end - window_at])
            offset += len(part)
        damaged += digest.digest() != expected
    if damaged:
        raise codec.FormatError(f"{damaged} of its blobs do not match their digests")
