"""Answers plain GETs and PUTs of small entries as `routes/entries.py` does, without aiohttp.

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
from cacheserver.protocol import batch
from cacheserver.replica.accounting import Visit
from cacheserver.replica.lifecycle import Replica
from cacheserver.replica.reading import Hit
from cacheserver.telemetry.metrics import Metrics
from cacheserver.web.outbox import Reply
from cacheserver.web.plain_requests import PlainRequest
from cacheserver.web.routes.entries import HIT_HEADERS, MISS_TEXT, EntryRoutes, Target

LateReply = Coroutine[None, None, Reply | None]  # None declines the request after all.


def _head(status: str, headers: dict[str, str]) -> bytes:
    lines = (f"{name}: {value}\r\n" for name, value in headers.items())
    return f"HTTP/1.1 {status}\r\n{''.join(lines)}\r\n".encode()


_MISS_BODY = f"{MISS_TEXT}\n".encode()
_HIT = _head("200 OK", {"Date": "%s", **HIT_HEADERS, batch.COMPILE_MS_HEADER: "%d", "Content-Length": "%d"})
_MISS = _head(
    "404 Not Found", {"Date": "%s", "Content-Type": "text/plain", "Content-Length": str(len(_MISS_BODY))}
)
_STORED = _head("201 Created", {"Date": "%s", "Content-Length": "0"})


@lru_cache(maxsize=1)
def _date(second: int) -> bytes:
    return formatdate(second, usegmt=True).encode()


class Shortcut:
    def __init__(
        self,
        entries: EntryRoutes,
        replica: Replica,
        refuse: Callable[[Exception], web.Response],
        entry_limit: int,
        metrics: Metrics,
    ) -> None:
        self._entries = entries
        self._reader = replica.reader
        self._writer = replica.writer
        self._accounting = replica.accounting
        self._refuse = refuse
        self._entry_limit = entry_limit
        self._quick_hits = metrics.quick_hits
        self._latency = {name: metrics.latency.labels(name) for name in ("not_found", "store", "refused")}

    def get(self, request: PlainRequest, visit: Visit) -> Reply | LateReply | None:
        """A reply at once, if nothing need be waited for."""
        started = time.perf_counter()
        try:
            target, grant = self._admit(request)
            answers = self._reader.recall(target[0], target[1])
            hit = self._reader.read_now(target[0], answers) if answers else None
        except Exception:
            return None
        if not answers or (hit and hit.body is None):
            return self._get_later(target, grant, visit, started)
        return self._reply(target, grant, hit, visit, started)

    def begin_put(self, request: PlainRequest, visit: Visit) -> Callable[[bytes], LateReply] | None:
        """Gives what to call with the body."""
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
                return self._refusal(error, started)
            self._latency["store"].observe(time.perf_counter() - started)
            return _STORED % _date(int(time.time())), b""

        return put

    def _admit(self, request: PlainRequest) -> tuple[Target, Grant]:
        path = unquote(request.path) if "%" in request.path else request.path
        return self._entries.admit(path, request.headers.get("authorization"))

    async def _get_later(self, target: Target, grant: Grant, visit: Visit, started: float) -> Reply | None:
        chain, key, _ = target
        try:
            hit = await self._reader.begin(chain, key)
            if hit and hit.body is None:
                hit = await self._reader.finish(chain, hit) if hit.size <= SMALL_ENTRY_SIZE else hit
        except Exception as error:
            return self._refusal(error, started)
        return self._reply(target, grant, hit, visit, started)

    def _reply(
        self, target: Target, grant: Grant, hit: Hit | None, visit: Visit, started: float
    ) -> Reply | None:
        chain, key, form = target
        if not hit:
            self._accounting.not_found(chain, form, key, visit, will_store=grant.writes(chain.scopes[0]))
            self._latency["not_found"].observe(time.perf_counter() - started)
            return _MISS % _date(int(time.time())), _MISS_BODY
        if not isinstance(body := hit.body, bytes):
            hit.close()
            return None
        self._reader.count_hit(chain, form, hit, visit)
        self._quick_hits.add((time.perf_counter() - started, len(body)))
        return _HIT % (_date(int(time.time())), hit.found.record.compile_ms, len(body)), body

    def _refusal(self, error: Exception, started: float) -> Reply:
        reply = self._refuse(error)
        body = cast(bytes, reply.body)
        headers = {"Date": formatdate(usegmt=True), **reply.headers, "Content-Length": str(len(body))}
        self._latency["refused"].observe(time.perf_counter() - started)
        return _head(f"{reply.status} {reply.reason}", headers), body
