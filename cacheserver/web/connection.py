"""A client's connection: the limits on it, and whether the fast path or aiohttp answers it.

aiohttp costs several times what the rest of a hit does. So each request is first offered to the fast path
(`exchanges.py`). Two parsers must never share a request, so a connection comes back from aiohttp only when
that has answered, and was given the bytes of exactly one request. After pipelining, it stays with aiohttp.
"""

import asyncio
import time
from typing import cast

from aiohttp import web

from cacheserver.model import limits
from cacheserver.model.threads import cancel_all
from cacheserver.replica.accounting import Visit
from cacheserver.telemetry.metrics import Metrics
from cacheserver.web.buffers import Buffers
from cacheserver.web.exchanges import Exchanges
from cacheserver.web.fast_path import FastPath
from cacheserver.web.outbox import Outbox, Reply


def _refusal(status: str, text: str) -> bytes:
    head = f"HTTP/1.1 {status}\r\nConnection: close\r\nRetry-After: 2\r\nContent-Type: text/plain\r\n"
    return f"{head}Content-Length: {len(text) + 1}\r\n\r\n{text}\n".encode()


class Connections:
    """Makes connections, and closes those that break a limit."""

    def __init__(
        self, http: web.Server, fast_path: FastPath | None, buffers: Buffers, limit: int, metrics: Metrics
    ) -> None:
        self.http = http
        self.fast_path = fast_path
        self.buffers = buffers
        self.metrics = metrics
        self.outbox = Outbox()
        self.open: set[Connection] = set()
        self.late_replies: set[asyncio.Task[None]] = set()
        self.now = time.monotonic()  # To the second: all that the limits need.
        self._limit = limit
        self._idlest: list[Connection] = []

    def __call__(self) -> "Connection":
        return Connection(self)

    def admit(self, connection: "Connection") -> bool:
        """At the limit, a connection that has long been idle makes way: both tools reconnect."""
        while len(self.open) >= self._limit and self._idlest:
            if (idle := self._idlest.pop()) in self.open and idle.idle_for() > limits.HEADER_SECONDS:
                self.open.remove(idle)
                idle.transport.abort()
        if len(self.open) >= self._limit:
            self.metrics.error("too_many_connections")
            text = f"too many connections: the limit is {self._limit} (--max-connections)"
            connection.refuse("503 Service Unavailable", text)
            return False
        self.open.add(connection)
        return True

    def inspect(self) -> None:
        self.now = time.monotonic()
        for connection in list(self.open):
            connection.inspect()
        crowded = 2 * len(self.open) > self._limit
        self._idlest = sorted(self.open, key=Connection.idle_for) if crowded else []

    def close_idle(self) -> None:
        self.outbox.flush()
        for connection in list(self.open):
            if not connection.busy and (not connection.awaited_since or connection.idle_for() > 1):
                connection.transport.close()

    async def cancel_late_replies(self) -> None:
        await cancel_all(self.late_replies)


