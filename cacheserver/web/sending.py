"""Writes a hit's body into a reply that has started, within the memory for bodies in flight."""

import contextlib

from aiohttp import web

from cacheserver.auth.grants import Grant
from cacheserver.entries.envelope import CHUNK_SIZE
from cacheserver.entries.join import CorruptError
from cacheserver.model.uses import Chain
from cacheserver.remote.objects import StoreError
from cacheserver.replica.reading import Hit, Reader
from cacheserver.web.buffers import Buffers
from cacheserver.web.replies import abort

# aiohttp copies what it is given, so a client that does not read holds a copy of one write.
WRITE_SIZE = 256 << 10
STREAM_MEMORY = 2 * CHUNK_SIZE


class Sender:
    def __init__(self, reader: Reader, buffers: Buffers) -> None:
        self._reader = reader
        self._buffers = buffers

    @staticmethod
    def memory_for(hit: Hit) -> int:
        return len(hit.body) + WRITE_SIZE if isinstance(hit.body, bytes) else STREAM_MEMORY

    def holding(self, chain: Chain, grant: Grant, size: int) -> contextlib.AbstractContextManager[None]:
        """Some memory is kept for the jobs of long-lived branches."""
        if not size:
            return contextlib.nullcontext()
        is_branch_job = chain.long_lived[0] and grant.writes(chain.scopes[0])
        return self._buffers.holding(size, share=0.9 if is_branch_job else 0.7)

    async def send_body(self, hit: Hit, request: web.BaseRequest, reply: web.StreamResponse) -> bool:
        """Says whether all of it was sent. If not, the connection has been cut."""
        try:
            if isinstance(hit.body, bytes):
                for start in range(0, len(hit.body), WRITE_SIZE):
                    await reply.write(memoryview(hit.body)[start : start + WRITE_SIZE])
            elif hit.body:
                async for chunk in self._reader.chunks(hit, hit.body):
                    await reply.write(chunk)
        except (CorruptError, StoreError, OSError):
            abort(request)
            return False
        return True
