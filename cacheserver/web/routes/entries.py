"""The routes that ccache and sccache use."""

import contextlib
from collections.abc import Mapping

from aiohttp import web

from cacheserver.auth.grants import Grant
from cacheserver.local.spool import Spool
from cacheserver.model.errors import (
    BadRequestError,
    ForbiddenError,
    NoRouteError,
    RequestError,
    TooSlowError,
)
from cacheserver.model.uses import Chain
from cacheserver.protocol import batch, webdav
from cacheserver.protocol.keys import FORMS_HELP, Form, split_key
from cacheserver.protocol.scopes import SpellingError, normalise_project
from cacheserver.replica.accounting import Visit
from cacheserver.replica.lifecycle import Replica
from cacheserver.replica.reading import Hit
from cacheserver.replica.writing import Upload
from cacheserver.settings.projects import BARE_PROJECT
from cacheserver.telemetry.metrics import Metrics
from cacheserver.web.access import Access
from cacheserver.web.bodies import read_body, takes_zstd
from cacheserver.web.replies import text_reply, wrong_method
from cacheserver.web.sending import WRITE_SIZE, Sender
from cacheserver.web.uploads import Uploads

WEBDAV_METHODS = ("PROPFIND", "MKCOL")

Target = tuple[Chain, str, Form]  # The str is the key.

_ROOT = "/cache/"
_METHODS = ["GET", "HEAD", "PUT", "DELETE", *WEBDAV_METHODS]
MISS_TEXT = "no such entry"
HIT_HEADERS = {
    "Content-Type": "application/octet-stream",
    "X-Content-Type-Options": "nosniff",
    "Vary": "Accept-Encoding",
}


