"""The HTTP that ccache, sccache and vcpkg speak, on loopback, for whoever holds the job's secret.

    /<cuda>/<position>/<key>   GET, HEAD, PUT, DELETE; PROPFIND and MKCOL on any path
    /vcpkg/<secret>/<sha>      GET, HEAD, PUT

vcpkg sends no header with a HEAD, so its URL holds a secret, which opens nothing but the packages. That URL
shows on curl's command line, so on Linux the caller must also be the job's own user.

An idle connection is never closed: the time between its lookup and its store is the compile's.
"""

from __future__ import annotations

import hmac
import socket
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

from cacheclient.agent.fronts.listeners import is_another_users
from cacheclient.agent.fronts.stock import Caller, StockTools
from cacheclient.agent.fronts.vcpkg import Packages, packages_path
from cacheclient.agent.spool import Body
from cacheclient.link.framing import discard
from cacheserver.protocol import webdav
from cacheserver.protocol.keys import split_key

_STRANGER_TIMEOUT = 10


def serve(connection: socket.socket, secret: str, tools: StockTools, packages: Packages) -> None:
    with connection, suppress(OSError):  # The tool has gone.
        _Handler(connection, secret, tools, packages)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    timeout = _STRANGER_TIMEOUT
    disable_nagle_algorithm = True

    def __init__(self, connection: socket.socket, secret: str, tools: StockTools, packages: Packages) -> None:
        self._secret, self._tools, self._packages, self._caller = secret, tools, packages, Caller()
        super().__init__(connection, ("127.0.0.1", 0), None)  # type: ignore[arg-type]

    def log_message(self, format: str, *args: object) -> None:
        """The agent's log is for its faults."""

    def _serve(self) -> None:
        size = self.headers.get("Content-Length", "0")
        try:
            if not self._is_admitted():
                self._refuse(401, "this agent serves another job")
                return
            if not size.isdecimal() or "Transfer-Encoding" in self.headers:
                raise ValueError("the request gives no plain Content-Length")
            self.connection.settimeout(None)
            is_package = self.path.startswith("/vcpkg/")
            self._reply(*(self._answer_vcpkg if is_package else self._answer)(int(size)))
        except ValueError as error:
            self._refuse(400, str(error))

    do_GET = do_HEAD = do_PUT = do_DELETE = do_PROPFIND = do_MKCOL = _serve

    def _is_admitted(self) -> bool:
        if self.path.startswith("/vcpkg/"):
            folder, expected = self.path.rpartition("/")[0], packages_path(self._secret)
            return hmac.compare_digest(folder.encode(), expected.encode()) and not is_another_users(
                self.connection
            )
        given = self.headers.get("Authorization", "")
        return hmac.compare_digest(given.encode(), f"Bearer {self._secret}".encode())

    def _answer_vcpkg(self, size: int) -> tuple[int, Body | bytes]:
        sha = self.path.rpartition("/")[2]
        if self.command == "PUT":
            self._packages.put(sha, self.rfile.read, size)
            return 201, b""
        discard(self.rfile.read, size)
        if self.command == "GET":
            body = self._packages.get(sha)
            return (200, body) if body else (404, b"")
        if self.command == "HEAD":
            return 200 if self._packages.has(sha) else 404, b""
        return 405, b""

    def _answer(self, size: int) -> tuple[int, Body | bytes]:
        method, read = self.command, self.rfile.read
        if method in ("PROPFIND", "MKCOL") or self.path.endswith(webdav.CHECK_NAME):
            discard(read, size)
            if method == "PROPFIND":
                return 207, webdav.COLLECTION
            return 404 if method == "GET" else 201, b""
        prefix, key, _form = split_key(self.path)
        cuda, position = prefix.strip("/").split("/")
        if cuda != self._tools.cuda or not position.isdecimal():
            raise ValueError(f"this agent has no scope at {prefix}")
        if method == "PUT" and position == "0":
            self._tools.put(self._caller, key, read, size)
            return 201, b""
        discard(read, size)
        if method == "GET":
            body = self._tools.get(self._caller, key, int(position))
            return (200, body) if body else (404, b"")
        if method == "DELETE" and position == "0":
            self._tools.delete(key)
            return 200, b""
        # ccache asks HEAD only to skip a store, and a store here costs less than finding out.
        return 404 if method == "HEAD" else 405, b""

    def _refuse(self, status: int, reason: str) -> None:
        self.close_connection = True
        self._reply(status, f"{reason}\n".encode())

    def _reply(self, status: int, body: Body | bytes) -> None:
        body = Body(len(body), [body]) if isinstance(body, bytes) else body
        self.send_response_only(status)
        self.send_header("Content-Length", str(body.size))
        self.end_headers()
        for chunk in body.chunks():
            self.wfile.write(chunk)
