"""A file on its way in, whose room on disk is reserved as it grows."""

import contextlib
from functools import partial
from pathlib import Path
from typing import Self

import aiofiles
import aiofiles.os
from aiofiles.threadpool.binary import AsyncFileIO

from cacheserver.entries import split
from cacheserver.local.disk import Disk
from cacheserver.model.errors import UnavailableError
from cacheserver.model.records import Content
from cacheserver.model.threads import to_its_end
from cacheserver.protocol.keys import Form


class Spool:
    """Room is reserved for bytes that have come, so that a declared size alone evicts nothing."""

    def __init__(self, disk: Disk, long_lived: bool) -> None:
        self._disk = disk
        self._long_lived = long_lived
        self._reserved = 0
        self._file: AsyncFileIO | None = None
        self.path = disk.files.incoming_path()
        self.size = 0

    async def __aenter__(self) -> Self:
        try:
            await self._disk.finish_writing(self._create())
        except BaseException:
            await to_its_end(self._discard())
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await to_its_end(self._discard())
        finally:
            self.release()

    async def write(self, data: bytes) -> None:
        await self._reserve(self._disk.files.room(self.size + len(data)) - self._reserved)
        self.size += len(data)
        await self._disk.finish_writing(self._append(data))

    def release(self) -> None:
        """Call it as soon as the file has become a blob, so that its room is not counted twice."""
        self._disk.release(self._reserved, self._long_lived)
        self._reserved = 0

    async def make_blob(self, key: str, form: Form) -> Content:
        """Checks the entry in the file, and leaves its blob there."""
        parsed = await self._disk.write_in_thread(partial(_parse_file, key, form, self.path, self.size))
        if parsed.compress and (content := await self._compress(parsed)):
            return content
        return await self._disk.write_in_thread(partial(_split_file, parsed, self.path))

    async def _compress(self, parsed: split.Parsed) -> Content | None:
        try:
            await self._reserve(self._reserved)
        except UnavailableError:
            return None  # No room for both forms at once.
        scratch = self._disk.files.incoming_path()
        return await self._disk.write_in_thread(partial(_compress_file, parsed, self.path, scratch))

    async def _create(self) -> None:
        self._file = await aiofiles.open(self.path, "wb", buffering=0)

    async def _append(self, data: bytes) -> None:
        assert self._file
        while data:
            data = data[await self._file.write(data) :]

    async def _discard(self) -> None:
        if self._file:
            await self._file.close()
            with contextlib.suppress(FileNotFoundError):  # It has become a blob.
                await aiofiles.os.unlink(self.path)

    async def _reserve(self, room: int) -> None:
        await self._disk.reserve(room, self._long_lived)
        self._reserved += room


def _parse_file(key: str, form: Form, path: Path, size: int) -> split.Parsed:
    with path.open("rb") as file:
        return split.parse(key, form, split.file_reader(file), size)


def _split_file(parsed: split.Parsed, path: Path) -> Content:
    with path.open("r+b") as file:
        return split.split_in_place(parsed, file)


def _compress_file(parsed: split.Parsed, path: Path, scratch: Path) -> Content | None:
    try:
        with path.open("rb") as plain, scratch.open("w+b") as target:
            content = split.split_compressed(parsed, split.file_reader(plain), target)
        if content:
            scratch.replace(path)
        return content
    finally:
        scratch.unlink(missing_ok=True)
