"""Answers plain requests for small entries as `routes/entries.py` and `routes/batches.py` would.

What it declines has had no effect yet, so aiohttp can take the same request, and say what is wrong with it.
"""

import contextlib
import time
from collections.abc import Callable, Coroutine
from email.utils import formatdate
from functools import lru_cache
from typing import cast
from urllib.parse import unquote

from aiohttp import web

from cacheserver.auth.grants import Grant
from cacheserver.model.limits import SMALL_ENTRY_SIZE
from cacheserver.model.records import Answers
from cacheserver.model.uses import Chain
from cacheserver.protocol import batch
from cacheserver.protocol.keys import Form
from cacheserver.replica.accounting import Visit
from cacheserver.replica.lifecycle import Replica
from cacheserver.replica.reading import Hit
from cacheserver.telemetry.metrics import Metrics
from cacheserver.web import request_log
from cacheserver.web.access import Access
from cacheserver.web.bodies import takes_zstd
from cacheserver.web.hosts import Hosts
from cacheserver.web.outbox import Reply
from cacheserver.web.plain_requests import BATCH_ROOT, PlainRequest
from cacheserver.web.routes.batches import CONTENT_TYPE, frame_of
from cacheserver.web.routes.entries import HIT_HEADERS, MISS_TEXT, EntryRoutes, Target

LateReply = Coroutine[None, None, Reply | None]  # None declines the request after all.
Outcome = Reply | LateReply | None  # A reply at once, if nothing need be waited for.


def _head(status: str, headers: dict[str, str]) -> bytes:
    lines = (f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status}\r\n{''.join(lines)}\r\n".encode()


_MISS_BODY = f"{MISS_TEXT}\n".encode()
_HIT = _head("200 OK", {"Date": "%s", **HIT_HEADERS, batch.COMPILE_MS_HEADER: "%d", "Content-Length": "%d"})
_MISS = _head(
    "404 Not Found", {"Date": "%s", "Content-Type": "text/plain", "Content-Length": str(len(_MISS_BODY))}
)
_BATCH = _head("200 OK", {"Date": "%s", "Content-Type": CONTENT_TYPE, "Content-Length": "%d"})
_STORED = _head("201 Created", {"Date": "%s", "Content-Length": "0"})


@lru_cache(maxsize=1)
def _date(second: int) -> bytes:
    return formatdate(second, usegmt=True).encode()


