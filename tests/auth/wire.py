"""Requests a few bytes at a time, as no HTTP library would send them."""

import http.client
import socket

from testbed.processes import Reply


def head(method, path, headers):
    lines = [
        f"{method} {path} HTTP/1.1",
        "Host: test",
        *(f"{name}: {value}" for name, value in headers.items()),
    ]
    return "".join(f"{line}\r\n" for line in [*lines, ""]).encode()


def connect(port, first=b"", timeout=60):
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)  # So that not reading is soon felt.
    client.settimeout(timeout)
    client.connect(("127.0.0.1", port))
    client.sendall(first)
    return client


def finish(client):
    """Reads one reply, and closes."""
    with client, http.client.HTTPResponse(client) as response:
        response.begin()
        return Reply(response.status, response.read(), response.headers)
