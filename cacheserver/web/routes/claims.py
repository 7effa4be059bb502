"""The route by which jobs divide their misses. `protocol.claims` has the grammar."""

import time
from typing import Any

from aiohttp import web

from cacheserver.model.errors import BadRequestError
from cacheserver.protocol.claims import MAX_NAME_SIZE, MAX_NAMES
from cacheserver.replica.claims import Claims
from cacheserver.web.access import Access
from cacheserver.web.bodies import read_json
from cacheserver.web.routing import Route


def routes(access: Access) -> list[Route]:
    claims = Claims(time.monotonic)

    async def exchange(request: web.BaseRequest, prefix: str) -> web.Response:
        chain, grant = access.chain(request, prefix)
        body = await read_json(request)
        job, take, watch, end = body.get("job"), *(_names(body, field) for field in ("take", "watch", "end"))
        if not isinstance(job, str) or not 0 < len(job) <= MAX_NAME_SIZE:
            raise BadRequestError(f"job must be a string of up to {MAX_NAME_SIZE} characters")
        if not grant.writes(chain.scopes[0]):  # Nobody is to wait for a job that cannot store.
            take, watch, end = [], watch + take, []
        for name in end:
            claims.end(chain, name, job, grant.writer)
        states = {name: claims.state(chain, name) for name in watch}
        return web.json_response(
            states | {name: claims.take(chain, name, job, grant.writer) for name in take}
        )

    return [Route("POST", "/api/v1/claims/*", exchange)]


def _names(body: dict[str, Any], field: str) -> list[str]:
    names = body.get(field, [])
    if (
        not isinstance(names, list)
        or len(names) > MAX_NAMES
        or not all(isinstance(name, str) and len(name) <= MAX_NAME_SIZE for name in names)
    ):
        raise BadRequestError(
            f"{field} must be a list of up to {MAX_NAMES} names of up to {MAX_NAME_SIZE} characters"
        )
    return names
