"""The endpoints that the tools connect to. Each connection has a thread to itself."""

from __future__ import annotations

import os
import re
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import Callable

from cacheclient.agent.spool import Read
from cacheclient.agent.threads import spawn

Converse = Callable[[Read, Callable[[bytes], object]], None]


class _Acceptors:
    """Threads that each accept a connection and then serve it. One is always left to accept the next."""

    def __init__(self, listener: socket.socket, serve: Callable[[socket.socket], None]) -> None:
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


def listen_on_loopback(serve: Callable[[socket.socket], None]) -> int:
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    _Acceptors(listener, serve)
    return int(listener.getsockname()[1])


if sys.platform == "win32":
    import _winapi

    _BUFFER = 1 << 16
    _REJECT_REMOTE_CLIENTS = 0x8

    def listen_privately(folder: str, name: str, converse: Converse) -> str | None:
        """A named pipe. By default only its creator and administrators may write to one."""
        endpoint = f"cacheclient-{os.urandom(8).hex()}-{name}"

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

        try:
            spawn(accept, create(_winapi.FILE_FLAG_FIRST_PIPE_INSTANCE))
        except OSError:
            return None
        return endpoint

else:

    def listen_privately(folder: str, name: str, converse: Converse) -> str | None:
        """A socket in the job's private folder. None when its path is too long, or unfit for a URL."""
        path = os.path.join(folder, name)
        if not re.fullmatch(r"[A-Za-z0-9_./-]{1,100}", path):
            return None

        def serve(connection: socket.socket) -> None:
            with connection, connection.makefile("rb") as stream, suppress(OSError):
                converse(stream.read, connection.sendall)

        try:
            _Acceptors(socket.create_server(path, family=socket.AF_UNIX, backlog=1024), serve)
        except OSError:
            return None
        return path
