"""Takes every request that aiohttp has parsed to its route, and times it."""

import re
import time
from collections.abc import Callable
from urllib.parse import unquote

from aiohttp import web

from cacheserver.model.errors import (
    BadRequestError,
    DiskFullError,
    ForbiddenError,
    RequestError,
    UnavailableError,
)
from cacheserver.protocol.scopes import SpellingError
from cacheserver.replica.accounting import Visit
from cacheserver.telemetry.metrics import Metrics
from cacheserver.web import request_log
from cacheserver.web.connection import Connection
from cacheserver.web.hosts import Hosts
from cacheserver.web.pages import ErrorPages, wants_a_page
from cacheserver.web.replies import abort, error_reply, text_reply, wrong_method
from cacheserver.web.routes.entries import WEBDAV_METHODS, EntryRoutes
from cacheserver.web.routes.operation import PROBE_PATHS
from cacheserver.web.routes.sign_in import FORM_PATHS
from cacheserver.web.routing import Router

_SCHEME_AND_HOST = re.compile(r"^https?://[^/]*", re.IGNORECASE)
_OPERATIONS = ("hit", "not_found", "store", "delete", "probe", "batch", "api", "refused")


def _path_of(target: str) -> str:
    """A client that takes us for a proxy sends the whole URL, and RFC 9112 has a server accept that."""
    path = target.partition("?")[0]
    return path if path.startswith("/") else _SCHEME_AND_HOST.sub("", path) or "/"


class Dispatcher:
    def __init__(
        self,
        router: Router,
        entries: EntryRoutes,
        hosts: Hosts,
        error_pages: ErrorPages,
        metrics: Metrics,
        report: Callable[[Exception], None],
    ) -> None:
        self._hosts = hosts
        self._error_pages = error_pages
        self._router = router
        self._entries = entries
        self._metrics = metrics
        self._report = report
        self._latency = {operation: metrics.latency.labels(operation) for operation in _OPERATIONS}
        self.closing = False

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        started, connection = time.perf_counter(), Connection.of(request)
        path = _path_of(request.raw_path)
        if connection:
            connection.begin()
        try:
            operation, reply = await self._route(
                request, unquote(path), connection.visit if connection else Visit()
            )
        except ConnectionError:
            operation, reply = "refused", text_reply(400, "the connection was lost")
        except Exception as error:
            operation, reply = "refused", self.refuse(error)
            if request.writer.output_size:
                abort(request)
        finally:
            if connection:
                connection.end(request)
        if (
            operation in ("refused", "not_found")
            and isinstance(reply, web.Response)
            and wants_a_page(request)
        ):
            reply = self._error_pages.instead_of(reply, request, path)
        if self.closing or not request.content.is_eof():  # What comes next would be the unread body.
            reply.force_close()
            if connection:
                connection.closing = True
        elapsed = time.perf_counter() - started
        self._latency[operation].observe(elapsed)
        if request_log.is_on():
            request_log.write(request.method, path, operation, reply.status, elapsed)
        return reply

    async def _route(
        self, request: web.BaseRequest, path: str, visit: Visit
    ) -> tuple[str, web.StreamResponse]:
        if path not in PROBE_PATHS:
            self._hosts.check(request.headers.get("Host", ""))
        if "Origin" in request.headers and request.method not in ("GET", "HEAD") and path not in FORM_PATHS:
            raise ForbiddenError("a web page may not change the cache: the request has an Origin header")
        is_entry = path.startswith("/cache/") or (
            request.method in WEBDAV_METHODS and not path.startswith("/api/")
        )
        if is_entry or not (found := self._router.find(path)):
            return await self._entries.handle(request, path, visit)
        handlers, rest = found
        if request.method not in handlers:
            return "refused", wrong_method(request.method, list(handlers))
        operation = "batch" if path.startswith("/api/v1/batch/") else "api"
        return operation, await handlers[request.method](request, rest)

    def refuse(self, error: Exception) -> web.Response:
        if isinstance(error, SpellingError):
            error = BadRequestError(str(error))
        if isinstance(error, RequestError) and not isinstance(error, UnavailableError | DiskFullError):
            self._metrics.error(error.cause)
            return error_reply(error)
        self._report(error)
        if isinstance(error, RequestError):
            return error_reply(error)
        return text_reply(500, "the server failed; its log has the cause")
