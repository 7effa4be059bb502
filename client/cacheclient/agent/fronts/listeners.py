"""The endpoints that the launchers and the tools connect to. Each connection has a thread to itself."""

from __future__ import annotations

import os
import re
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import Callable

from cacheclient.agent.messages import Handover
from cacheclient.agent.threads import spawn
from cacheclient.link.framing import Read

Converse = Callable[[Read, Callable[[bytes], object]], None]
Serve = Callable[[socket.socket], None]


class Listeners:
    """The successor of an agent listens at the same addresses: on its very sockets, except on Windows."""

    def __init__(self, folder: str, earlier: Handover) -> None:
        self.ports: dict[str, int] = {}
        self.sockets: dict[str, int] = {}
        self._folder, self._earlier = folder, earlier
        self._unopened: list[tuple[socket.socket, Serve]] = []

    def on_loopback(self, name: str, serve: Serve) -> int:
        listener = self._listen(name, socket.AF_INET, ("127.0.0.1", self._earlier.ports.get(name, 0)), serve)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Its connections inherit that.
        self.ports[name] = listener.getsockname()[1]
        return self.ports[name]

    def in_folder(self, name: str, serve: Serve) -> str | None:
        """A socket in the job's folder. None on Windows, and when the path is long or unfit for a URL."""
        path = os.path.join(self._folder, name)
        if sys.platform != "win32" and re.fullmatch(r"[A-Za-z0-9_./-]{1,100}", path):
            with suppress(OSError):
                self._listen(name, socket.AF_UNIX, path, serve)
                return path
        return None

    def for_ccache(self, name: str, converse: Converse) -> str | None:
        """What its storage-helper protocol needs: a named pipe on Windows, and otherwise such a socket."""

        def serve(connection: socket.socket) -> None:
            with connection, connection.makefile("rb") as stream, suppress(OSError):
                converse(stream.read, connection.sendall)

        if sys.platform == "win32":
            with suppress(OSError):
                return _listen_on_pipe(f"{self._earlier.pipe_prefix}-{name}", converse)
        return self.in_folder(name, serve)

    def open(self) -> None:
        for listener, serve in self._unopened:
            _Acceptors(listener, serve)

    def _listen(self, name: str, family: int, address: str | tuple[str, int], serve: Serve) -> socket.socket:
        if name in self._earlier.sockets:
            listener = socket.socket(fileno=self._earlier.sockets[name])
        else:
            if isinstance(address, str):  # An agent that had no successor may have left it.
                with suppress(FileNotFoundError):
                    os.unlink(address)
            listener = socket.create_server(address, family=family, backlog=1024)
        if sys.platform != "win32":
            self.sockets[name] = listener.fileno()
        self._unopened.append((listener, serve))
        return listener


def is_another_users(connection: socket.socket) -> bool:
    """Whether a loopback connection is known to come from another user. Only Linux tells."""
    if sys.platform != "linux":
        return False
    loopback = int.from_bytes(socket.inet_aton("127.0.0.1"), sys.byteorder)
    peer_host, peer_port = connection.getpeername()
    if peer_host != "127.0.0.1":
        return True
    ends = [f"{loopback:08X}:{port:04X}" for port in (peer_port, connection.getsockname()[1])]
    for _ in range(3):  # A row can be skipped while other connections come and go.
        try:
            with open("/proc/net/tcp") as table:
                rows = [line.split() for line in table][1:]
        except OSError:
            return False
        # A caller that has closed its end already has no row, or one without an inode and an owner.
        if not rows or any(row[1:3] == ends and row[7] == str(os.getuid()) and row[9] != "0" for row in rows):
            return False
    return True


class _Acceptors:
    """Threads that each accept a connection and then serve it. One is always left to accept the next."""

    def __init__(self, listener: socket.socket, serve: Serve) -> None:
        self._listener, self._serve = listener, serve
        self._idle = 1
        self._lock = threading.Lock()
        spawn(self._run)

    def _run(self) -> None:
        while True:
            try:
                connection, _ = self._listener.accept()
            except OSError:  # Out of file descriptors, or the caller has left already.
                time.sleep(0.01)
                continue
            with self._lock:
                if self._idle == 1:
                    spawn(self._run)
                else:
                    self._idle -= 1
            self._serve(connection)
            with self._lock:
                self._idle += 1


if sys.platform == "win32":
    import _winapi

    _BUFFER = 1 << 16
    _REJECT_REMOTE_CLIENTS = 0x8

    def _listen_on_pipe(endpoint: str, converse: Converse) -> str:
        """By default only a pipe's creator and administrators may write to it."""

        def create(flags: int = 0) -> int:
            return _winapi.CreateNamedPipe(
                rf"\\.\pipe\{endpoint}",
                _winapi.PIPE_ACCESS_DUPLEX | flags,
                _REJECT_REMOTE_CLIENTS,
                _winapi.PIPE_UNLIMITED_INSTANCES,
                _BUFFER,
                _BUFFER,
                0,
                _winapi.NULL,
            )

        def serve(pipe: int) -> None:
            def read(size: int) -> bytes:
                data = b""
                while len(data) < size:  # A closed pipe raises.
                    data += _winapi.ReadFile(pipe, size - len(data))[0]
                return data

            with suppress(OSError):
                converse(read, lambda data: _winapi.WriteFile(pipe, data))
            _winapi.CloseHandle(pipe)

        def accept(pipe: int) -> None:
            while True:
                with suppress(OSError):  # It also fails when the client came first, or has left again.
                    _winapi.ConnectNamedPipe(pipe)
                # The next instance exists before this one can close, or the name would vanish in between.
                connected, pipe = pipe, create()
                spawn(serve, connected)

        spawn(accept, create(_winapi.FILE_FLAG_FIRST_PIPE_INSTANCE))
        return endpoint
