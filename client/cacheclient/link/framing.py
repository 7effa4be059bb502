"""How the wrapper's own processes talk: typed records in frames, over a pipe or the agent's private socket.

    connection ::= secret frame*             the secret only from the side that connects
    frame      ::= size:u32 pickle body      (little-endian)

A record that has a body gives its size. The build can reach the socket and must not reach the agent's token,
so a pickle may name no class but this package's named tuples.
"""

from __future__ import annotations

import io
import pickle
import socket
import sys
from collections.abc import Iterable, Iterator
from typing import Any, Callable

CHUNK = 256 << 10

Read = Callable[[int], bytes]


class _Records(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = getattr(sys.modules.get(module), name, None) if module.startswith("cacheclient.") else None
        if isinstance(found, type) and issubclass(found, tuple):
            return found
        raise pickle.UnpicklingError(f"{module}.{name} is no record")


def frame(record: object) -> bytes:
    content = pickle.dumps(record, protocol=4)
    return len(content).to_bytes(4, "little") + content


def read_frame(read: Read) -> bytes:
    """A frame's pickle. Raises ConnectionError when the other side has gone."""
    return read_exactly(read, int.from_bytes(read_exactly(read, 4), "little"))


def record_in(content: bytes) -> Any:
    try:
        return _Records(io.BytesIO(content)).load()
    except (pickle.UnpicklingError, EOFError, TypeError, ValueError):
        raise ConnectionAbortedError(0, "a frame holds no record") from None


def read_chunks(read: Read, size: int) -> Iterator[bytes]:
    """Every chunk but the last is CHUNK bytes long, however little each `read` gives."""
    while size:
        pieces, wanted = [], min(size, CHUNK)
        size -= wanted
        while wanted:
            if not (piece := read(wanted)):
                raise ConnectionAbortedError(0, "the data was cut short")
            pieces.append(piece)
            wanted -= len(piece)
        yield b"".join(pieces)


def read_exactly(read: Read, size: int) -> bytes:
    return b"".join(read_chunks(read, size))


def discard(read: Read, size: int) -> None:
    for _ in read_chunks(read, size):
        pass


class Connection:
    """One end of a connection to the agent. All its faults are OSErrors."""

    def __init__(self, connected: socket.socket) -> None:
        self.socket = connected
        self.on_silence: Callable[[], None] | None = None
        """Called each time that the socket's timeout passes. It raises to give up, as its absence does."""
        self._unread = io.BytesIO()

    @staticmethod
    def to(address: str | int, secret: str, timeout: float) -> Connection:
        """`address` is a socket's path, or else a port on loopback."""
        connection = Connection(socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET))
        try:
            connection.socket.settimeout(timeout)
            connection.socket.connect(address if isinstance(address, str) else ("127.0.0.1", address))
            if isinstance(address, int):
                connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.write(secret.encode())
        except OSError:
            connection.close()
            raise
        return connection

    def send(self, record: object, body: Iterable[bytes] = ()) -> None:
        """A small body leaves in the same write as its record."""
        chunks = iter(body)
        self.write(frame(record) + next(chunks, b""))
        for chunk in chunks:
            self.write(chunk)

    def receive(self) -> Any:
        return record_in(read_frame(self.read))

    def read(self, size: int) -> bytes:
        """Up to `size` bytes, and none at the connection's end."""
        if data := self._unread.read(size):
            return data
        self._unread = io.BytesIO(self._patiently(self.socket.recv, max(size, 1 << 16)))
        return self._unread.read(size)

    def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._patiently(self.socket.send, rest) :]

    def close(self) -> None:
        self.socket.close()

    def _patiently(self, operation: Callable[[Any], Any], argument: object) -> Any:
        while True:
            try:
                return operation(argument)
            except socket.timeout:
                if self.on_silence is None:
                    raise
            self.on_silence()
