"""One connection's requests for as long as the fast path takes them, one after another.

A request that it declines, that comes before the last reply has been made, or whose body is slow,
is handed over with all that has come since.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from cacheserver.replica.accounting import Visit
from cacheserver.web import plain_requests
from cacheserver.web.buffers import Buffers
from cacheserver.web.fast_path import FastPath, LateReply, Outcome
from cacheserver.web.outbox import Reply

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
    """A request whose body is still coming."""

    began_at: float
    head_size: int
    missing_size: int
    answer: Callable[[bytes], Outcome]
    may_decline: bool


class Exchanges:
    def __init__(self, client: Client, buffers: Buffers, late_replies: set[asyncio.Task[None]]) -> None:
        self._client = client
        self._buffers = buffers
        self._late_replies = late_replies
        self._held: list[bytes] = []  # The present request, in case it is handed over.
        self._held_size = 0  # What of that counts among the buffers.
        self._upload: _Upload | None = None
        self._early = b""  # What has come while a reply was awaited.

    def receive(self, data: bytes, fast_path: FastPath | None, now: float) -> None:
        client = self._client
        if self._upload:
            self._add_to_upload(self._upload, data)
        elif client.busy:
            self._early += data
            client.transport.pause_reading()
        elif not fast_path or not (request := plain_requests.parse(data)):
            client.hand_over(data)
        elif request.method == "GET":
            self._answer(fast_path.get(request, client.visit), data)
        elif request.method == "PUT":
            if put := fast_path.begin_put(request, client.visit):
                self._begin_upload(request, data, put, now)
            else:
                client.hand_over(data)
        elif len(data) == request.head_size + request.body_size:
            self._answer(fast_path.read_batch(request, data[request.head_size :]), data)
        else:
            self._begin_upload(request, data, partial(fast_path.read_batch, request), now)

    def hand_over_if_slow(self, now: float) -> None:
        if self._upload and now - self._upload.began_at > _QUICK_BODY_SECONDS:
            self._client.hand_over(self._let_go())

    def drop_upload(self) -> bool:
        """Says whether there was one."""
        return bool(self._upload and self._let_go())

    def _answer(self, outcome: Outcome, request: bytes) -> None:
        if isinstance(outcome, tuple):
            self._client.send(outcome)
        elif outcome:
            self._client.begin()
            self._held = [request]
            self._reply_later(outcome)
        else:
            self._client.hand_over(request)

    def _begin_upload(
        self,
        request: plain_requests.PlainRequest,
        data: bytes,
        answer: Callable[[bytes], Outcome],
        now: float,
    ) -> None:
        self._client.begin()
        size = request.head_size + request.body_size
        self._upload = _Upload(now, request.head_size, size, answer, may_decline=request.method != "PUT")
        self._add_to_upload(self._upload, data)

    def _add_to_upload(self, upload: _Upload, data: bytes) -> None:
        if len(data) > upload.missing_size or not self._buffers.take(len(data), share=0.5):
            self._client.hand_over(self._let_go() + data)
            return
        self._held.append(data)
        self._held_size += len(data)
        upload.missing_size -= len(data)
        if upload.missing_size:
            return
        if upload.may_decline:
            request = self._let_go()
            self._answer(upload.answer(request[upload.head_size :]), request)
        else:  # Its body goes on counting among the buffers until it is answered.
            (first, *others), self._upload = self._held, None
            self._answer(upload.answer(b"".join((memoryview(first)[upload.head_size :], *others))), b"")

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