class FastPath:
    def __init__(
        self,
        entries: EntryRoutes,
        access: Access,
        hosts: Hosts,
        replica: Replica,
        refuse: Callable[[Exception], web.Response],
        entry_limit: int,
        metrics: Metrics,
    ) -> None:
        self._entries = entries
        self._access = access
        self._check_host = hosts.check
        self._reader = replica.reader
        self._writer = replica.writer
        self._accounting = replica.accounting
        self._refuse = refuse
        self._entry_limit = entry_limit
        self._replies = metrics.fast_replies
        self._is_logged = request_log.is_on()

    def get(self, request: PlainRequest, visit: Visit) -> Outcome:
        started = time.perf_counter()
        try:
            target, grant = self._admit(request)
            answers = self._reader.recall(target[0], target[1])
            hit = self._reader.read_now(target[0], answers) if answers else None
        except Exception:
            return None
        if not answers or (hit and hit.body is None):
            return self._get_later(request, target, grant, visit, started)
        return self._entry_reply(request, target, grant, hit, visit, started)

    def begin_put(self, request: PlainRequest, visit: Visit) -> Callable[[bytes], LateReply] | None:
        """Gives what to call with the body, which declines nothing."""
        started = time.perf_counter()
        try:
            target, grant = self._admit(request)
            self._writer.check_room(target[0])
        except Exception:
            return None
        if request.body_size > self._entry_limit or not grant.writes(target[0].scopes[0]):
            return None

        async def put(body: bytes) -> Reply:
            try:
                await self._entries.put(target, grant, request.headers, contextlib.nullcontext(body), visit)
            except Exception as error:
                return self._refusal(request, error, started)
            self._note(request, "store", 201, started)
            return _STORED % _date(int(time.time())), b""

        return put

    def read_batch(self, request: PlainRequest, body: bytes) -> Outcome:
        """It declines a batch with an entry that is large, or not in our memory or the kernel's."""
        started = time.perf_counter()
        try:
            chain = self._access.projects.chain_of_prefix(self._path(request)[len(BATCH_ROOT) :])
            self._access.reader(request.headers.get("authorization"), chain.scopes[0].project)
            keys = batch.decode_keys(body)
        except Exception:
            return None
        known = [answers for key, _ in keys if (answers := self._reader.recall(chain, key))]
        if len(known) < len(keys):
            return self._read_batch_later(request, chain, keys, started)
        return self._batch_reply(request, chain, keys, known, started)

    def _path(self, request: PlainRequest) -> str:
        self._check_host(request.headers["host"])
        return unquote(request.path) if "%" in request.path else request.path

    def _admit(self, request: PlainRequest) -> tuple[Target, Grant]:
        return self._entries.admit(self._path(request), request.headers.get("authorization"))

    async def _get_later(
        self, request: PlainRequest, target: Target, grant: Grant, visit: Visit, started: float
    ) -> Reply | None:
        chain, key, _ = target
        try:
            hit = await self._reader.begin(chain, key)
            if hit and hit.body is None:
                hit = await self._reader.finish(chain, hit) if hit.size <= SMALL_ENTRY_SIZE else hit
        except Exception as error:
            return self._refusal(request, error, started)
        return self._entry_reply(request, target, grant, hit, visit, started)

    def _entry_reply(
        self,
        request: PlainRequest,
        target: Target,
        grant: Grant,
        hit: Hit | None,
        visit: Visit,
        started: float,
    ) -> Reply | None:
        chain, key, form = target
        if not hit:
            self._accounting.not_found(chain, form, key, visit, will_store=grant.writes(chain.scopes[0]))
            self._note(request, "not_found", 404, started)
            return _MISS % _date(int(time.time())), _MISS_BODY
        if not isinstance(body := hit.body, bytes):
            hit.close()
            return None
        self._reader.count_hit(chain, form, hit, visit)
        self._note(request, "hit", 200, started, len(body))
        return _HIT % (_date(int(time.time())), hit.found.record.compile_ms, len(body)), body

    async def _read_batch_later(
        self, request: PlainRequest, chain: Chain, keys: list[tuple[str, Form]], started: float
    ) -> Reply | None:
        try:
            found = await self._reader.find_all(chain, [key for key, _ in keys])
        except Exception as error:
            return self._refusal(request, error, started)
        return self._batch_reply(request, chain, keys, found, started)

    def _batch_reply(
        self,
        request: PlainRequest,
        chain: Chain,
        keys: list[tuple[str, Form]],
        found: list[Answers],
        started: float,
    ) -> Reply | None:
        zstd = takes_zstd(request.headers.get("accept-encoding"))
        parts, size, reads = [batch.MAGIC], 0, []
        for index, (key, form) in enumerate(keys):
            hits = self._reader.read_all_now(chain, form, found[index], takes_zstd=zstd)
            if hits is None:
                return None
            for hit in hits:
                body = cast(bytes, hit.body)
                parts += frame_of(index, hit), body
                size += len(body)
            if size > SMALL_ENTRY_SIZE:
                return None
            if not hits:
                parts.append(batch.FRAME.pack(index, batch.MISSING, 0, 0))
            reads.append((key, form, hits))
        visit = Visit()
        for key, form, hits in reads:
            self._reader.count_read(chain, key, form, hits, visit)
        self._note(request, "batch", 200, started, size)
        last = parts.pop()  # Most batches have one entry, which is then not copied.
        before = b"".join(parts)
        return _BATCH % (_date(int(time.time())), len(before) + len(last)) + before, last

    def _refusal(self, request: PlainRequest, error: Exception, started: float) -> Reply:
        reply = self._refuse(error)
        body = cast(bytes, reply.body)
        headers = {"Date": formatdate(usegmt=True), **reply.headers, "Content-Length": str(len(body))}
        self._note(request, "refused", reply.status, started)
        return _head(f"{reply.status} {reply.reason}", headers), body

    def _note(
        self, request: PlainRequest, operation: str, status: int, started: float, size: int = 0
    ) -> None:
        seconds = time.perf_counter() - started
        self._replies.add((operation, seconds, size))
        if self._is_logged:
            request_log.write(request.method, request.path, operation, status, seconds)
