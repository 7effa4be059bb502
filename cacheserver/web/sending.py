"""Writes a hit's body into a reply that has started."""

from contextlib import AbstractContextManager

from aiohttp import web

from cacheserver.auth.grants import Grant
from cacheserver.entries.envelope import CHUNK_SIZE
from cacheserver.entries.join import CorruptError
from cacheserver.model.uses import Chain
from cacheserver.remote.objects import StoreError
from cacheserver.replica.cache import Cache, Hit
from cacheserver.web.buffers import Buffers
from cacheserver.web.replies import abort


def holding_stream(buffers: Buffers, chain: Chain, grant: Grant) -> AbstractContextManager[None]:
    """Some memory is kept for the jobs of long-lived branches."""
    is_branch_job = chain.long_lived[0] and grant.writes(chain.scopes[0])
    return buffers.holding(2 * CHUNK_SIZE, share=0.9 if is_branch_job else 0.7)


def body_size(hit: Hit) -> int:
    content = hit.found.record.content
    return content.blob_size if hit.zstd else content.size


def close(hit: Hit | None) -> None:
    if hit and not isinstance(hit.body, bytes):
        hit.body.close()


async def send_body(cache: Cache, hit: Hit, request: web.BaseRequest, reply: web.StreamResponse) -> bool:
    """Says whether all of it was sent. If not, the connection has been cut."""
    try:
        if isinstance(hit.body, bytes):
            await reply.write(hit.body)
        else:
            async for chunk in cache.chunks(hit, hit.body):
                await reply.write(chunk)
    except (CorruptError, StoreError, OSError):
        abort(request)
        return False
    return True
