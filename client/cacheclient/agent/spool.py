"""Entries' bytes on their way through the agent, in memory or on the runner's disk.

The disk is the build's. The agent writes to it only while RESERVE stays free, and never holds more of it
than it leaves. When there is no such room, it makes do with a bounded amount of memory.

A file that waits for upload is named `<number>+<size>+<label>`, so that the next agent can take it over.
"""

from __future__ import annotations

import io
import itertools
import os
import shutil
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from enum import Enum, auto
from queue import SimpleQueue
from typing import Callable, NamedTuple

from cacheclient.agent.account import worth
from cacheclient.agent.threads import spawn
from cacheclient.link.framing import CHUNK, Read, read_chunks
from cacheserver.protocol.units import format_size

HEAD = 4
RESERVE = 512 << 20
_MEMORY_FIRST = 24 << 20  # For small hits: writing, reading and removing a file costs more than all else.
_MEMORY_FOR_PREFETCH, _MEMORY_FOR_UPLOADS, _MEMORY = 32 << 20, 56 << 20, 64 << 20
_OVERHEAD = 1024  # Counted for each entry in memory.
_BLOCK = 4096


class SpoolError(Exception):
    """The runner's disk refused an entry. The entry's bytes have been read all the same."""


class NoRoomError(SpoolError):
    """There is no room for an entry, and none of it has been read."""


class Traits(NamedTuple):
    compile_ms: int = 0
    is_zstd: bool = False  # The bytes are a zstd frame of the entry.
    is_result: bool = True  # It is no manifest, and none of the launcher's receipts or pieces.


class Source(Enum):
    QUEUE = auto()
    LOCAL = auto()
    PREFETCH = auto()
    LOOKUP = auto()


class Body:
    """An entry. Its room is given back with the last reference, so a reader never races with a remover."""

    __slots__ = ("_pieces", "_spool", "path", "position", "size", "source", "traits")

    def __init__(
        self,
        size: int,
        pieces: Sequence[bytes],
        path: str | None = None,
        spool: Spool | None = None,
        traits: Traits = Traits(),  # noqa: B008 - it cannot change
    ) -> None:
        """`pieces` are the whole entry, or its first bytes when there is a `path`."""
        self.size, self._pieces, self.path, self._spool, self.traits = size, pieces, path, spool, traits
        self.source = Source.QUEUE
        self.position: int | None = None  # In the chain, for what came from the server.

    @property
    def is_manifest(self) -> bool:
        return bool(self._pieces) and is_manifest(self._pieces[0])

    @property
    def worth(self) -> float:
        """The seconds that a hit on it saves."""
        return worth(self.traits.compile_ms, self.size) if self.traits.is_result else 0

    def chunks(self) -> Iterator[bytes]:
        if self.path is None:
            yield from self._pieces
            return
        with open(self.path, "rb", buffering=0) as file:
            yield from read_chunks(file.read, self.size)

    def whole(self) -> bytes:
        return b"".join(self.chunks())

    def send(self, header: bytes, write: Callable[[bytes], object]) -> None:
        """A small entry leaves in the same write as its header."""
        chunks = self.chunks()
        write(header + next(chunks, b""))
        for chunk in chunks:
            write(chunk)

    def reader(self) -> Read:
        chunks, chunk = self.chunks(), io.BytesIO()

        def read(count: int) -> bytes:
            nonlocal chunk
            if data := chunk.read(count):
                return data
            chunk = io.BytesIO(next(chunks, b""))
            return chunk.read(count)

        return read

    def fill(self, pieces: Iterable[bytes]) -> None:
        self._pieces = list(pieces)

    def __del__(self) -> None:
        if self._spool:
            self._spool.release(self.size, self.path)