class EntryRoutes:
    def __init__(
        self, replica: Replica, access: Access, uploads: Uploads, sender: Sender, metrics: Metrics
    ) -> None:
        self._reader = replica.reader
        self._writer = replica.writer
        self._accounting = replica.accounting
        self._access = access
        self._uploads = uploads
        self._sender = sender
        self._bytes_out = metrics.bytes_out

    async def handle(
        self, request: web.BaseRequest, path: str, visit: Visit
    ) -> tuple[str, web.StreamResponse]:
        """Gives the operation's name, for the latency histogram, and the reply."""
        method, authorization = request.method, request.headers.get("Authorization")
        if method in WEBDAV_METHODS:
            return "probe", await self._webdav(request, path)
        if path.endswith("/" + webdav.CHECK_NAME):
            return "probe", await self._check(request, path.removesuffix("/" + webdav.CHECK_NAME))
        target, grant = self.admit(path, authorization)
        chain, key, _ = target
        if method in ("GET", "HEAD"):
            reply = await self._get(request, target, grant, visit)
            if method == "HEAD":
                return "probe", reply
            return "hit" if reply.status == 200 else "not_found", reply
        if method == "PUT":
            await self.put(target, grant, request.headers, self._uploads.receive(request, chain), visit)
            return "store", web.Response(status=201)
        if method == "DELETE":
            _require_write(grant, chain)
            await self._writer.delete(chain, key, grant.writer)
            return "delete", web.Response(status=204)
        return "refused", wrong_method(method, _METHODS)

    def admit(self, path: str, authorization: str | None) -> tuple[Target, Grant]:
        """Raises unless the path is an entry's, and the token may read it."""
        target = self._locate(path)
        return target, self._access.reader(authorization, target[0].scopes[0].project)

    async def put(
        self,
        target: Target,
        grant: Grant,
        headers: Mapping[str, str],
        receiving: contextlib.AbstractAsyncContextManager[bytes | Spool],
        visit: Visit,
    ) -> None:
        """`headers` are asked for in lower case."""
        chain, key, form = target
        if "content-range" in headers:
            raise BadRequestError("an entry is stored whole: send it in one PUT, without Content-Range")
        reported = headers.get(batch.COMPILE_MS_HEADER.lower())
        if reported is not None and not (reported.isascii() and reported.isdigit() and len(reported) < 19):
            raise BadRequestError(f"{batch.COMPILE_MS_HEADER} must be a whole number of milliseconds")
        was_asked = batch.UNASKED_HEADER.lower() not in headers
        upload = Upload(grant.writer, int(reported) if reported else None, was_asked)
        try:
            _require_write(grant, chain)
            self._writer.check_room(chain)
            async with receiving as body:
                # A body may take long, and its token may have been revoked meanwhile.
                self._access.reader(headers.get("authorization"), chain.scopes[0].project)
                await self._writer.put(chain, form, key, body, upload, visit)
        except (BadRequestError, TooSlowError):
            raise
        except RequestError:
            # The compile ran all the same. An agent reports such misses itself, and a sccache that may
            # not write has been counted at its 404.
            counted = reported is not None or (form == "sccache" and not grant.writes(chain.scopes[0]))
            if form in ("ccache", "sccache") and not counted:
                self._accounting.unstored(chain, form, visit)
            raise

    def _locate(self, path: str) -> Target:
        """sccache doubles the slash before the key when its endpoint ends in one."""
        if path.startswith(_ROOT):
            prefix, key, form = split_key(path[len(_ROOT) :])
            return self._access.projects.chain_of_prefix(prefix.rstrip("/")), key, form
        with contextlib.suppress(SpellingError):
            _, key, form = split_key(path)
            if path.lstrip("/") == key:
                return self._access.projects.bare_chain, key, form
        if path.startswith(("/cas/", "/ac/", "/~meta/")):
            raise BadRequestError(f"bad key {path[1:200]!r}: {FORMS_HELP}")
        raise NoRouteError(
            f"no route for {path[:200]!r}: an entry is at /cache/<project>/<cuda>/<ref>/<key> or at /<key>, "
            f"where {FORMS_HELP}"
        )

    async def _get(
        self, request: web.BaseRequest, target: Target, grant: Grant, visit: Visit
    ) -> web.StreamResponse:
        chain, key, form = target
        hit = await self._reader.read(chain, key, zstd=takes_zstd(request.headers.get("Accept-Encoding")))
        if not hit:
            if request.method == "HEAD":
                self._accounting.probed(chain, key)
            else:
                self._accounting.not_found(chain, form, key, visit, will_store=grant.writes(chain.scopes[0]))
            return text_reply(404, MISS_TEXT)
        try:
            reply, is_sent = await self._send(request, chain, grant, hit)
        finally:
            hit.close()
        if is_sent:
            self._reader.count_hit(chain, form, hit, visit)
            self._bytes_out.inc(hit.size)
        return reply

    async def _send(
        self, request: web.BaseRequest, chain: Chain, grant: Grant, hit: Hit
    ) -> tuple[web.StreamResponse, bool]:
        headers = {
            **HIT_HEADERS,
            batch.COMPILE_MS_HEADER: str(hit.found.record.compile_ms),
            "Content-Length": str(hit.size),
        }
        if hit.zstd:
            headers["Content-Encoding"] = "zstd"
        if request.method == "HEAD":
            if writer := hit.found.record.writer:
                headers[batch.WRITER_HEADER] = writer
            return web.Response(headers=headers), False
        if isinstance(hit.body, bytes) and len(hit.body) <= WRITE_SIZE:
            return web.Response(body=hit.body, headers=headers), True
        with self._sender.holding(chain, grant, self._sender.memory_for(hit)):
            reply = web.StreamResponse(headers=headers)
            await reply.prepare(request)
            return reply, await self._sender.send_body(hit, request, reply)

    async def _webdav(self, request: web.BaseRequest, path: str) -> web.Response:
        """A directory's path cannot be told from a ref, so only the project is checked."""
        project = path[len(_ROOT) :].partition("/")[0] if path.startswith(_ROOT) else ""
        self._access.reader(request.headers.get("Authorization"), normalise_project(project or BARE_PROJECT))
        await read_body(request)
        if request.method == "MKCOL":
            return web.Response(status=201)
        return web.Response(status=207, body=webdav.COLLECTION, content_type="application/xml")

    async def _check(self, request: web.BaseRequest, folder: str) -> web.Response:
        """sccache writes for life if it may write this file at its start."""
        chain, *_ = self._locate(f"{folder}/~meta/check")
        grant = self._access.reader(request.headers.get("Authorization"), chain.scopes[0].project)
        if request.method in ("GET", "HEAD"):
            return web.Response(body=b"Hello, World!")
        if request.method not in ("PUT", "DELETE"):
            return wrong_method(request.method, _METHODS)
        _require_write(grant, chain)
        await read_body(request)
        return web.Response(status=201 if request.method == "PUT" else 204)


def _require_write(grant: Grant, chain: Chain) -> None:
    if not grant.writes(scope := chain.scopes[0]):
        who = "this token" if grant.writer else "a request without a token"
        raise ForbiddenError(f"{who} may not write {scope.ref} of project {scope.project}")