class Connection(asyncio.Protocol):
    def __init__(self, owner: Connections) -> None:
        self._owner = owner
        self._http: asyncio.Protocol | None = None
        self._is_with_http = False
        self._may_come_back = True
        self._handed_size = self._head_size = 0  # Of the request that aiohttp has.
        self._exchanges = Exchanges(self, owner.buffers, owner.late_replies)
        self._refused = False
        self._stalled_since = 0.0
        self._stalled_size = 0
        self._answered_size = 0  # The transport keeps all of a body until its last byte has left.
        self._active_at = owner.now
        self.awaited_since = owner.now  # When the request whose headers are awaited began; 0 if none is.
        self._head: bytes | None = b""  # What has come of that request; None once its headers have.
        self.busy = self.closing = False
        self.visit = Visit()

    @staticmethod
    def of(request: web.BaseRequest) -> "Connection | None":
        return cast(Connection, request.transport.get_protocol()) if request.transport else None

    def begin(self) -> None:
        self.busy, self.awaited_since = True, 0

    def end(self, request: web.BaseRequest) -> None:
        """aiohttp writes the rest of its reply before the event loop runs again."""
        self.busy, self._active_at, self._head = False, self._owner.now, b""
        is_all = self._handed_size == self._head_size + (request.content_length or 0)
        if not (is_all and request.content.is_eof()):
            self._may_come_back = False
        self._is_with_http, self._handed_size = not self._may_come_back, 0

    def send(self, reply: Reply) -> None:
        self._answered_size = len(reply[0]) + len(reply[1])
        self._owner.outbox.add(self.transport, reply)
        self.awaited_since, self._active_at = 0, self._owner.now

    def hand_over(self, data: bytes) -> None:
        self._owner.outbox.flush()
        if not self._http:
            self._http = self._owner.http()
            self._http.connection_made(self.transport)
            if self._stalled_since:
                self._http.pause_writing()
        self._is_with_http = True
        self.data_received(data)

    def idle_for(self) -> float:
        return 0 if self.busy else self._owner.now - self._active_at

    def inspect(self) -> None:
        now = self._owner.now
        self._exchanges.hand_over_if_slow(now)
        if self._stalled_since:
            allowed = limits.STALL_SECONDS + self._stalled_size / limits.MIN_BYTES_PER_SECOND / 16
            if now - self._stalled_since > allowed:
                self._owner.metrics.error("slow_client")
                self.transport.abort()
        elif self.awaited_since and now - self.awaited_since > limits.HEADER_SECONDS:
            self._owner.metrics.error("slow_client")
            self.refuse(
                "408 Request Timeout", f"a request's headers must come within {limits.HEADER_SECONDS} s"
            )
        elif self.idle_for() > limits.IDLE_SECONDS:
            self.transport.close()

    def refuse(self, status: str, text: str) -> None:
        """Closing at once, with a request unread, would reset the connection and lose the answer."""
        self._refused, self.awaited_since = True, 0
        if not self.transport.is_closing():
            self.transport.write(_refusal(status, text))
            asyncio.get_running_loop().call_later(0.5, self.transport.abort)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._owner.admit(self)

    def data_received(self, data: bytes) -> None:
        if self._refused:
            return
        if self._http and self._is_with_http:
            if self.busy or self.closing or self._head_fits(data):
                self._handed_size += len(data)
                self._http.data_received(data)
        else:
            owner = self._owner
            is_open = not self._stalled_since and not self.closing
            self._exchanges.receive(data, owner.fast_path if is_open else None, owner.now)

    def eof_received(self) -> None:
        self._owner.outbox.flush()
        if self._http:
            self._http.eof_received()

    def pause_writing(self) -> None:
        self._stalled_since = self._owner.now
        size = max(self.transport.get_write_buffer_size(), 0 if self._is_with_http else self._answered_size)
        if self._http:
            self._http.pause_writing()
        if self._owner.buffers.take(size):
            self._stalled_size = size
        else:
            self._owner.metrics.error("busy")
            self.transport.abort()

    def resume_writing(self) -> None:
        self._owner.buffers.give_back(self._stalled_size)
        self._stalled_since, self._stalled_size = 0, 0
        if self._http:
            self._http.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._owner.open.discard(self)
        self._owner.buffers.give_back(self._stalled_size)
        self._stalled_size = 0
        if self._exchanges.drop_upload():
            self._owner.metrics.error("aborted_upload")
        if self._http:
            self._http.connection_lost(exc)

    def _head_fits(self, data: bytes) -> bool:
        self.awaited_since = self.awaited_since or self._owner.now
        if self._head is None:
            return True
        head = (self._head + data[: limits.MAX_HEAD_SIZE]).lstrip(b"\r\n")
        end = head.find(b"\r\n\r\n", 0, limits.MAX_HEAD_SIZE)
        self._head, self._head_size = None if end >= 0 else head, end + 4
        if self._head is None or len(head) < limits.MAX_HEAD_SIZE:
            return True
        self._owner.metrics.error("too_large")
        text = f"a request's line and headers may have {limits.MAX_HEAD_SIZE} bytes"
        self.refuse("431 Request Header Fields Too Large", text)
        return False