class Spool:
    def __init__(self, folder: str) -> None:
        os.makedirs(folder, exist_ok=True)
        self._folder = folder
        self._numbers = itertools.count()
        self._in_memory = self._on_disk = 0
        self._unwritten = 0  # Promised to files that are being received.
        self._lock = threading.RLock()  # A finaliser may run while its own thread holds it.
        self._unused: SimpleQueue[str] = SimpleQueue()
        spawn(self._remove_unused)

    def receive(self, read: Read, size: int) -> Body:
        """An entry that a compile waits for."""
        return self._receive(read, size, _MEMORY, "")

    def receive_ahead(self, read: Read, size: int) -> Body:
        return self._receive(read, size, _MEMORY_FOR_PREFETCH, "")

    def receive_upload(self, read: Read, size: int, label: str) -> Body:
        """It goes to disk if it can, where it outlives this process."""
        return self._receive(read, size, _MEMORY_FOR_UPLOADS, label)

    def recover(self) -> list[tuple[str, Body]]:
        """The whole uploads that an earlier agent has left, with their labels, oldest first."""
        found = []
        for entry in os.scandir(self._folder):
            with suppress(OSError, ValueError):
                number, size, label = entry.name.split("+", 2)
                if entry.stat().st_size == int(size):
                    found.append((int(number), label, Body(int(size), (), entry.path, self)))
                    self._on_disk += disk_size(int(size))
                    continue
            with suppress(OSError):
                os.unlink(entry.path)
        found.sort(key=lambda item: item[0])
        self._numbers = itertools.count(found[-1][0] + 1 if found else 0)
        return [(label, body) for _, label, body in found]

    def room_ahead(self) -> int:
        """About how many more bytes prefetch can place."""
        return max(self._disk_room(), 0) + max(_MEMORY_FOR_PREFETCH - self._in_memory, 0)

    def shortage(self) -> int:
        """How many bytes the agent has to give back, because the build has filled the disk further."""
        return min(max(-self._disk_room(), 0), self._on_disk) if self._on_disk else 0

    def release(self, size: int, path: str | None) -> None:
        with self._lock:
            if path:
                self._on_disk -= disk_size(size)
                self._unused.put(path)
            else:
                self._in_memory -= size + _OVERHEAD

    def _disk_room(self) -> int:
        try:
            free = shutil.disk_usage(os.path.dirname(self._folder)).free - self._unwritten
        except OSError:
            free = 0
        return min(free - RESERVE, (free - self._on_disk) // 2)

    def _receive(self, read: Read, size: int, memory_limit: int, label: str) -> Body:
        with self._lock:
            memory = self._in_memory + size + _OVERHEAD
            prefers_memory = not label and size <= CHUNK and memory <= _MEMORY_FIRST
            if not prefers_memory and disk_size(size) <= self._disk_room():
                name = f"{next(self._numbers)}+{size}+{label}" if label else str(next(self._numbers))
                body = Body(size, (), os.path.join(self._folder, name), self)
                self._on_disk += disk_size(size)
                self._unwritten += size
            elif memory <= memory_limit:
                body = Body(size, (), None, self)
                self._in_memory = memory
            else:
                raise NoRoomError(
                    f"there was no room for an entry of {format_size(size)}, since the agent leaves the last "
                    f"{format_size(RESERVE)} of {self._folder}'s disk to the build: use another TMPDIR"
                )
        if body.path:
            self._write(body, body.path, read_chunks(read, size))
        else:
            body.fill(read_chunks(read, size))
        return body

    def _write(self, body: Body, path: str, chunks: Iterator[bytes]) -> None:
        left, file = body.size, None
        try:
            first = next(chunks, b"")
            body.fill([first[:HEAD]])
            with ExitStack() as stack:
                for chunk in itertools.chain([first], chunks):  # The sender's errors pass, the disk's do not.
                    with self._lock:
                        self._unwritten -= len(chunk)
                        left -= len(chunk)
                    try:
                        file = file or stack.enter_context(open(path, "wb", buffering=0))
                        while chunk:
                            chunk = chunk[file.write(chunk) :]
                    except OSError as error:
                        for _ in chunks:
                            pass
                        raise SpoolError(
                            f"the agent cannot write to {self._folder}: {error.strerror}"
                        ) from None
        finally:
            with self._lock:
                self._unwritten -= left

    def _remove_unused(self) -> None:
        """On some disks a removal takes milliseconds, which no compile should wait for."""
        while True:
            with suppress(OSError):
                os.unlink(self._unused.get())


def is_manifest(head: bytes) -> bool:
    """Whether an entry that begins with these HEAD bytes is a ccache manifest."""
    return head[:2] == b"\xcc\xac" and head[3:4] == b"\x01"


def disk_size(size: int) -> int:
    return (size // _BLOCK + 1) * _BLOCK
