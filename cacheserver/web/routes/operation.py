"""The routes for operators: probes, metrics and purges."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web
from prometheus_client import generate_latest

from cacheserver.auth.grants import TOKEN_ID
from cacheserver.model.errors import BadRequestError, ForbiddenError
from cacheserver.model.records import Purge
from cacheserver.protocol.keys import key_form
from cacheserver.protocol.scopes import normalise_cuda, normalise_project, normalise_ref
from cacheserver.replica.purging import Purged
from cacheserver.telemetry.metrics import Metrics
from cacheserver.web.access import Access
from cacheserver.web.bodies import read_json
from cacheserver.web.replies import text_reply
from cacheserver.web.routing import Route

PROBE_PATHS = "/healthz", "/readyz"

_PURGE_FIELDS = ("project", "cuda", "ref", "key", "writer")


def probe_routes(why_not_ready: Callable[[], str | None]) -> list[Route]:
    async def health(request: web.BaseRequest, _: str) -> web.Response:
        return text_reply(200, "ok")

    async def readiness(request: web.BaseRequest, _: str) -> web.Response:
        reason = why_not_ready()
        return text_reply(503, reason) if reason else text_reply(200, "ready")

    return [Route("GET", "/healthz", health), Route("GET", "/readyz", readiness)]


def metrics_route(access: Access, metrics: Metrics, measure: Callable[[], object], *, public: bool) -> Route:
    async def scrape(request: web.BaseRequest, _: str) -> web.Response:
        if not public and not access.grant(request, None).metrics:
            raise ForbiddenError("metrics name every project, so they need: cacheserver token --metrics")
        measure()
        body = await asyncio.to_thread(generate_latest, metrics.registry)
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    return Route("GET", "/metrics", scrape)


def purge_route(access: Access, purge: Callable[[Purge, bool], Awaitable[Purged]]) -> Route:
    async def handle(request: web.BaseRequest, _: str) -> web.Response:
        access.admin(request)
        body = await read_json(request)
        dry_run = body.pop("dry_run", False)
        if not isinstance(dry_run, bool):
            raise BadRequestError("dry_run must be true or false")
        return web.json_response(dataclasses.asdict(await purge(_read_rule(body), dry_run)))

    return Route("POST", "/api/v1/purge", handle)


def _read_rule(body: dict[str, Any]) -> Purge:
    """Strict, since a field that is passed over would make the purge wider."""
    for name, value in body.items():
        if name not in _PURGE_FIELDS:
            raise BadRequestError(
                f"unknown field {name!r}: a purge takes {', '.join(_PURGE_FIELDS)} and dry_run"
            )
        if value is not None and not (isinstance(value, str) and value):
            raise BadRequestError(f"{name} must be a string that is not empty")
    project, cuda, ref, key, writer = map(body.get, _PURGE_FIELDS)
    if not project:
        raise BadRequestError("a purge needs a project")
    if key:
        key_form(key)
    if writer and not TOKEN_ID.fullmatch(writer):
        raise BadRequestError("writer must be a token's id, such as 3f9a1c0b7d42, and not the token itself")
    return Purge(
        normalise_project(project), cuda and normalise_cuda(cuda), ref and normalise_ref(ref), key, writer
    )
