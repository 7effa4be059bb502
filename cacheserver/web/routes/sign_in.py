"""The routes by which a person exchanges a token for a cookie, and gives it up again."""

import contextlib
from urllib.parse import parse_qsl, urlencode

from aiohttp import web

from cacheserver.model.errors import ForbiddenError, UnauthorisedError
from cacheserver.status.page import render_sign_in
from cacheserver.telemetry.metrics import Metrics
from cacheserver.web.bodies import read_body
from cacheserver.web.pages import PAGE_HEADERS, page_reply
from cacheserver.web.routing import Route
from cacheserver.web.viewers import Viewers

FORM_PATHS = "/sign-in", "/sign-out"  # They alone take a POST from a page, and check which page it is.

_MAX_BODY_SIZE = 16 << 10


def routes(viewers: Viewers, metrics: Metrics) -> list[Route]:
    """Each takes the query of the page that was asked for, and leads back there."""

    def form(request: web.BaseRequest, problem: str = "", status: int = 200) -> web.Response:
        grant = None
        with contextlib.suppress(UnauthorisedError):
            grant = viewers.grant(request)
        return page_reply(render_sign_in(viewers.viewer(request, grant), _query(request), problem), status)

    async def show_form(request: web.BaseRequest, _: str) -> web.Response:
        return form(request) if viewers.has_tokens else _back(request)

    async def sign_in(request: web.BaseRequest, _: str) -> web.Response:
        viewers.require_our_form(request)
        fields = dict(parse_qsl((await read_body(request, _MAX_BODY_SIZE)).decode(errors="replace")))
        reply = _back(request)
        try:
            viewers.sign_in(request, reply, fields.get("token", "").strip())
        except (UnauthorisedError, ForbiddenError) as error:
            metrics.error(error.cause)
            return form(request, str(error), 403 if isinstance(error, ForbiddenError) else 401)
        return reply

    async def sign_out(request: web.BaseRequest, _: str) -> web.Response:
        viewers.require_our_form(request)
        viewers.sign_out(request, reply := _back(request))
        return reply

    return [
        Route("GET", "/sign-in", show_form),
        Route("POST", "/sign-in", sign_in),
        Route("POST", "/sign-out", sign_out),
    ]


def _query(request: web.BaseRequest) -> str:
    return urlencode(list(request.query.items()), errors="replace")


def _back(request: web.BaseRequest) -> web.Response:
    """To the status page and nowhere else, whatever the query."""
    location = f"./?{query}" if (query := _query(request)) else "./"
    return web.Response(status=303, headers={"Location": location, **PAGE_HEADERS})
