"""A launcher's own connection to the job's agent. It begins as an HTTP request, and goes on in lines."""

from __future__ import annotations

import os
import socket
import time
from contextlib import suppress

from cacheclient.launcher.call import Call
from cacheclient.launcher.settings import BYPASS

_CONNECT_SECONDS = 5
_LOOK_UP_EVERY = 0.5


def connect(call: Call, path: str) -> socket.socket:
    connection = socket.socket()
    try:
        connection.settimeout(_CONNECT_SECONDS)
        connection.connect(("127.0.0.1", call.settings.agent_port))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        request = f"POST {path} HTTP/1.1\r\nAuthorization: Bearer {call.settings.secret}\r\n\r\n"
        connection.sendall(request.encode())
    except OSError:
        connection.close()
        raise
    connection.settimeout(_LOOK_UP_EVERY)
    return connection


def receive(call: Call, connection: socket.socket, size: int, seconds: float = float("inf")) -> bytes:
    """Up to `size` bytes, or none when the agent has died. It waits only while the call is of use."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(socket.timeout):
            return connection.recv(size)
        call.check_wanted()
        if os.path.exists(os.path.join(call.settings.folder, BYPASS)):
            break
    raise OSError("the job has given up on its agent")
