"""Receives an entry: into memory while it is small, and then onto disk."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator

from aiohttp import web

from cacheserver.local.spool import Spool
from cacheserver.model import limits
from cacheserver.model.errors import UnsupportedEncodingError
from cacheserver.model.uses import Chain
from cacheserver.replica.writing import Writer
from cacheserver.settings.server import Settings
from cacheserver.web.bodies import ZstdDecoder, read_chunks
from cacheserver.web.buffers import Buffers


class Uploads:
    def __init__(self, writer: Writer, buffers: Buffers, settings: Settings) -> None:
        self._writer = writer
        self._buffers = buffers
        self.limit = settings.entry_limit
        self._decompressed_limit = min(self.limit, settings.max_decompressed_size)

    @contextlib.asynccontextmanager
    async def receive(self, request: web.BaseRequest, chain: Chain) -> AsyncIterator[bytes | Spool]:
        """When memory is short, even a small entry goes to disk: slow uploads cannot shut others out."""
        chunks = self._chunks(request)
        parts: list[bytes] = []
        held = 0
        try:
            async for chunk in chunks:
                is_small = held + len(chunk) <= limits.SMALL_ENTRY_SIZE
                if not is_small or not self._buffers.take(len(chunk), share=0.5):
                    break
                parts.append(chunk)
                held += len(chunk)
            else:
                parts = [b"".join(parts)]
                yield parts[0]
                return
            async with self._writer.spool(chain) as spool:
                await spool.write(b"".join((*parts, chunk)))
                self._buffers.give_back(held)
                parts, held = [], 0
                async for chunk in chunks:
                    await spool.write(chunk)
                yield spool
        finally:
            self._buffers.give_back(held)
            await chunks.aclose()

    def _chunks(self, request: web.BaseRequest) -> AsyncGenerator[bytes]:
        encoding = request.headers.get("Content-Encoding", "identity").strip().lower()
        if encoding == "identity":
            return read_chunks(request, self.limit)
        if encoding == "zstd":
            return self._decoded(request)
        raise UnsupportedEncodingError(f"Content-Encoding {encoding!r} is not accepted: use zstd, or none")

    async def _decoded(self, request: web.BaseRequest) -> AsyncGenerator[bytes]:
        """The wrapper sends every result this way, so an upload holds only the memory that it has needed."""
        decoder, held = ZstdDecoder(self._decompressed_limit), 0
        with contextlib.ExitStack() as holding:
            async for chunk in read_chunks(request, self.limit):
                for plain in decoder.feed(chunk):
                    if (needed := decoder.memory + len(plain)) > held:
                        holding.enter_context(self._buffers.holding(needed - held, share=0.5))
                        held = needed
                    yield plain
                await asyncio.sleep(0)
            decoder.finish()
