"""The HTTP that ccache and sccache speak, on loopback, for whoever holds the job's secret.

    /<cuda>/<rank>/<key>   GET, HEAD, PUT, DELETE; PROPFIND and MKCOL on any path
    /turn                  POST, and then the lines of `turns`
    /guess                 POST, and then the lines of `guess_front`
    /vcpkg/<secret>/<sha>  GET, HEAD, PUT
    /control/<command>     POST, JSON in and out, for the wrapper's own commands

vcpkg sends no header with a HEAD, so its URL holds a secret, which opens nothing but the packages. That URL
shows on curl's command line, so on Linux the caller must also be the job's own user.

An idle connection is never closed: the time between its lookup and its store is the compile's.
"""

from __future__ import annotations

import hmac
import json
import socket
from typing import Any, BinaryIO, Callable, Mapping, NamedTuple

from cacheclient.agent import guess_front
from cacheclient.agent.channel import Caller, Channel
from cacheclient.agent.listeners import is_another_users
from cacheclient.agent.packages import Packages
from cacheclient.agent.spool import Body, discard, read_exactly
from cacheclient.agent.turns import Turns
from cacheserver.protocol import webdav
from cacheserver.protocol.keys import split_key
from cacheserver.protocol.text import without_prefix

Control = Mapping[str, Callable[[Any], object]]

_MAX_LINE, _MAX_HEADERS = 8192, 64
_STRANGER_TIMEOUT = 10


class Request(NamedTuple):
    method: str
    path: str
    authorization: bytes
    size: int
    awaits_continue: bool


def read_request(stream: BinaryIO) -> Request | None:
    """Reads up to the body. None at the end of the stream, and ValueError for what no tool sends."""
    if not (line := stream.readline(_MAX_LINE)):
        return None
    method, path, _ = line.decode("ascii").split()
    headers = {}
    for _count in range(_MAX_HEADERS):
        name, colon, value = stream.readline(_MAX_LINE).partition(b":")
        if not colon:
            break
        headers[name.lower()] = value.strip()
    size = headers.get(b"content-length", b"0")
    if name not in (b"\r\n", b"\n") or not size.isdigit() or b"transfer-encoding" in headers:
        raise ValueError("the headers are cut short or too long, or give no plain Content-Length")
    return Request(method, path, headers.get(b"authorization", b""), int(size), b"expect" in headers)


class HttpFront:
    def __init__(
        self,
        secret: str,
        channels: Mapping[str, Channel],
        packages: Packages,
        control: Control,
        turns: Turns | None = None,
    ) -> None:
        self._authorization = f"Bearer {secret}".encode()
        self._channels, self._packages, self._control = channels, packages, control
        self._turns = turns
        self.packages_path = "/vcpkg/" + hmac.digest(secret.encode(), b"vcpkg", "sha256").hex()[:32]

    def serve(self, connection: socket.socket) -> None:
        with connection, connection.makefile("rb") as stream:
            try:
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._converse(connection, stream)
            except OSError:
                pass  # The tool has gone.

    def _converse(self, connection: socket.socket, stream: BinaryIO) -> None:
        caller = Caller()
        connection.settimeout(_STRANGER_TIMEOUT)
        try:
            while request := read_request(stream):
                if not self._admits(request, connection):
                    _reply(connection, 401, b"this agent serves another job\n")
                    return
                if connection.gettimeout():
                    connection.settimeout(None)
                if self._turns and request.path == "/turn":
                    self._turns.converse(stream, connection)
                    return
                if request.path == "/guess":
                    guess_front.converse(self._channels, stream, connection)
                    return
                if request.awaits_continue:
                    connection.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
                _reply(connection, *self._answer(caller, request, stream))
        except ValueError as error:
            _reply(connection, 400, f"{error}\n".encode())

    def _admits(self, request: Request, connection: socket.socket) -> bool:
        if request.path.startswith("/vcpkg/"):
            folder = request.path.rpartition("/")[0]
            return hmac.compare_digest(folder, self.packages_path) and not is_another_users(connection)
        return hmac.compare_digest(request.authorization, self._authorization)

    def _answer_vcpkg(self, request: Request, stream: BinaryIO) -> tuple[int, Body | bytes]:
        sha = request.path.rpartition("/")[2]
        if request.method == "PUT":
            self._packages.put(sha, stream.read, request.size)
            return 201, b""
        discard(stream.read, request.size)
        if request.method == "GET":
            body = self._packages.get(sha)
            return (200, body) if body else (404, b"")
        if request.method == "HEAD":
            return 200 if self._packages.has(sha) else 404, b""
        return 405, b""

    def _answer(self, caller: Caller, request: Request, stream: BinaryIO) -> tuple[int, Body | bytes]:
        method, path, size = request.method, request.path, request.size
        if path.startswith("/vcpkg/"):
            return self._answer_vcpkg(request, stream)
        if command := self._control.get(without_prefix(path, "/control/")):
            return 200, json.dumps(command(json.loads(read_exactly(stream.read, size)))).encode()
        if method in ("PROPFIND", "MKCOL") or path.endswith(webdav.CHECK_NAME):
            discard(stream.read, size)
            return (
                (207, webdav.COLLECTION) if method == "PROPFIND" else (404 if method == "GET" else 201, b"")
            )

        prefix, key, _form = split_key(path)
        cuda, rank = prefix.strip("/").split("/")
        if cuda not in self._channels or not rank.isdigit():
            raise ValueError(f"this agent has no scope at {prefix}")
        channel = self._channels[cuda]
        if method == "PUT" and rank == "0":
            channel.put(caller, key, stream.read, size)
            return 201, b""
        discard(stream.read, size)
        if method == "GET":
            body = channel.get(caller, key, int(rank))
            return (200, body) if body else (404, b"")
        if method == "DELETE" and rank == "0":
            channel.delete(key)
            return 200, b""
        # ccache asks HEAD only to skip a store, and a store here costs less than finding out.
        return 404 if method == "HEAD" else 405, b""


def _reply(connection: socket.socket, status: int, body: Body | bytes) -> None:
    if isinstance(body, bytes):
        body = Body(len(body), [body])
    body.send(b"HTTP/1.1 %d -\r\nContent-Length: %d\r\n\r\n" % (status, body.size), connection.sendall)
