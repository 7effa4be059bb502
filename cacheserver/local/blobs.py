"""Blob files: `blobs/<first hex digit>/<digest>`.

A file counts once the index names it, so a small one is written in place, with no rename.
Only `read_cached` may run on the event loop. Only the index's thread writes or removes a blob, so a file
cannot change between a look at the index and what is done about it.
"""

import binascii
import contextlib
import hashlib
import os
import uuid
from pathlib import Path

from cacheserver.entries.join import checksum_of
from cacheserver.entries.split import file_reader
from cacheserver.local.directory import DataDirectory, size_on_disk
from cacheserver.local.page_cache import PageCache
from cacheserver.model.records import Record

_BINARY = getattr(os, "O_BINARY", 0)
_WRITE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | _BINARY


class BlobFiles:
    def __init__(self, directory: DataDirectory) -> None:
        self._root = str(directory.blobs)
        self._root_as_bytes = os.fsencode(self._root)
        self._incoming = directory.incoming
        self.folders = [directory.blobs / f"{digit:x}" for digit in range(16)]
        self._block_size = 4096
        self._page_cache = PageCache()

    def create(self) -> None:
        for folder in self.folders:
            folder.mkdir(parents=True, exist_ok=True)
        if hasattr(os, "statvfs"):
            # A network file system reports its transfer size, which is not what a file takes.
            self._block_size = min(max(os.statvfs(self._root).f_frsize, 512), 16384)

    def room(self, size: int) -> int:
        """What a blob takes on disk."""
        return -(-size // self._block_size) * self._block_size or self._block_size

    def folder_size(self) -> int:
        return sum(map(size_on_disk, (Path(self._root), self._incoming, *self.folders)))

    def path(self, digest: bytes) -> str:
        name = digest.hex()
        return f"{self._root}/{name[0]}/{name}"

    def incoming_path(self) -> Path:
        return self._incoming / uuid.uuid4().hex

    def read_cached(self, digest: bytes, size: int) -> memoryview | None:
        """For the event loop alone. As `PageCache.read`."""
        name = binascii.hexlify(digest)
        return self._page_cache.read(b"%s/%c/%s" % (self._root_as_bytes, name[0], name), size)

    def read(self, digest: bytes, size: int) -> bytes:
        with open(self.path(digest), "rb") as file:
            return file.read(size)

    def stamp(self, digest: bytes) -> tuple[int, int] | None:
        """Changes when the file is written or replaced."""
        with contextlib.suppress(OSError):
            status = os.stat(self.path(digest))
            return status.st_ino, status.st_mtime_ns
        return None

    def examine(self, record: Record) -> tuple[bool, bool]:
        """Whether the blob has its digest, and whether it then has the record's checksum too."""
        content = record.content
        with contextlib.suppress(FileNotFoundError), open(self.path(content.digest), "rb") as file:
            if hashlib.file_digest(file, "sha256").digest() == content.digest:
                return True, checksum_of(record.key, content, file_reader(file)) == content.checksum
        return False, False

    def holds(self, digest: bytes, blob: bytes) -> bool:
        try:
            return self.read(digest, len(blob) + 1) == blob
        except OSError:
            return False

    def write(self, digest: bytes, blob: bytes) -> None:
        path = self.path(digest)
        try:
            file = os.open(path, _WRITE, 0o600)
        except OSError:  # The folder is gone, or a damaged file is in the way.
            self.remove(digest)
            self.create()
            file = os.open(path, _WRITE, 0o600)
        try:
            written = os.write(file, blob)
            while written < len(blob):
                written += os.write(file, blob[written:])
        finally:
            os.close(file)

    def adopt(self, digest: bytes, source: Path) -> None:
        self.create()
        os.replace(source, self.path(digest))

    def remove(self, digest: bytes) -> None:
        with contextlib.suppress(OSError):  # The next start's sweep tries again.
            try:
                os.unlink(self.path(digest))
            except IsADirectoryError:
                os.rmdir(self.path(digest))
