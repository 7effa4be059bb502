"""The routes that the wrapper's agent uses."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator

from aiohttp import web

from cacheserver import __version__
from cacheserver.local.index import Found
from cacheserver.model.errors import BadRequestError
from cacheserver.model.limits import MAX_PREFETCH_ENTRY_SIZE, SMALL_ENTRY_SIZE
from cacheserver.model.records import Kind
from cacheserver.model.uses import Chain
from cacheserver.protocol import batch
from cacheserver.protocol.keys import Form, key_form
from cacheserver.protocol.scopes import BRANCH_PREFIX
from cacheserver.replica.accounting import TOOLS, Visit
from cacheserver.replica.cache import Cache, Hit
from cacheserver.telemetry.metrics import Metrics
from cacheserver.web import sending
from cacheserver.web.access import Access
from cacheserver.web.bodies import read_body, read_json
from cacheserver.web.buffers import Buffers
from cacheserver.web.routing import Route

_KEYS_PER_TURN = 64  # Then other requests get the event loop.
_WRITE_SIZE = 256 << 10
_MAX_REPORTED_MISSES = 1_000_000


class AgentRoutes:
    def __init__(
        self, cache: Cache, access: Access, buffers: Buffers, entry_limit: int, metrics: Metrics
    ) -> None:
        self._cache = cache
        self._access = access
        self._buffers = buffers
        self._entry_limit = entry_limit
        self._metrics = metrics

    def routes(self) -> list[Route]:
        return [
            Route("GET", "/api/v1/scope/*", self._scope),
            Route("POST", "/api/v1/batch/*", self._batch),
            Route("POST", "/api/v1/used/*", self._used),
        ]

    async def _scope(self, request: web.BaseRequest, prefix: str) -> web.Response:
        chain, grant = self._access.chain(request, prefix)
        own = chain.scopes[0]
        default_ref = self._access.projects.get(own.project).default_ref
        return web.json_response(
            {
                "version": __version__,
                **own._asdict(),
                "chain": [scope.ref for scope in chain.scopes],
                "default_branch": default_ref.removeprefix(BRANCH_PREFIX),
                "can_write": grant.writes(own),
                "max_entry_size": self._entry_limit,
                "empty": [self._cache.store.index.is_empty(each) for each in chain.scope_ids],
            }
        )

    async def _batch(self, request: web.BaseRequest, prefix: str) -> web.StreamResponse:
        chain, grant = self._access.chain(request, prefix)
        keys = batch.decode_keys(await read_body(request, batch.MAX_REQUEST_BYTES))
        prefetch = request.query.get("prefetch", "0") not in ("0", "false")
        reply = web.StreamResponse(headers={"Content-Type": "application/octet-stream"})
        parts, size = [batch.MAGIC], 0
        with sending.holding_stream(self._buffers, chain, grant) if prefetch else contextlib.nullcontext():
            async for index, position, hit in self._frames(chain, keys, prefetch):
                if not hit:
                    parts.append(batch.FRAME.pack(index, position, 0, 0))
                    continue
                record = hit.found.record
                parts.append(batch.FRAME.pack(index, position, record.compile_ms, record.content.size))
                size += record.content.size
                if isinstance(hit.body, bytes):
                    parts.append(hit.body)
                    if size < _WRITE_SIZE and hit.tier != "s3":
                        continue
                try:
                    await reply.prepare(request)
                    await reply.write(b"".join(parts))
                    if not isinstance(hit.body, bytes):
                        with sending.holding_stream(self._buffers, chain, grant):
                            if not await sending.send_body(self._cache, hit, request, reply):
                                return reply
                finally:
                    sending.close(hit)
                self._metrics.bytes_out.inc(size)
                parts, size = [], 0
                await asyncio.sleep(0)  # Real lookups go between a prefetch's writes.
        self._metrics.bytes_out.inc(size)
        if not reply.prepared:
            return web.Response(body=b"".join(parts), content_type="application/octet-stream")
        await reply.write_eof(b"".join(parts))
        return reply

    async def _frames(
        self, chain: Chain, keys: list[tuple[str, Form]], prefetch: bool
    ) -> AsyncGenerator[tuple[int, int, Hit | None]]:
        cache, visit = self._cache, Visit()
        warmed = 0
        for index, (key, form) in enumerate(keys):
            if index % _KEYS_PER_TURN == _KEYS_PER_TURN - 1:
                await asyncio.sleep(0)
            located = cache.find(chain, key)
            if located and prefetch and located[1].record.content.size > MAX_PREFETCH_ENTRY_SIZE:
                yield index, batch.SKIPPED, None
                continue
            hit = cache.open_now(*located) if located else None
            if located and not hit:
                if located[1].slot is None and index >= warmed:
                    warmed = self._warm(chain, keys, index)
                hit = await cache.open(chain, key, bulk=prefetch)
            if not hit:
                if not prefetch:
                    cache.accounting.not_found(chain, form, key, visit, will_store=True)
                yield index, batch.SKIPPED if located and prefetch else batch.MISSING, None
            elif not prefetch:
                cache.used(chain, form, hit.position, hit.found, hit.tier, visit)
            while hit:
                yield index, hit.position, hit
                if hit.found.record.content.kind != Kind.MANIFEST:
                    break
                hit = await cache.open(chain, key, hit.position + 1, bulk=prefetch)
                if hit and not prefetch:
                    cache.keep_warm(chain, hit.position, hit.found)

    def _warm(self, chain: Chain, keys: list[tuple[str, Form]], first: int) -> int:
        """Starts reading the next keys' ranges from S3, side by side. Gives the first key left out."""
        found: list[Found] = []
        size, index = 0, first
        while index < len(keys) and size < 16 * SMALL_ENTRY_SIZE and index - first < 200:
            if (located := self._cache.find(chain, keys[index][0])) and located[1].slot is None:
                found.append(located[1])
                size += located[1].record.content.blob_size
            index += 1
        if self._cache.remote and len(found) > 1:
            self._cache.remote.fetcher.read_ahead(each.record for each in found)
        return index

    async def _used(self, request: web.BaseRequest, prefix: str) -> web.Response:
        chain, _ = self._access.chain(request, prefix)
        body = await read_json(request)
        keys, misses, tool = body.get("hits", []), body.get("misses", 0), body.get("tool", "other")
        if (
            not isinstance(keys, list)
            or len(keys) > batch.MAX_KEYS
            or not all(isinstance(each, str) for each in keys)
        ):
            raise BadRequestError(f"hits must be a list of up to {batch.MAX_KEYS} keys")
        if type(misses) is not int or not 0 <= misses <= _MAX_REPORTED_MISSES or tool not in TOOLS.values():
            raise BadRequestError("misses must be a whole number, and tool one of ccache, sccache and other")
        visit = Visit()
        for number, (key, form) in enumerate([(key, key_form(key)) for key in keys]):
            if located := self._cache.find(chain, key):
                self._cache.used(chain, form, *located, "prefetch", visit)
            if number % _KEYS_PER_TURN == _KEYS_PER_TURN - 1:
                await asyncio.sleep(0)
        if misses:
            self._cache.accounting.missed(chain, tool, misses)
        return web.Response(status=204)
