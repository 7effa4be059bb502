"""Entries' bytes on their way through the agent. Small ones share some memory; the rest are on disk."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from typing import Callable

from cacheclient.agent.threads import spawn

CHUNK = 256 << 10
_MEMORY = 24 << 20  # Writing, reading and removing a file costs more than all else that a hit needs.
_OVERHEAD = 1024  # Counted for each entry in memory.

Read = Callable[[int], bytes]


class SpoolError(Exception):
    """The runner's disk refused an entry. The entry's bytes have been read all the same."""


class Body:
    """An entry. Its room is given back with the last reference, so a reader never races with a remover."""

    __slots__ = ("_head", "_path", "_spool", "compile_ms", "size")

    def __init__(self, size: int, head: bytes, path: str | None = None, spool: Spool | None = None) -> None:
        """`head` is the whole entry, or its first bytes when there is a `path`."""
        self.size, self._head, self._path, self._spool = size, head, path, spool
        self.compile_ms = 0

    @property
    def is_manifest(self) -> bool:
        return self._head[:2] == b"\xcc\xac" and self._head[3:4] == b"\x01"

    def chunks(self) -> Iterator[bytes]:
        if self._path is None:
            yield self._head
            return
        with open(self._path, "rb", buffering=0) as file:
            yield from read_chunks(file.read, self.size)

    def send(self, header: bytes, write: Callable[[bytes], object]) -> None:
        """A small entry leaves in the same write as its header."""
        chunks = self.chunks()
        write(header + next(chunks, b""))
        for chunk in chunks:
            write(chunk)

    def __del__(self) -> None:
        if self._spool:
            self._spool.release(self.size, self._path)


class Spool:
    def __init__(self, folder: str) -> None:
        os.makedirs(folder, exist_ok=True)
        self._prefix = os.path.join(folder, "")
        self._numbers = itertools.count()
        self._free = _MEMORY
        self._lock = threading.RLock()  # A finaliser may run while its own thread holds it.
        self._unused: SimpleQueue[str] = SimpleQueue()
        spawn(self._remove_unused)

    def receive(self, read: Read, size: int) -> Body:
        chunks = read_chunks(read, size)
        first = next(chunks, b"")
        with self._lock:
            if len(first) == size and size + _OVERHEAD <= self._free:
                self._free -= size + _OVERHEAD
                return Body(size, first, None, self)
        path = f"{self._prefix}{next(self._numbers)}"
        body = Body(size, first[:4], path, self)
        with ExitStack() as stack:
            file = None
            for chunk in itertools.chain([first], chunks):  # The sender's errors pass, and the disk's do not.
                try:
                    file = file or stack.enter_context(open(path, "wb", buffering=0))
                    while chunk:
                        chunk = chunk[file.write(chunk) :]
                except OSError as error:
                    for _ in chunks:
                        pass
                    raise SpoolError(f"the agent cannot write to {self._prefix}: {error.strerror}") from None
        return body

    def release(self, size: int, path: str | None) -> None:
        if path:
            self._unused.put(path)
            return
        with self._lock:
            self._free += size + _OVERHEAD

    def _remove_unused(self) -> None:
        """On some disks a removal takes milliseconds, which no compile should wait for."""
        while True:
            with suppress(OSError):
                os.unlink(self._unused.get())


def read_chunks(read: Read, size: int) -> Iterator[bytes]:
    while size:
        chunk = read(min(size, CHUNK))
        if not chunk:
            raise ConnectionAbortedError(0, "the data was cut short")
        size -= len(chunk)
        yield chunk


def read_exactly(read: Read, size: int) -> bytes:
    return b"".join(read_chunks(read, size))


def discard(read: Read, size: int) -> None:
    for _ in read_chunks(read, size):
        pass
