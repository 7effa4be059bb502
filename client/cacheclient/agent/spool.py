"""Entries' bytes on their way through the agent: on disk, unless they are small and about to be sent."""

import itertools
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from queue import SimpleQueue

from cacheclient.agent.threads import spawn

CHUNK = 256 << 10
_REMOVALS_GATHER = 0.05  # Seconds, so that a busy agent does not wake a thread for each.
Read = Callable[[int], bytes]


class SpoolError(Exception):
    """The runner's disk refused an entry. The entry's bytes have been read all the same."""


class Body:
    """An entry. Its file goes with the last reference, so a reader never races with a remover."""

    __slots__ = ("_head", "_path", "_remove", "compile_ms", "size")

    def __init__(
        self, size: int, head: bytes, path: str | None = None, remove: Callable[[str], None] | None = None
    ) -> None:
        self.size, self._head, self._path, self._remove = size, head, path, remove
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
        if self._path and self._remove:
            self._remove(self._path)


class Spool:
    def __init__(self, folder: str) -> None:
        os.makedirs(folder, exist_ok=True)
        self._prefix = os.path.join(folder, "")
        self._numbers = itertools.count()
        self._unused: SimpleQueue[str] = SimpleQueue()
        spawn(self._remove_unused)

    def receive(self, read: Read, size: int, *, in_memory_up_to: int = 0) -> Body:
        chunks = read_chunks(read, size)
        if size <= in_memory_up_to:
            return Body(size, b"".join(chunks))
        first, path = next(chunks), f"{self._prefix}{next(self._numbers)}"
        body = Body(size, first[:4], path, self._unused.put)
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

    def _remove_unused(self) -> None:
        """On some disks a removal takes milliseconds, which no compile should wait for."""
        while True:
            if self._unused.empty():
                time.sleep(_REMOVALS_GATHER)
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
