"""A large entry on its way out, read and checked in a thread."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Executor
from typing import BinaryIO

from cacheserver.entries import join
from cacheserver.entries.envelope import Read
from cacheserver.model.records import Record
from cacheserver.model.threads import in_thread


class Stream:
    """Owns `file`, which `read` reads. A damaged blob raises CorruptError before the entry's last byte."""

    def __init__(self, record: Record, file: BinaryIO, read: Read, executor: Executor | None = None) -> None:
        self._record = record
        self._file = file
        self._read = read
        self._executor = executor

    async def check(self) -> None:
        key, content = self._record.key, self._record.content
        if await asyncio.to_thread(join.checksum_of, key, content, self._read) != content.checksum:
            raise join.CorruptError

    async def chunks(
        self, on_damage: Callable[[], Awaitable[None]], *, decompress: bool
    ) -> AsyncIterator[bytes]:
        loop = asyncio.get_running_loop()
        parts = join.stream(self._record.key, self._record.content, self._read, decompress=decompress)
        try:
            while part := await loop.run_in_executor(self._executor, next, parts, b""):
                yield part
        except join.CorruptError:
            await on_damage()
            raise

    def close(self) -> None:
        """Closing may wait for a read that is under way, or free the blocks of a file that was removed."""
        asyncio.get_running_loop().run_in_executor(None, self._file.close)


async def open_in_thread(open_file: Callable[[], BinaryIO]) -> BinaryIO:
    """If the caller is cancelled meanwhile, the file is closed again."""
    opened: list[BinaryIO] = []
    try:
        await in_thread(lambda: opened.append(open_file()))
    except asyncio.CancelledError:
        if opened:
            await in_thread(opened[0].close)
        raise
    return opened[0]
