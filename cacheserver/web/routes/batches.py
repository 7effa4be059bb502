"""Many entries in one reply. `protocol.batch` has the grammar."""

import asyncio
import contextlib
from functools import partial

from aiohttp import web

from cacheserver.auth.grants import Grant
from cacheserver.model.records import Record
from cacheserver.model.uses import Chain
from cacheserver.protocol import batch
from cacheserver.replica.reading import Answer, Hit, Reader
from cacheserver.telemetry.metrics import Metrics
from cacheserver.web.access import Access
from cacheserver.web.bodies import read_body, takes_zstd
from cacheserver.web.routing import Route
from cacheserver.web.sending import STREAM_MEMORY, WRITE_SIZE, Sender

CONTENT_TYPE = "application/octet-stream"
_KEY_MEMORY = 400  # A key in the request, and decoded.
_FEW_KEYS = 64


def routes(access: Access, reader: Reader, sender: Sender, metrics: Metrics) -> list[Route]:
    async def read_batch(request: web.BaseRequest, prefix: str) -> web.StreamResponse:
        chain, grant = access.chain(request, prefix)
        keys = batch.decode_keys(await read_body(request, batch.MAX_REQUEST_BYTES))
        prefetch = _switch(request, "prefetch")
        reply = _Reply(request, chain, grant, sender, metrics)
        zstd = takes_zstd(request.headers.get("Accept-Encoding"))
        answers = reader.read_many(chain, keys, prefetch=prefetch, takes_zstd=zstd, on_wait=reply.keep_posted)
        # Memory for a long reply is taken first, so that a lack of it is a refusal and not a cut reply.
        is_long = prefetch or len(keys) > _FEW_KEYS
        with reply.reserving(STREAM_MEMORY + len(keys) * _KEY_MEMORY if is_long else 0):
            async with contextlib.aclosing(answers):
                async for answer in answers:
                    if (hit := reply.queue(answer)) and not await reply.send(hit):
                        break
        return await reply.finish()

    return [Route("POST", "/api/v1/batch/*", read_batch)]


def frame_of(index: int, hit: Hit) -> bytes:
    return batch.FRAME.pack(
        index, hit.position + batch.ZSTD * hit.zstd, hit.found.record.compile_ms, hit.size
    )


def _switch(request: web.BaseRequest, name: str) -> bool:
    return request.query.get(name, "0") not in ("0", "false")


class _Reply:
    """Gathers small frames into large writes. A reply that fits one write is sent with its length."""

    def __init__(
        self, request: web.BaseRequest, chain: Chain, grant: Grant, sender: Sender, metrics: Metrics
    ) -> None:
        self._request = request
        self._sender = sender
        self._holding = partial(sender.holding, chain, grant)
        self._bytes_out = metrics.bytes_out
        self._stream = web.StreamResponse(headers={"Content-Type": CONTENT_TYPE})
        self._parts = [batch.MAGIC]
        self._size = 0  # Of the entries among the parts.
        self._is_reserved = False

    def reserving(self, size: int) -> contextlib.AbstractContextManager[None]:
        """Holds memory for the whole reply, in place of some for each write."""
        self._is_reserved = bool(size)
        return self._holding(size)

    def queue(self, answer: Answer) -> Hit | None:
        """Gives the answer's hit if it is time to `send`."""
        index, hit, is_skipped = answer
        if not hit:
            self._parts.append(batch.FRAME.pack(index, batch.SKIPPED if is_skipped else batch.MISSING, 0, 0))
            return None
        self._parts.append(frame_of(index, hit))
        if not isinstance(hit.body, bytes) or len(hit.body) > WRITE_SIZE:
            return hit
        self._parts.append(hit.body)
        self._size += len(hit.body)
        return hit if self._size >= WRITE_SIZE or hit.tier == "s3" else None

    async def send(self, hit: Hit) -> bool:
        """Writes what is queued, and the body if it is not among that. False: the connection has been cut."""
        is_queued = self._parts[-1] is hit.body
        try:
            with self._holding(0 if self._is_reserved else self._size + self._sender.memory_for(hit)):
                await self._flush()
                if not is_queued:
                    if not await self._sender.send_body(hit, self._request, self._stream):
                        return False
                    self._bytes_out.inc(hit.size)
        finally:
            hit.close()
        await asyncio.sleep(0)  # Real lookups go between a prefetch's writes.
        return True

    async def keep_posted(self, index: int, record: Record) -> None:
        """While a key waits for the bucket, the answers before it do not."""
        wants_pending = _switch(self._request, "pending")
        if wants_pending:
            self._parts.append(batch.FRAME.pack(index, batch.PENDING, record.compile_ms, record.content.size))
        if wants_pending or self._size:
            with self._holding(0 if self._is_reserved else self._size):
                await self._flush()

    async def finish(self) -> web.StreamResponse:
        if not self._stream.prepared:
            return web.Response(body=self._take(), content_type=CONTENT_TYPE)
        with contextlib.suppress(ConnectionError):
            await self._stream.write_eof(self._take())
        return self._stream

    async def _flush(self) -> None:
        await self._stream.prepare(self._request)
        await self._stream.write(self._take())

    def _take(self) -> bytes:
        data = b"".join(self._parts)
        self._bytes_out.inc(self._size)
        self._parts, self._size = [], 0
        return data
