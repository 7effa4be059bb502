"""A large entry on its way out, read and checked in a thread."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Executor
from typing import BinaryIO

from cacheserver.entries import join
from cacheserver.entries.envelope import Read
from cacheserver.model.records import Record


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
        self._file.close()
