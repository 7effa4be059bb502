"""One connection's requests for as long as the shortcut takes them, one after another.

The first request that it declines, that comes before the last reply has been made, or whose body is slow,
is handed over with all that has come since.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from cacheserver.replica.accounting import Visit
from cacheserver.web import plain_requests
from cacheserver.web.buffers import Buffers
from cacheserver.web.outbox import Reply
from cacheserver.web.shortcut import LateReply, Shortcut

_QUICK_BODY_SECONDS = 1.5  # A slower one goes to aiohttp, whose route knows how slow a body may be.


class Client(Protocol):
    transport: asyncio.Transport
    visit: Visit
    busy: bool

    def begin(self) -> None:
        """A request's headers have come, and its reply will take a while."""

    def send(self, reply: Reply) -> None: ...

    def hand_over(self, data: bytes) -> None: ...


@dataclass(slots=True)
class _Upload:
    """A PUT whose body is still coming."""

    began_at: float
    head_size: int
    missing_size: int
    put: Callable[[bytes], LateReply]


class Exchanges:
    def __init__(self, client: Client, buffers: Buffers, late_replies: set[asyncio.Task[None]]) -> None:
        self._client = client
        self._buffers = buffers
        self._late_replies = late_replies
        self._held: list[bytes] = []  # The present request, in case it is handed over.
        self._held_size = 0  # What of that counts among the buffers.
        self._upload: _Upload | None = None
        self._early = b""  # What has come while a reply was awaited.

    def receive(self, data: bytes, shortcut: Shortcut | None, now: float) -> None:
        client = self._client
        if self._upload:
            self._add_to_upload(self._upload, data)
        elif client.busy:
            self._early += data
            client.transport.pause_reading()
        elif not shortcut or not (request := plain_requests.parse(data)):
            client.hand_over(data)
        elif request.is_put:
            self._begin_put(request, data, shortcut, now)
        elif isinstance(reply := shortcut.get(request, client.visit), tuple):
            client.send(reply)
        elif reply:
            client.begin()
            self._held = [data]
            self._reply_later(reply)
        else:
            client.hand_over(data)

    def hand_over_if_slow(self, now: float) -> None:
        if self._upload and now - self._upload.began_at > _QUICK_BODY_SECONDS:
            self._client.hand_over(self._let_go())

    def drop_upload(self) -> bool:
        """Says whether there was one."""
        return bool(self._upload and self._let_go())

    def _begin_put(
        self, request: plain_requests.PlainRequest, data: bytes, shortcut: Shortcut, now: float
    ) -> None:
        if put := shortcut.begin_put(request, self._client.visit):
            self._client.begin()
            self._upload = _Upload(now, request.head_size, request.head_size + request.body_size, put)
            self._add_to_upload(self._upload, data)
        else:
            self._client.hand_over(data)

    def _add_to_upload(self, upload: _Upload, data: bytes) -> None:
        if len(data) > upload.missing_size or not self._buffers.take(len(data), share=0.5):
            self._client.hand_over(self._let_go() + data)
            return
        self._held.append(data)
        self._held_size += len(data)
        upload.missing_size -= len(data)
        if not upload.missing_size:
            first, *others = self._held
            self._upload, self._held = None, []  # A PUT is not declined from here on.
            self._reply_later(upload.put(b"".join((memoryview(first)[upload.head_size :], *others))))

    def _reply_later(self, late: LateReply) -> None:
        task = asyncio.create_task(self._await_reply(late))
        self._late_replies.add(task)
        task.add_done_callback(self._late_replies.discard)

    async def _await_reply(self, late: LateReply) -> None:
        client = self._client
        try:
            reply = await late
        except BaseException:
            client.transport.abort()
            raise
        finally:
            request = self._let_go()
        if client.transport.is_closing():
            return
        early, self._early = self._early, b""
        if reply:
            client.send(reply)
        if early:
            client.transport.resume_reading()
        if early or not reply:
            client.hand_over(early if reply else request + early)

    def _let_go(self) -> bytes:
        """Ends the present request, and gives what has come of it."""
        held, self._held, self._upload = self._held, [], None
        self._buffers.give_back(self._held_size)
        self._held_size, self._client.busy = 0, False
        return b"".join(held)
