"""The status page, its JSON, and the route by which the wrapper reports a job."""

import asyncio
import re
import time
from collections.abc import Callable

from aiohttp import web

from cacheserver.model.errors import ForbiddenError
from cacheserver.replica.lifecycle import Replica
from cacheserver.status.jobs import read_job
from cacheserver.status.page import CONTENT_SECURITY_POLICY, render_page
from cacheserver.status.report import Report, build_report, read_query
from cacheserver.web.access import Access
from cacheserver.web.bodies import read_json
from cacheserver.web.routing import Route

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": CONTENT_SECURITY_POLICY,
    "X-Content-Type-Options": "nosniff",
}
_HOST = re.compile(r"(?:[A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\])(?::[0-9]+)?")


def routes(access: Access, replica: Replica) -> list[Route]:
    # One drawing at a time: a crowd of viewers takes neither the disk's threads nor a snapshot each.
    drawing = asyncio.Lock()

    async def draw(request: web.BaseRequest, render: Callable[[Report], web.Response]) -> web.Response:
        grant = access.grant(request, None)
        query = read_query(request.query)
        if not grant.admin:
            if grant.project is None or query.project not in (None, grant.project):
                raise ForbiddenError("this token may not see that status: use the project's, or an admin's")
            query = query._replace(project=grant.project)

        async with drawing:
            replica.flush()
            # The tiers are shared by all projects, and the S3 lines name the bucket.
            snapshot, tiers = replica.history.snapshot(), replica.measure() if grant.admin else None
            tokens = {"tokens": "Authorization" in request.headers}
            reply = await asyncio.to_thread(
                lambda: render(build_report(snapshot, query, time.time(), tiers) | tokens)
            )
        reply.headers.update(_HEADERS)
        return reply

    async def page(request: web.BaseRequest, rest: str) -> web.Response:
        url = _own_url(request)
        return await draw(
            request, lambda report: web.Response(text=render_page(report, url), content_type="text/html")
        )

    async def status(request: web.BaseRequest, rest: str) -> web.Response:
        return await draw(request, web.json_response)

    async def add_job(request: web.BaseRequest, prefix: str) -> web.Response:
        chain, _ = access.chain(request, prefix)
        body = await read_json(request)
        replica.history.add_job(read_job(time.time(), chain.scopes[0], body))
        return web.Response(status=204)

    return [
        Route("GET", "/", page),
        Route("GET", "/api/v1/status", status),
        Route("POST", "/api/v1/jobs/*", add_job),
    ]


def _own_url(request: web.BaseRequest) -> str:
    """The address that the viewer used. Only that viewer sees it, so the headers may be believed."""
    secure = request.secure or request.headers.get("X-Forwarded-Proto", "").startswith("https")
    host = request.headers.get("Host", "")
    return f"{'https' if secure else 'http'}://{host if _HOST.fullmatch(host) else 'localhost'}"
