"""A file on its way in, whose room on disk is claimed as it grows."""

from functools import partial
from io import FileIO
from pathlib import Path
from typing import Self

from cacheserver.entries import split
from cacheserver.local.disk import Disk
from cacheserver.model.errors import UnavailableError
from cacheserver.model.records import Content
from cacheserver.model.threads import in_thread
from cacheserver.protocol.keys import Form


class Spool:
    """Room is claimed for bytes that have come, so that a declared size alone evicts nothing."""

    def __init__(self, disk: Disk, long_lived: bool) -> None:
        self._disk = disk
        self._long_lived = long_lived
        self._claimed = 0
        self._file: FileIO | None = None
        self.path = disk.files.incoming_path()
        self.size = 0

    async def __aenter__(self) -> Self:
        try:
            await self._disk.write_in_thread(self._create)
        except BaseException:
            await in_thread(self._discard)
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await in_thread(self._discard)
        finally:
            self.release()

    async def write(self, data: bytes) -> None:
        await self._claim(self._disk.files.room(self.size + len(data)) - self._claimed)
        self.size += len(data)
        await self._disk.write_in_thread(partial(self._append, data))

    def release(self) -> None:
        """Call it as soon as the file has become a blob, so that its room is not counted twice."""
        self._disk.release(self._claimed, self._long_lived)
        self._claimed = 0

    async def make_blob(self, key: str, form: Form) -> Content:
        """Checks the entry in the file, and leaves its blob there."""
        parsed = await self._disk.write_in_thread(partial(_parse_file, key, form, self.path, self.size))
        if parsed.compress and (content := await self._compress(parsed)):
            return content
        return await self._disk.write_in_thread(partial(_split_file, parsed, self.path))

    async def _compress(self, parsed: split.Parsed) -> Content | None:
        try:
            await self._claim(self._claimed)
        except UnavailableError:
            return None  # No room for both forms at once.
        scratch = self._disk.files.incoming_path()
        return await self._disk.write_in_thread(partial(_compress_file, parsed, self.path, scratch))

    def _create(self) -> None:
        self._file = self.path.open("wb", buffering=0)

    def _append(self, data: bytes) -> None:
        assert self._file
        while data:
            data = data[self._file.write(data) :]

    def _discard(self) -> None:
        if self._file:
            self._file.close()
            self.path.unlink(missing_ok=True)

    async def _claim(self, room: int) -> None:
        await self._disk.claim(room, self._long_lived)
        self._claimed += room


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
